"""Text and JSON as the journal keeps them.

`shorten`, `call_text`, `is_chinese` and `estimate_tokens` are frozen: requests are rendered with
them, so a change needs a new RENDERER.
"""

import json
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

Json = dict[str, Any]

MAX_DEPTH = 100
IMAGE_TOKENS = 1500
_MAX_BITS = 13_300  # Python reads no number of more than 4,300 digits
_LEAVES = {int, float, bool, type(None)}
# Its end begins or ends a line, which a fence inside a JSON string never does.
_FENCE = re.compile(r"```[a-zA-Z]*\s*\n(.*?)(^[ \t]*```|```\r?$|\Z)", re.DOTALL | re.MULTILINE)

dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode


def clean_text(text: str) -> str:
    """Replace NUL and lone surrogates, which databases and APIs refuse. Whole pairs survive."""
    if not text.isascii():
        text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    return text.replace("\0", "\ufffd")


def clean(value: Any, depth: float = math.inf) -> Any:
    """A copy of a JSON value with every string cleaned."""
    if isinstance(value, str):
        return clean_text(value)
    if depth < 0:
        raise ValueError(f"nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, dict):
        copy = {}
        for key, item in value.items():  # every record comes through here, so leaves cost no call
            if (kind := type(item)) is str:
                item = item if item.isascii() and "\0" not in item else clean_text(item)
            elif kind not in _LEAVES or depth < 1:
                item = clean(item, depth - 1)
            copy[key if type(key) is str and key.isidentifier() else clean(key)] = item
        return copy
    if isinstance(value, (list, tuple)):
        return [clean(item, depth - 1) for item in value]
    return value


def check_storable(value: Any, depth: int = 2 * MAX_DEPTH) -> None:
    """Raises ValueError for a value that could be written, and then not read back."""
    if depth < 0:
        raise ValueError(f"it is nested more than {2 * MAX_DEPTH} levels deep")
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            if type(item) is not str:
                check_storable(item, depth - 1)
    elif isinstance(value, int) and value.bit_length() > _MAX_BITS:
        raise ValueError("it has a whole number of more than 4,000 digits")


def _finite(number: str) -> float:
    if not math.isfinite(value := float(number)):
        raise ValueError(f"{number} is not a finite number")
    return value


_decode = json.JSONDecoder(strict=False, parse_float=_finite, parse_constant=_finite).decode


def parse_json(text: str, depth: int = MAX_DEPTH) -> Any:
    """Parse JSON from outside into a value that can be stored, or raise ValueError."""
    try:
        return clean(_decode(text), depth)
    except RecursionError:
        raise ValueError(f"nested more than {MAX_DEPTH} levels deep") from None


def unfenced(text: str) -> str:
    """The JSON in a reply: models often wrap it in a Markdown fence, with words around it."""
    text = text.strip()
    fence = None if text.startswith(("{", "[", '"')) else _FENCE.search(text)
    return fence[1].strip() if fence else text


def unquoted(stored: str) -> str:
    """A flow's input or output for a person to read. With no annotation, text is stored as JSON."""
    if stored.startswith('"'):
        with suppress(ValueError):
            return str(parse_json(stored))
    return stored


def words_of(message: Json) -> str:
    """A message's text for a person to read, whether it is to an agent or to a flow."""
    return unquoted(message["text"]) if message.get("flow") else str(message["text"])


def redacted(text: str, secrets: Iterable[str]) -> str:
    """The longest go first, since one may hold another."""
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "[redacted]")
    return text


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def nearest(name: object, known: Iterable[str]) -> str:
    """The known name that is most like a wrong one."""
    from difflib import get_close_matches

    return get_close_matches(str(name)[:80], list(known), n=1, cutoff=0)[0]


def call_text(name: str, arguments: Json) -> str:
    listed = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arguments.items())
    return f"{name}({', '.join(listed)})"


def is_chinese(text: str) -> bool:
    """Mostly, and not just for a name or a quotation. Kana make it Japanese."""
    characters, words = (len(re.findall(kind, text)) for kind in ("[一-鿿]", "[a-zA-Z_]{2,}"))
    return characters > 2 * words and not re.search("[ぁ-ヿ]", text)


def estimate_tokens(text: str, images: int = 0) -> int:
    """About four ASCII characters to a token, and one Chinese character."""
    wide = 0 if text.isascii() else len(text) - len(text.encode("ascii", "ignore"))
    return (len(text) - wide) // 4 + wide + images * IMAGE_TOKENS + 4


def head(text: str, tokens: int) -> str:
    """As much of the start as fits in about that many tokens."""
    text = text[: max(0, tokens) * 4]
    while text and (size := estimate_tokens(text) - 4) > tokens:
        text = text[: len(text) * tokens // size]
    return text


def tail(text: str, tokens: int) -> str:
    return head(text[: -max(0, tokens) * 4 - 1 : -1], tokens)[::-1]


def clip(text: str, tokens: int) -> str:
    """The text, or its start and end if it is over that many tokens."""
    if estimate_tokens(text) <= tokens:
        return text
    half = (tokens - 7) // 2
    return f"{head(text, half)} … {tail(text, half)}" if half > 0 else ""
