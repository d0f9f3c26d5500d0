"""A schema's patterns. JSON Schema specifies JavaScript's, and Python's are taken as well."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from plainloop.core.text import Json
from plainloop.typed.schema import rewrite


@lru_cache(512)
def searcher(pattern: str) -> Callable[[str], object]:
    """A function that finds the pattern in a text. Raises ValueError if it is no pattern."""
    if _is_python(pattern):
        return re.compile(pattern).search
    from regress import Regex, RegressError

    attempts: list[tuple[str, str | None]] = [(_strict(pattern), "u"), (pattern, "v")]
    if not re.search(r"\\[pPu]\{", pattern):  # without a flag, these would be plain letters
        attempts.append((pattern, None))
    for source, flag in attempts:
        with suppress(RegressError):
            return Regex(source, flag).find
    raise ValueError(f"{pattern!r} is not a regular expression")


@lru_cache(512)
def _is_python(pattern: str) -> bool:
    try:
        re.compile(pattern)
    except (re.error, OverflowError):
        return False
    return True


def _strict(pattern: str) -> str:
    r"""Unicode mode refuses needless escapes such as \_, and the hyphen in [\w-.]."""

    def respell(escape: re.Match[str]) -> str:
        if escape["shorthand"]:
            return rf"\{escape['shorthand']}\x2d"
        if escape["other"].isalnum():
            return escape[0]
        return rf"\u{{{ord(escape['other']):x}}}"

    return re.sub(r"\\(?:(?P<shorthand>[wds]|p\{[^}]*\})-|(?P<other>.))", respell, pattern)


def has_javascript_keys(schema: Json) -> bool:
    patterns: list[str] = []

    def note(node: Json) -> Json:
        patterns.extend(node.get("patternProperties", ()))
        return node

    rewrite(schema, note)
    return not all(map(_is_python, patterns))


def with_python_keys(schema: Json, arguments: Json) -> Json:
    """The schema for these arguments: each pattern for keys becomes a list of those it matches.

    jsonschema gives such patterns to `re` in three keywords, and offers no way to change that.
    """
    keys = set(_keys(arguments))

    def listed(node: Json) -> Json:
        if "patternProperties" not in node:
            return node
        patterns = node["patternProperties"].items()
        return node | {"patternProperties": {_Listed(p, keys): inner for p, inner in patterns}}

    return dict(rewrite(schema, listed))


class _Listed(str):
    """Matches those of the keys that the pattern does. An error message shows the pattern."""

    pattern: str

    def __new__(cls, pattern: str, keys: set[str]) -> "_Listed":
        matching = [rf"\A{re.escape(key)}\Z" for key in keys if searcher(pattern)(key)]
        never = f"(?!){re.escape(pattern)}"  # keeps apart two patterns that match the same keys
        made = super().__new__(cls, "|".join([*matching, never]))
        made.pattern = pattern
        return made

    def __repr__(self) -> str:
        return repr(self.pattern)


def _keys(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _keys(item)
