"""A step's arguments as JSON, to show and to compare. They are never restored from it."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Set
from typing import Any

from plainloop.core.text import Json, clean_text, dumps

_MAX_DEPTH = 50


def _name(value: Any) -> str:
    return f"<{type(value).__name__}>"


def sketch(
    value: Any, hidden: Any = None, name: Callable[[Any], str] = _name, depth: int = _MAX_DEPTH
) -> Any:
    """An argument as JSON that is the same in every process. An object is only named."""
    from pydantic_core import to_jsonable_python

    def inner(value: Any) -> Any:
        return sketch(value, hidden, name, depth - 1)

    if value is None or type(value) in (bool, int, float, str):
        infinite = isinstance(value, float) and not math.isfinite(value)
        return clean_text(str(value)) if infinite or isinstance(value, str) else value
    if value is hidden or isinstance(value, Iterator) or not depth:
        return name(value)
    if isinstance(value, Mapping):
        return {str(inner(key)): inner(item) for key, item in value.items()}
    if isinstance(value, Set):
        return sorted(map(inner, value), key=dumps)
    if isinstance(value, list | tuple):
        return [inner(item) for item in value]
    if hasattr(type(value), "model_dump"):
        return inner(value.model_dump())
    if dataclasses.is_dataclass(type(value)):
        fields: Json = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.repr}
        return inner(fields)
    return inner(to_jsonable_python(value, fallback=name, bytes_mode="base64"))
