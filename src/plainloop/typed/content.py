"""Any Python value as the text, images and files that a model is shown."""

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
MAX_FILES = 64 * 2**20  # characters that the files of one value take together, in base64 or as text

_IMAGE = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF.{4}WEBP)",
    re.DOTALL,
)


class TooLarge(ValueError):
    pass


class Attached:
    """All that is needed here of a File."""

    _part: bytes | Json  # an image, or an entry of a record's `files`


def is_image(data: bytes) -> bool:
    return bool(_IMAGE.match(data))


def is_media(value: object) -> bool:
    """Whether it is a File, or an image's bytes."""
    return isinstance(value, Attached) or (isinstance(value, bytes) and is_image(value))


def jsonable(value: Any) -> Any:
    """A result, or any other value, as programs are given it."""
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value, fallback=str, bytes_mode="base64", inf_nan_mode="null")


def to_content(*values: Any) -> Content:
    """The values, each on a line of its own. An image or a file leaves a numbered mark."""
    if len(values) == 1 and isinstance(values[0], Content):
        return values[0]
    if len(values) == 1 and type(values[0]) is str and len(values[0]) <= MAX_TEXT:
        return Content(values[0])
    found = _Found(structured=len(values) == 1)
    text = "\n".join(_text(value, found) for value in values if value is not None)
    _Found().count(len(text))
    return Content(text, found.images, structured=found.structured, files=found.files)


@dataclasses.dataclass
class _Found:
    """Counting on the way refuses a huge value before it is copied, and ends an endless one."""

    images: list[Json] = dataclasses.field(default_factory=list)
    files: list[Json] = dataclasses.field(default_factory=list)
    characters: int = 0
    structured: bool = False

    def count(self, characters: int) -> None:
        self.characters += characters
        if self.characters > MAX_TEXT:
            raise TooLarge(f"it is over the limit of {MAX_TEXT:,} characters")


def _text(value: Any, found: _Found) -> str:
    images, files = len(found.images), len(found.files)
    try:
        plain = _plain(value, found)
    except RecursionError:  # it contains itself
        del found.images[images:], found.files[files:]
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
    if isinstance(value, Attached):
        return _file(value._part, found)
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


def _file(part: bytes | Json, found: _Found) -> str:
    if isinstance(part, bytes):
        return _bytes(part, found)
    found.count(IMAGE_TOKENS)
    found.files.append(part)
    if sum(len(file.get("data") or file["text"]) for file in found.files) > MAX_FILES:
        raise TooLarge(f"its files are over the limit of {MAX_FILES >> 20} MB in all")
    return f"[file {len(found.files)}]"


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
