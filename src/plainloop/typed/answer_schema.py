"""A JSON Schema that one run's answer must fit. It comes from a caller, who may mean harm.

So nothing is fetched for it, its size is bounded, its patterns match in linear time, and a check
that takes too long is given up.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from datetime import date, datetime
from functools import cache, partial
from itertools import islice
from typing import Any
from uuid import UUID

from plainloop.core.text import Json, dumps, parse_json, shorten, unfenced
from plainloop.typed.parameters import listed
from plainloop.typed.schema import rewrite, tidy

MAX_CHARACTERS = 100_000
MAX_PARTS = 1000  # objects and lists, and also the items in any one of them
MAX_DEPTH = 40
CHECK_SECONDS = 0.5  # of CPU

# jsonschema would match the first with `re`, and follow the rest outside of these bounds.
_REFUSED = (
    *("patternProperties", "unevaluatedProperties", "unevaluatedItems"),
    *("$dynamicRef", "$recursiveRef"),
)
_FORMATS = {"date-time": datetime, "date": date, "uuid": UUID}  # which clients parse strictly


class _TooSlow(Exception):
    pass


def checked_schema(schema: Json) -> Json:
    """The schema as a run keeps it. Raises ValueError with why it cannot be used."""
    from jsonschema import Draft202012Validator, SchemaError

    _check_size(schema)
    try:
        schema = tidy(schema)
        _check_size(schema)  # again, with its references written out
        Draft202012Validator.check_schema(schema, format_checker=_format_checker())
        _check_keywords(schema)
        _faults(schema, {})
    except SchemaError as error:
        raise ValueError(shorten(error.message, 200)) from None
    except (AttributeError, TypeError):
        raise ValueError("it is not a JSON Schema") from None
    except (RecursionError, _TooSlow):
        raise ValueError("its references go round in a circle, or lead too far") from None
    return schema


def misfit(schema: Json, text: str) -> str | None:
    """What to change in an answer that does not fit."""
    try:
        faults = _faults(schema, parse_json(unfenced(text)))
    except ValueError:
        return "It is not JSON."
    except (RecursionError, OverflowError, _TooSlow):
        return "It is too large or too deep to check against the schema."
    return listed(faults) if faults else None


def _check_size(schema: Json) -> None:
    level: list[Any] = [schema]
    parts = depth = 0
    while level:
        parts += len(level)
        depth += 1
        if parts > MAX_PARTS:
            raise ValueError(f"it has more than {MAX_PARTS:,} objects and lists")
        if max(map(len, level)) > MAX_PARTS:
            raise ValueError(f"it has an object or a list of more than {MAX_PARTS:,} items")
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        inside = (one.values() if isinstance(one, dict) else one for one in level)
        level = [item for items in inside for item in items if isinstance(item, dict | list)]
    if len(dumps(schema)) > MAX_CHARACTERS:
        raise ValueError(f"it is longer than {MAX_CHARACTERS:,} characters")


def _check_keywords(schema: Json) -> None:
    patterns = set()

    def look(node: Json) -> Json:
        for keyword in _REFUSED:
            if keyword in node:
                raise ValueError(f"{keyword} is not supported")
        if "pattern" in node:
            patterns.add(node["pattern"])
        return node

    rewrite(schema, look)
    deadline = time.thread_time() + CHECK_SECONDS / 2
    for pattern in patterns:
        _matcher(pattern)
        if time.thread_time() > deadline:
            raise ValueError("its patterns are too large")


def _matcher(pattern: str) -> Callable[[str], bool]:
    """pydantic's engine never backtracks."""
    from pydantic_core import SchemaError, SchemaValidator, core_schema

    try:
        text = core_schema.str_schema(pattern=pattern, regex_engine="rust-regex")
        return SchemaValidator(text).isinstance_python
    except SchemaError:
        raise ValueError(
            f"the pattern {shorten(pattern, 60)!r} is faulty or too large, "
            "or has a lookaround or a backreference"
        ) from None


@cache
def _format_checker() -> Any:
    from jsonschema import FormatChecker
    from pydantic import TypeAdapter

    def is_a(adapter: TypeAdapter[Any], value: object) -> bool:
        return not isinstance(value, str) or bool(adapter.validate_strings(value))

    checker = FormatChecker(formats=())
    for name, kind in _FORMATS.items():
        checker.checks(name, raises=ValueError)(partial(is_a, TypeAdapter(kind)))
    return checker


def _is_deep_in_the_stack() -> bool:
    """A RecursionError inside jsonschema's Rust code would come out as a panic."""
    try:
        return bool(sys._getframe(sys.getrecursionlimit() // 2))
    except ValueError:
        return False


def _faults(schema: Json, value: Any) -> list[tuple[Any, str]]:
    """The first few, each with its place. Raises _TooSlow."""
    from jsonschema import Draft202012Validator, ValidationError, validators
    from referencing import Registry

    deadline = time.thread_time() + CHECK_SECONDS
    matcher = cache(_matcher)

    def pattern(_: Any, wanted: str, instance: Any, __: Json) -> Iterator[Exception]:
        if isinstance(instance, str) and not matcher(wanted)(instance):
            yield ValidationError(f"{instance!r} does not match {wanted!r}")

    def unique_items(_: Any, wanted: bool, instance: Any, __: Json) -> Iterator[Exception]:
        """jsonschema's own compares every pair."""
        if wanted and isinstance(instance, list):
            distinct = {json.dumps(item, sort_keys=True) for item in instance}
            if len(distinct) < len(instance):
                yield ValidationError("its items are not unique")

    def timed(check: Callable[..., Any]) -> Callable[..., Any]:
        def in_time(*arguments: Any) -> Any:
            if time.thread_time() > deadline or _is_deep_in_the_stack():
                raise _TooSlow
            return check(*arguments)

        return in_time

    checks = {**Draft202012Validator.VALIDATORS, "pattern": pattern, "uniqueItems": unique_items}
    timed_checks = {keyword: timed(check) for keyword, check in checks.items()}
    draft = validators.extend(Draft202012Validator, timed_checks)  # type: ignore[no-untyped-call]
    nothing_to_fetch: Registry[Any] = Registry()
    validator = draft(schema, registry=nothing_to_fetch, format_checker=_format_checker())
    errors = validator.iter_errors(value)
    return [(error.path, error.message) for error in islice(errors, 5)]
