"""A tool's parameters, and what reading them from a function or a JSON Schema has in common."""

import copy
import functools
import inspect
import re
import sys
import types
import typing
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from plainloop.core.text import Json, dumps, parse_json, shorten
from plainloop.typed.context import Context
from plainloop.typed.drafts import read_schema
from plainloop.typed.lenience import lenient, read_scalars
from plainloop.typed.regexes import has_javascript_keys, with_python_keys
from plainloop.typed.schema import property_names

_CONTEXT = re.compile(r"""['"]?(Optional\[)?(\w+\.)*Context\b(\[.*)?]?( \| None)?['"]?""")


@dataclass(frozen=True)
class Parameters:
    schema: Json
    # From a model's arguments to the function's keywords. Raises with what to change.
    validate: Callable[[Json], Json]
    context: tuple[str, ...]  # the parameters that take the Context
    # The same as `validate`, but a model's fields may go by their names as well as their aliases.
    validate_by_name: Callable[[Json], Json] | None = None
    # Takes the keywords in place of the function, if that cannot take them all by name.
    call: Callable[..., Any] | None = None
    # For each parameter with an alias, the names that a model may give it by.
    accepted: dict[str, list[str]] = field(default_factory=dict)

    @property
    def names(self) -> set[str]:
        """What the arguments are called, in the schema or in the function."""
        return {*property_names(self.schema), *self.accepted}

    def with_aliases(self, keywords: Json) -> Json:
        """The keywords, under their aliases too."""
        given = keywords.keys() & self.accepted.keys()
        return {alias: keywords[name] for name in given for alias in self.accepted[name]} | keywords

    def by_own_names(self, arguments: Json) -> Json:
        """An argument that goes by its parameter's name as well as an alias gets the former."""
        own = {
            alias: name for name, names in self.accepted.items() if name in names for alias in names
        }
        return {own.get(name, name): value for name, value in arguments.items()}


def underlying(function: Any) -> Any:
    """The function with the name, docstring and annotations, under any wrappers."""
    while isinstance(function := inspect.unwrap(function), functools.partial):
        function = function.func
    return function


def from_schema(schema: Json, function: Callable[..., Any]) -> Parameters:
    """Raises ValueError if the schema cannot be used."""
    try:
        schema = {"type": "object", "properties": {}, **parse_json(dumps(schema))}
    except TypeError as error:
        raise ValueError(str(error)) from None
    if isinstance(schema["type"], list) and "object" in schema["type"]:
        schema["type"] = "object"  # arguments are never anything else
    if schema["type"] != "object":
        raise ValueError('its type must be "object"')
    reading = read_schema(schema)
    schema = reading.offered
    draft = lenient(reading.draft)
    usual = None if has_javascript_keys(reading.enforced) else draft(reading.enforced)

    def validate(arguments: Json) -> Json:
        validator = usual or draft(with_python_keys(reading.enforced, arguments))
        if not validator.is_valid(arguments):
            arguments = read_scalars(arguments, schema, schema)
            if errors := list(validator.iter_errors(arguments)):
                raise ValueError(listed([(error.path, error.message) for error in errors]))
        return copy.deepcopy(arguments)  # a tool may change them, and the state holds these

    parameters = inspect.signature(function).parameters.values()
    return Parameters(
        schema, validate, tuple(p.name for p in parameters if is_context(function, p))
    )


def explain(error: Exception) -> str:
    """A validation error in few words."""
    from pydantic import ValidationError

    if isinstance(error, ValidationError):
        return listed([(problem["loc"], problem["msg"]) for problem in error.errors()])
    return shorten(str(error), 1200)


def listed(problems: Sequence[tuple[Iterable[object], str]]) -> str:
    lines = (
        f"{'.'.join(map(str, place))}: {text}".removeprefix(": ") for place, text in problems[:5]
    )
    return "; ".join(shorten(line, 200) for line in lines) + "."


def is_context(function: Any, parameter: inspect.Parameter) -> bool:
    try:
        hint = resolve(function, parameter.annotation)
    except Exception:  # Context, or the type of its deps, may be imported only for type checking
        return bool(_CONTEXT.fullmatch(str(parameter.annotation)))
    optional = typing.get_origin(hint) in (typing.Union, types.UnionType)
    options = typing.get_args(hint) if optional else [hint]
    return any((typing.get_origin(option) or option) is Context for option in options)


def resolve(function: Any, annotation: Any) -> Any:
    """One annotation at a time, so that a name missing elsewhere in the signature does no harm."""
    if annotation is inspect.Parameter.empty:
        return Any
    function = underlying(function)
    holder = types.SimpleNamespace(__annotations__={"hint": annotation})
    module = getattr(function, "__globals__", None) or _names_around(function)
    return typing.get_type_hints(holder, module, _defining_scope(function), include_extras=True)[
        "hint"
    ]


def _names_around(source: Any) -> dict[str, Any]:
    """For a class or a callable object, whose method may be inherited from another module."""
    inherited = getattr(called_method(source), "__globals__", {})
    return {**inherited, **vars(sys.modules[source.__module__])}


def called_method(source: Any) -> Any:
    """What runs when a class or an object is called."""
    if isinstance(source, type):
        return inspect.getattr_static(source, "__init__")
    return type(source).__call__


def _defining_scope(function: Any) -> dict[str, Any]:
    """The local names around a nested function, while the code that defined it is running."""
    code, frame = getattr(function, "__code__", None), inspect.currentframe()
    while frame and not any(constant is code for constant in frame.f_code.co_consts):
        frame = frame.f_back
    return dict(frame.f_locals) if frame and code else {}
