"""SmolLM2 and SmolLM3 checkpoints (BF16 safetensors) as quantized GGUF, without torch."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from plainloop.core.text import Json
from plainloop.providers.local.hub import progress

# By model type and vocabulary size: the architecture, and llama.cpp's name for the pre-tokenizer.
_FAMILIES = {
    ("llama", 49152): (gguf.MODEL_ARCH.LLAMA, "smollm"),
    ("smollm3", 128256): (gguf.MODEL_ARCH.SMOLLM3, "llama-bpe"),
}
_ROWS_AT_ONCE = 256


def can_convert(config: Json) -> bool:
    return (config.get("model_type"), config.get("vocab_size")) in _FAMILIES


def convert(folder: Path, target: Path) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    architecture, pre_tokenizer = _FAMILIES[config["model_type"], config["vocab_size"]]
    writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[architecture])
    # The small models lose too much at four bits, and are small enough at eight.
    quant = "Q4_0" if config["hidden_size"] >= 2048 else "Q8_0"
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quant}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _add_shape(writer, config)
    _add_tokenizer(writer, config, json.loads((folder / "tokenizer.json").read_bytes()))
    writer.add_tokenizer_pre(pre_tokenizer)

    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, bits in progress(iterable=list(_tensors(folder)), desc="Converting", unit="tensor"):
        new_name = names.get_name(name, try_suffixes=(".weight",))
        if not new_name:
            raise ValueError(f"the tensor {name} is not one of this architecture's.")
        if bits.ndim == 1:
            writer.add_tensor(new_name, _floats(bits))
            continue
        weights = bits
        if heads := rotated.get(name.split(".")[-2]):
            # Transformers keeps each head's rotary pairs in two halves; llama.cpp interleaves them.
            weights = bits.reshape(heads, 2, -1, bits.shape[1]).swapaxes(1, 2).reshape(bits.shape)
        # The embedding is also the output layer, where precision matters most.
        kind = gguf.GGMLQuantizationType["Q8_0" if "embed" in name else quant]
        starts = range(0, len(weights), _ROWS_AT_ONCE)
        rows = [gguf.quantize(_floats(weights[at : at + _ROWS_AT_ONCE]), kind) for at in starts]
        writer.add_tensor(new_name, np.concatenate(rows), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_shape(writer: Any, config: Json) -> None:
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_rope_freq_base(float(config["rope_theta"]))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _add_tokenizer(writer: Any, config: Json, tokenizer: Json) -> None:
    known = {
        number: (text, gguf.TokenType.NORMAL)
        for text, number in tokenizer["model"]["vocab"].items()
    }
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        known[added["id"]] = added["content"], kind
    tokens = [
        known.get(n, (f"[PAD{n}]", gguf.TokenType.UNUSED)) for n in range(config["vocab_size"])
    ]
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    writer.add_token_merges(
        [m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _tensors(folder: Path) -> Iterator[tuple[str, NDArray[np.uint16]]]:
    """Each tensor's raw bits, mapped from disk: numpy has no bfloat16."""
    for shard in sorted(folder.glob("model*.safetensors")):
        with shard.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            start = file.tell()
        header.pop("__metadata__", None)
        for name, tensor in header.items():
            if tensor["dtype"] != "BF16":
                raise ValueError(
                    f"only BF16 weights can be converted, and {name} is {tensor['dtype']}."
                )
            offset = start + tensor["data_offsets"][0]
            yield name, np.asarray(np.memmap(shard, np.uint16, "r", offset, tuple(tensor["shape"])))


def _floats(bits: NDArray[np.uint16]) -> NDArray[np.float32]:
    """A bfloat16 is the upper half of a float32."""
    return (bits.astype(np.uint32) << 16).view(np.float32)
