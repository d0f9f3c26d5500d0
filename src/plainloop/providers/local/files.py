"""From the rest of a `local:` spec to a GGUF file on disk."""

import json
import os
import re
import shutil
import sys
from fnmatch import fnmatch
from pathlib import Path

from platformdirs import user_cache_path

from plainloop.providers.local.hub import Remote, download, list_files

DEFAULT_GGUF = "ggml-org/SmolLM3-3B-GGUF"
DEFAULT_WEIGHTS = "HuggingFaceTB/SmolLM3-3B"
_WEIGHTS = ("tokenizer.json", "model*.safetensors")
_PREFERRED = ("Q4_K_M", "Q4_0", "Q8_0")


def models_folder() -> Path:
    folder = Path(os.environ.get("PLAINLOOP_MODELS") or user_cache_path("plainloop") / "models")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def model_file(source: str) -> Path:
    if source.lower().endswith(".gguf"):
        if not (path := Path(source).expanduser()).is_file():
            raise ValueError(f"there is no file {source}. Check the path.")
        return path
    if source and not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source):
        raise ValueError(f"{source!r} is neither a FILE.gguf nor a Hugging Face OWNER/NAME.")
    from filelock import FileLock

    target = models_folder() / f"{(source or DEFAULT_WEIGHTS).replace('/', '--')}.gguf"
    if not target.exists():
        with FileLock(target.with_suffix(".lock")):
            if not target.exists():  # another process may have fetched it meanwhile
                _fetch(source, target)
    return target


def _fetch(source: str, target: Path) -> None:
    """The target appears only when it is whole. Until then, what has come is kept for next time."""
    work = target.with_suffix(".download")
    try:
        made = _from_repo(source or DEFAULT_GGUF, work)
    except (PermissionError, FileNotFoundError):
        if source:
            raise
        _say(
            f"This hub does not serve {DEFAULT_GGUF}, so the publisher's weights will be converted."
        )
        made = _from_repo(DEFAULT_WEIGHTS, work)
    made.replace(target)
    shutil.rmtree(work)


def _from_repo(repo: str, work: Path) -> Path:
    files = list_files(repo)
    if ready := [
        f for f in files if f.name.endswith(".gguf") and not re.search(r"mmproj|-of-\d", f.name)
    ]:
        preferred = (f for quant in _PREFERRED for f in ready if quant in f.name.upper())
        return _download(repo, [next(preferred, min(ready, key=lambda f: f.size))], work)[0]

    from plainloop.providers.local.convert import can_convert, convert

    config = [download(repo, file, work) for file in files if file.name == "config.json"]
    if not config or not can_convert(json.loads(config[0].read_bytes())):
        raise ValueError(
            f"{repo} has no single-file GGUF, and only SmolLM2 and SmolLM3 weights can be "
            "converted. Name a repository that has one."
        )
    _download(repo, [f for f in files if any(fnmatch(f.name, name) for name in _WEIGHTS)], work)
    _say("Converting it to GGUF. This is done once.")
    convert(work, made := work / "converted.gguf")
    return made


def _download(repo: str, files: list[Remote], work: Path) -> list[Path]:
    size = sum(file.size for file in files)
    _say(
        f"Downloading {repo}: {size / 1e9:.2f} GB, once, into {work.parent}. "
        "If it is interrupted, it carries on next time."
    )
    return [download(repo, file, work) for file in files]


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
