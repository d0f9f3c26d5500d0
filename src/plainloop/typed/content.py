"""Any Python value as the text and images that a model is shown."""

import base64
import dataclasses
import json
import re
from collections import deque
from collections.abc import Iterator, Mapping, Set
from typing import Any

from plainloop.core.events import Content
from plainloop.core.text import Json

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


def to_content(*values: Any) -> Content:
    """The values, each on a line of its own. An image leaves a numbered mark in its place."""
    images: list[Json] = []
    text = "\n".join(_text(value, images) for value in values if value is not None)
    if len(text) > MAX_TEXT:
        raise TooLarge(f"{len(text):,} characters is over the limit of {MAX_TEXT:,}")
    return Content(text, images)


def _text(value: Any, images: list[Json]) -> str:
    count = len(images)
    try:
        plain = _plain(value, images)
    except RecursionError:  # it contains itself
        del images[count:]
        return repr(value)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def _plain(value: Any, images: list[Json]) -> Any:
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, str):
        return "".join(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return _bytes(bytes(value), images)
    if isinstance(value, Mapping):
        return {str(_plain(key, images)): _plain(item, images) for key, item in value.items()}
    if isinstance(value, Set):
        value = sorted(value, key=repr)  # the same result must always read the same
    if isinstance(value, list | tuple | deque | Iterator):
        return [_plain(item, images) for item in value]
    if hasattr(type(value), "model_dump"):
        return _plain(value.model_dump(), images)
    if dataclasses.is_dataclass(type(value)):
        return _plain({f.name: getattr(value, f.name) for f in dataclasses.fields(value)}, images)
    if hasattr(type(value), "_repr_png_") and (png := value._repr_png_()):  # Pillow, and others
        return _plain(png, images)
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value, fallback=str)


def _bytes(data: bytes, images: list[Json]) -> str:
    if not (kind := _IMAGE.match(data)):
        return data.decode(errors="backslashreplace")
    if len(data) > MAX_IMAGE:
        raise TooLarge(f"an image of {len(data):,} bytes is over the limit of {MAX_IMAGE:,}")
    images.append(
        {"media_type": f"image/{kind.lastgroup}", "data": base64.b64encode(data).decode()}
    )
    return f"[image {len(images)}]"
