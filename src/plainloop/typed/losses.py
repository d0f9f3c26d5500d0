"""What a trip through JSON takes from a value without any error."""

import dataclasses
import math
from collections import deque
from collections.abc import Mapping, Set
from typing import Any

from plainloop.core.text import Json


class Loss(ValueError):
    """A part of a value would not come back."""


def check_kept(value: Any, restored: Any) -> None:
    """The two need not be equal: an annotation may convert a value, as from a dict to a model."""
    pairs, seen = [(value, restored)], set[tuple[int, int]]()
    while pairs:
        before, after = pairs.pop()
        _check_one(before, after)
        if (parts := _parts(before)) and (id(before), id(after)) not in seen:
            seen.add((id(before), id(after)))  # a field that is not stored may point back up
            kept = _parts(after)
            pairs += [(part, kept.get(key)) for key, part in parts.items()]


def has_fields(value: Any) -> bool:
    """Whether it is an instance of a pydantic model or of a dataclass."""
    return hasattr(type(value), "model_fields") or dataclasses.is_dataclass(type(value))


def _check_one(before: Any, after: Any) -> None:
    if isinstance(before, float) and not math.isfinite(before):
        if not (isinstance(after, float) and str(after) == str(before)):
            raise Loss(f"JSON cannot hold the number {before}. Use None or text in its place")
    elif hasattr(type(before), "get_secret_value"):
        if before != after:
            raise Loss("a secret would come back as asterisks. Pass secrets through deps")
    elif type(before) is not type(after) and has_fields(before) and has_fields(after):
        kept = _parts(after)
        if dropped := [name for name in _parts(before) if name not in kept]:
            own, other = type(before).__name__, type(after).__name__
            raise Loss(
                f"this {own} would come back as a {other}, without {', '.join(dropped)}. "
                f"Name {own} in the annotation"
            )


def _parts(value: Any) -> Json:
    """What it holds, by key, position or field."""
    if isinstance(value, str | int | float | None):
        return {}
    if isinstance(value, Mapping):
        return {str(key): item for key, item in value.items()}
    if isinstance(value, list | tuple | deque | Set):
        return {str(position): item for position, item in enumerate(value)}
    if dataclasses.is_dataclass(type(value)):
        return {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}
    if has_fields(value):
        declared = {name: getattr(value, name, None) for name in type(value).model_fields}
        return declared | (value.model_extra or {})
    return {}
