"""A tool's parameters, from its function's signature or from a JSON Schema."""

import copy
import functools
import inspect
import re
import sys
import types
import typing
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from plainloop.core.text import Json, dumps, parse_json, shorten
from plainloop.errors import UsageError
from plainloop.typed.context import Context
from plainloop.typed.lenience import lenient, read_scalars
from plainloop.typed.schema import tidy

_CONTEXT = re.compile(r"""['"]?(Optional\[)?(\w+\.)*Context\b(\[.*)?]?( \| None)?['"]?""")


@dataclass(frozen=True)
class Parameters:
    schema: Json
    # From a model's arguments to the function's keywords. Raises with what to change.
    validate: Callable[[Json], Json]
    context: tuple[str, ...]  # the parameters that take the Context
    # The same as `validate`, but a model's fields may go by their names as well as their aliases.
    validate_by_name: Callable[[Json], Json] | None = None


def underlying(function: Any) -> Any:
    """The function with the name, docstring and annotations, under any wrappers."""
    while isinstance(function := inspect.unwrap(function), functools.partial):
        function = function.func
    return function


def from_signature(name: str, function: Callable[..., Any], notes: dict[str, str]) -> Parameters:
    from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, create_model
    from pydantic.fields import FieldInfo

    fields: dict[str, Any] = {}
    names, context, declared, open_ended = {}, [], set(), False
    none_by_default = set()
    fixed = getattr(function, "keywords", {})  # a partial's own arguments are not the model's
    for parameter in inspect.signature(function).parameters.values():
        open_ended |= parameter.kind is parameter.VAR_KEYWORD
        if parameter.name in fixed or parameter.kind in (
            parameter.VAR_KEYWORD,
            parameter.VAR_POSITIONAL,
        ):
            continue
        if is_context(function, parameter):
            context.append(parameter.name)
            continue
        try:
            hint = resolve(function, parameter.annotation)
        except Exception as error:
            raise _unusable(name, parameter.name, error) from None
        # Fields get neutral names, because pydantic reserves some that a parameter can have.
        key = f"p{len(fields)}"
        note: Json = {"description": notes[parameter.name]} if notes.get(parameter.name) else {}
        default = ... if parameter.default is parameter.empty else parameter.default
        fields[key] = Annotated[hint, Field(alias=parameter.name, **note)], default
        names[key] = parameter.name
        if isinstance(default, FieldInfo) or default is ...:
            declared.add(key)
        if default is None or (isinstance(default, FieldInfo) and default.default is None):
            none_by_default.add(parameter.name)

    config = ConfigDict(extra="allow" if open_ended else "forbid")
    try:
        model = create_model(name, __config__=config, **fields)
        schema = model.model_json_schema()
    except Exception:
        for key, (hint, _) in fields.items():
            try:
                TypeAdapter(typing.get_args(hint)[0]).json_schema()
            except Exception as error:
                raise _unusable(name, names[key], error) from None
        raise

    def keywords(arguments: Json, by_name: bool | None) -> Json:
        values = model.model_validate_json(dumps(arguments), by_name=by_name)
        given = {
            names[key]: getattr(values, key)
            for key in names
            if key in declared or names[key] in arguments
        }
        return {k: v for k, v in (values.model_extra or {}).items() if k not in fixed} | given

    def validate(arguments: Json, by_name: bool | None = None) -> Json:
        try:
            return keywords(arguments, by_name)
        except ValidationError:
            # For `limit: int = None`, null is the default, although it is no int.
            nulls = {key for key in none_by_default if arguments.get(key, "") is None}
            if not nulls:
                raise
        return keywords({k: v for k, v in arguments.items() if k not in nulls}, by_name)

    return Parameters(
        tidy(schema), validate, tuple(context), functools.partial(validate, by_name=True)
    )


def from_schema(schema: Json, function: Callable[..., Any]) -> Parameters:
    """Raises ValueError if the schema cannot be used."""
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for

    try:
        schema = {"type": "object", "properties": {}, **parse_json(dumps(schema))}
        checker = validator_for(schema, default=Draft202012Validator)
        checker.check_schema(schema)
    except (SchemaError, TypeError) as error:
        raise ValueError(getattr(error, "message", str(error))) from None
    if schema["type"] != "object":
        raise ValueError('its type must be "object"')
    schema = tidy(schema)
    validator = lenient(checker)(schema)

    def validate(arguments: Json) -> Json:
        if not validator.is_valid(arguments):
            arguments = read_scalars(arguments, schema, schema)
            if errors := list(validator.iter_errors(arguments)):
                raise ValueError(_listed([(error.path, error.message) for error in errors]))
        return copy.deepcopy(arguments)  # a tool may change them, and the state holds these

    parameters = inspect.signature(function).parameters.values()
    return Parameters(
        schema, validate, tuple(p.name for p in parameters if is_context(function, p))
    )


def explain(error: Exception) -> str:
    """A validation error in few words."""
    from pydantic import ValidationError

    if isinstance(error, ValidationError):
        return _listed([(problem["loc"], problem["msg"]) for problem in error.errors()])
    return shorten(str(error), 1200)


def _listed(problems: Sequence[tuple[Iterable[object], str]]) -> str:
    lines = (
        f"{'.'.join(map(str, place))}: {text}".removeprefix(": ") for place, text in problems[:5]
    )
    return "; ".join(shorten(line, 200) for line in lines) + "."


def _unusable(tool: str, parameter: str, error: Exception) -> UsageError:
    cause = re.split(r"\. |\n", str(error))[0]
    return UsageError(
        f"The type of parameter {parameter!r} of tool {tool!r} cannot be used: {cause}."
    )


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
    module = getattr(function, "__globals__", None) or vars(sys.modules[function.__module__])
    return typing.get_type_hints(holder, module, _defining_scope(function), include_extras=True)[
        "hint"
    ]


def _defining_scope(function: Any) -> dict[str, Any]:
    """The local names around a nested function, while the code that defined it is running."""
    code, frame = getattr(function, "__code__", None), inspect.currentframe()
    while frame and not any(constant is code for constant in frame.f_code.co_consts):
        frame = frame.f_back
    return dict(frame.f_locals) if frame and code else {}
