"""Any Python value as the text and images that a model is shown."""

import base64
import dataclasses
import json
import re
from collections import deque
from collections.abc import Iterator, Mapping, Set
from typing import Any

from plainloop.core.conversation import Content
from plainloop.core.text import IMAGE_TOKENS, Json
from plainloop.typed import tables

MAX_TEXT = 10_000_000  # characters
MAX_IMAGE = 20 * 2**20  # bytes

_IMAGE = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF.{4}WEBP)",
    re.DOTALL,
)


class TooLarge(ValueError):
    pass


def is_image(data: bytes) -> bool:
    return bool(_IMAGE.match(data))


def jsonable(value: Any) -> Any:
    """A result, or any other value, as programs are given it."""
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value, fallback=str, bytes_mode="base64", inf_nan_mode="null")


def to_content(*values: Any) -> Content:
    """The values, each on a line of its own. An image leaves a numbered mark in its place."""
    if len(values) == 1 and isinstance(values[0], Content):
        return values[0]
    if len(values) == 1 and type(values[0]) is str and len(values[0]) <= MAX_TEXT:
        return Content(values[0])
    found = _Found(structured=len(values) == 1)
    text = "\n".join(_text(value, found) for value in values if value is not None)
    _Found().count(len(text))
    return Content(text, found.images, structured=found.structured)


@dataclasses.dataclass
class _Found:
    """Counting on the way refuses a huge value before it is copied, and ends an endless one."""

    images: list[Json] = dataclasses.field(default_factory=list)
    characters: int = 0
    structured: bool = False

    def count(self, characters: int) -> None:
        self.characters += characters
        if self.characters > MAX_TEXT:
            raise TooLarge(f"it is over the limit of {MAX_TEXT:,} characters")


def _text(value: Any, found: _Found) -> str:
    count = len(found.images)
    try:
        plain = _plain(value, found)
    except RecursionError:  # it contains itself
        del found.images[count:]
        plain = repr(value)
    found.structured &= not isinstance(plain, str)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def _plain(value: Any, found: _Found) -> Any:
    found.count(max(1, len(value)) if isinstance(value, str) else 2)
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, str):
        return "".join(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return _bytes(bytes(value), found)
    if isinstance(value, Mapping):
        return {str(_plain(key, found)): _plain(item, found) for key, item in value.items()}
    if isinstance(value, Set):
        value = sorted(value, key=repr)  # the same result must always read the same
    if isinstance(value, list | tuple | deque | Iterator):
        return [_plain(item, found) for item in value]
    if hasattr(type(value), "model_dump"):
        return _plain(value.model_dump(), found)
    if dataclasses.is_dataclass(type(value)):
        return _plain({f.name: getattr(value, f.name) for f in dataclasses.fields(value)}, found)
    if hasattr(type(value), "_repr_png_") and (png := value._repr_png_()):  # Pillow, and others
        return _plain(png, found)
    if tables.is_table(value):
        _Found(characters=found.characters).count(tables.cells_in(value))
        if (data := tables.data_of(value)) is not value:
            return _plain(data, found)
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value, fallback=str)


def _bytes(data: bytes, found: _Found) -> str:
    if not (kind := _IMAGE.match(data)):
        found.count(len(data))
        return data.decode(errors="backslashreplace")
    if len(data) > MAX_IMAGE:
        raise TooLarge(f"an image of {len(data):,} bytes is over the limit of {MAX_IMAGE:,}")
    found.count(IMAGE_TOKENS)
    found.images.append(
        {"media_type": f"image/{kind.lastgroup}", "data": base64.b64encode(data).decode()}
    )
    return f"[image {len(found.images)}]"
