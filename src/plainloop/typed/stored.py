"""A flow's values as text for the journal, and back again."""

import builtins
import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, reduce
from operator import or_
from types import SimpleNamespace
from typing import Any, Self, cast, get_type_hints

from typing_extensions import TypeAliasType

from plainloop.core.text import Json, clean_text
from plainloop.typed.content import MAX_TEXT
from plainloop.typed.losses import check_kept
from plainloop.typed.parameters import explain, resolve, underlying

_PLAIN = type(None), bool, int, float, str, list, dict
_NAMED = re.compile(r"(\w+) (.*)", re.DOTALL)


class Codec:
    """Text is stored as it is, and any other type as JSON.

    With no type given, a value of a class is stored after the class's name. That is looked up
    among the names that the function can see, so a journal never causes an import.
    """

    def __init__(self, kind: Any, function: Callable[..., Any] | None = None) -> None:
        self.kind, self._function = kind, function

    def dump(self, value: Any) -> str:
        """Raises ValueError unless `load` will give the value back."""
        try:
            text = self._dump(value)
            restored = self.load(text)
        except Exception as error:
            check_kept(value, None)  # it names the cause where pydantic would only see a null
            if self.kind is not Any:
                raise ValueError(f"it does not fit its annotation: {explain(error)}") from None
            text, restored = "", None
        check_kept(value, restored)
        if self.kind is Any and not (text and restored == value):
            raise ValueError(
                f"this {type(value).__name__} would not come back from JSON as it is. Annotate "
                "it with a type that pydantic validates"
            )
        if len(text) > MAX_TEXT:
            raise ValueError(f"it is over the limit of {MAX_TEXT:,} characters")
        return text

    def _dump(self, value: Any) -> str:
        if self.kind is str:
            return clean_text(_adapter(str).validate_python(value))
        named = self.kind is Any and type(value) not in _PLAIN
        adapter = _adapter(type(value) if named else self.kind)
        text: str = adapter.dump_json(value, round_trip=True, warnings=False).decode()
        return f"{type(value).__name__} {text}" if named else text

    def load(self, text: str) -> Any:
        if (kind := self.kind) is str:
            return text
        if named := _NAMED.fullmatch(text):
            kind, text = self._find(named[1]) if kind is Any else kind, named[2]
        return Codec(kind).parse(text)

    def parse(self, json: str) -> Any:
        return _adapter(self.kind).validate_json(json, by_name=True)

    def validate(self, value: Any) -> Any:
        """A class that pydantic does not know, such as File, takes only its own instances."""
        from pydantic import TypeAdapter

        if self.is_storable:
            return _adapter(self.kind).validate_python(value, by_name=True)
        # In an alias, because pydantic takes no config for a dataclass itself.
        alias = cast(Any, TypeAliasType)("alias", self.kind)
        adapter = TypeAdapter(alias, config={"arbitrary_types_allowed": True})
        return adapter.validate_python(value, by_name=True)

    @property
    def is_storable(self) -> bool:
        from pydantic import PydanticSchemaGenerationError

        try:
            _adapter(self.kind)
        except PydanticSchemaGenerationError:
            return False
        return True

    def _find(self, name: str) -> type:
        function = underlying(self._function)
        seen = [*vars(builtins).values(), *getattr(function, "__globals__", {}).values()]
        for candidate in [*seen, *_closure(function).values(), function][::-1]:
            if isinstance(candidate, type) and candidate.__name__ == name:
                return candidate
        raise ValueError(f"its class {name} is not in sight")


def _closure(function: Any) -> Json:
    names = function.__code__.co_freevars if hasattr(function, "__code__") else ()
    found = {}
    for name, cell in zip(names, getattr(function, "__closure__", None) or (), strict=False):
        with suppress(ValueError):  # a name that is not bound yet
            found[name] = cell.cell_contents
    return found


def _adapter(kind: Any) -> Any:
    try:
        return _cached_adapter(kind)
    except TypeError:  # a type with unhashable metadata
        return _cached_adapter.__wrapped__(kind)


@lru_cache(256)
def _cached_adapter(kind: Any) -> Any:
    from pydantic import TypeAdapter

    if kind is bytes:  # which need not be UTF-8
        return TypeAdapter(kind, config={"ser_json_bytes": "base64", "val_json_bytes": "base64"})
    return TypeAdapter(kind)


def annotation(function: Callable[..., Any], written: Any = ...) -> Any:
    """What the function returns, or a parameter's annotation, as a type. Any if there is none."""
    with suppress(Exception):  # a name that only a type checker can see, or a built-in
        if isinstance(underlying(function), type) and written is ...:
            return underlying(function)
        written = inspect.signature(function).return_annotation if written is ... else written
        kind = _resolve(underlying(function), written)
        if kind is Self:
            owner = underlying(function).__self__
            return owner if isinstance(owner, type) else type(owner)
        return kind
    return Any


def _resolve(function: Any, written: Any) -> Any:
    try:
        return resolve(function, written)
    except NameError:  # a local class: a step runs far from the code that defined its function
        holder = SimpleNamespace(__annotations__={"hint": written})
        names = function.__globals__, _closure(function)
        return get_type_hints(holder, *names, include_extras=True)["hint"]


def kind_of(value: Any) -> Any:
    """The type that an edit of this value must have."""
    kind: Any = type(value)
    if kind not in (list, set, tuple, dict):
        return kind
    kinds = dict.fromkeys(map(kind_of, value.values() if kind is dict else value))
    if kinds.keys() <= set(_PLAIN):  # inside plain JSON, a person may put any JSON
        return kind
    item = reduce(or_, kinds)
    return kind[(Any, item) if kind is dict else (item, ...) if kind is tuple else item]
