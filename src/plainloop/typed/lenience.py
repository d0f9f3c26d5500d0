"""Arguments that a function's tool takes, and that JSON Schema to the letter would refuse."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from fractions import Fraction
from functools import cache
from typing import Any

from plainloop.core.text import Json
from plainloop.typed.regexes import searcher
from plainloop.typed.schema import field_schema, item_schema_at, options_of, types_of

_Check = Callable[[Any, Any, Any, Json], Any]


@cache
def lenient(draft: Any) -> Any:
    """That draft's validator class. It takes hinted nulls, decimal multiples and any pattern."""
    from jsonschema.validators import extend

    checks = {**draft.VALIDATORS, "multipleOf": _multiple_of, "pattern": _pattern}
    taking_null = {keyword: _or_null(check) for keyword, check in checks.items()}
    return extend(draft, taking_null)  # type: ignore[no-untyped-call]


def _or_null(check: _Check) -> _Check:
    def checked(validator: Any, wanted: Any, value: Any, schema: Json) -> Iterator[Any]:
        defaults_to_null = "default" in schema and schema["default"] is None
        if value is None and (defaults_to_null or schema.get("nullable") is True):
            return
        yield from check(validator, wanted, value, schema) or ()

    return checked


def _multiple_of(validator: Any, step: float, value: Any, schema: Json) -> Iterator[Any]:
    """By the numbers as they are written: in binary, 19.99 is no multiple of 0.01."""
    from jsonschema import ValidationError

    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value!r} is not a multiple of {step}")


def _pattern(validator: Any, pattern: str, value: Any, schema: Json) -> Iterator[Any]:
    from jsonschema import ValidationError

    if isinstance(value, str) and not searcher(pattern)(value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def read_scalars(value: Any, schema: Any, root: Json) -> Any:
    """Text becomes a number or a truth value, wherever the schema wants that and no text."""
    options = list(options_of(schema, root, set()))
    if isinstance(value, list):
        return [
            read_scalars(item, item_schema_at(options, index), root)
            for index, item in enumerate(value)
        ]
    if isinstance(value, dict):
        return {
            name: read_scalars(item, field_schema(options, name), root)
            for name, item in value.items()
        }
    wanted = {name for option in options for name in types_of(option)}
    if isinstance(value, str) and "string" not in wanted:
        for name, reader in _readers().items():
            if name in wanted:
                with suppress(ValueError):
                    return reader.validate_python(value)
    return value


@cache
def _readers() -> Json:
    """The same that read a function's arguments."""
    from pydantic import FiniteFloat, TypeAdapter

    kinds = {"integer": int, "number": FiniteFloat, "boolean": bool}
    return {name: TypeAdapter(kind) for name, kind in kinds.items()}
