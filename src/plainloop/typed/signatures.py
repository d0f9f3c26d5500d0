"""What a function takes from a model, and how to call it with that."""

import functools
import inspect
import re
import typing
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from inspect import Parameter
from typing import Annotated, Any

from plainloop.core.text import Json
from plainloop.errors import UsageError
from plainloop.typed.parameters import called_method, is_context, resolve, underlying

LEFT_OUT = object()  # the default of a keyword that need not be given, and has no default


@dataclass
class Offered:
    """A parameter that the model fills."""

    hint: Any
    default: Any  # Parameter.empty if it is required
    is_annotated: bool = True


@dataclass
class Signature:
    tool: str
    offered: dict[str, Offered] = field(default_factory=dict)
    context: list[str] = field(default_factory=list)  # the parameters that take the Context
    fixed: set[str] = field(default_factory=set)  # a partial's keywords
    hidden: set[str] = field(default_factory=set)  # every parameter that is not the model's
    extra: Any = None  # the type of any further keywords, if it takes them
    docstrings: list[str] = field(default_factory=list)
    call: Callable[..., Any] | None = None  # takes all by keyword, where the function does not


def read_signature(tool: str, function: Callable[..., Any]) -> Signature:
    read = Signature(tool, fixed=_fixed(function), docstrings=_docstrings(function))
    every = signature_of(function).parameters
    for parameter in every.values():
        if parameter.kind is Parameter.VAR_POSITIONAL:
            _read_args(read, function, parameter, is_alone=len(every) == 1 + len(read.context))
        elif parameter.kind is Parameter.VAR_KEYWORD:
            _read_kwargs(read, function, parameter)
        elif parameter.name in read.fixed:
            continue
        elif is_context(function, parameter):
            read.context.append(parameter.name)
        else:
            try:
                hint = resolve(function, parameter.annotation)
            except Exception as error:
                raise unusable(tool, parameter.name, error) from None
            is_annotated = parameter.annotation is not Parameter.empty
            read.offered[parameter.name] = Offered(hint, parameter.default, is_annotated)
    read.hidden |= {"self", "cls", *read.fixed, *read.context, *(_written(function) - set(every))}
    read.hidden -= read.offered.keys()
    renamed = _read_fields(read, underlying(function))
    read.call = _by_keywords(function, read, list(every.values()), renamed)
    return read


def unusable(tool: str, parameter: str, error: Exception) -> UsageError:
    cause = re.split(r"\. |\n", str(error))[0]
    return UsageError(
        f"The type of parameter {parameter!r} of tool {tool!r} cannot be used: {cause}."
    )


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """`update_wrapper` on a partial makes `inspect` overlook the arguments that it has."""
    inner = inspect.unwrap(function, stop=_has_own_signature)
    if not isinstance(inner, functools.partial) or hasattr(inner, "__signature__"):
        return inspect.signature(function)
    if underlying(inner.func) == underlying(inner):  # or else it stands in for another function
        with suppress(ValueError):  # the arguments may be for a decorator
            return inspect.signature(functools.partial(inner.func, *inner.args, **inner.keywords))
    return inspect.signature(function)


def _has_own_signature(function: Any) -> bool:
    if isinstance(function, functools.partial):
        return True
    return inspect.ismethod(function) or hasattr(function, "__signature__")


def _partials(function: Any) -> Iterator[functools.partial[Any]]:
    function = inspect.unwrap(function, stop=lambda one: isinstance(one, functools.partial))
    if isinstance(function, functools.partial):
        yield function
        yield from _partials(function.func)


def _fixed(function: Any) -> set[str]:
    return {name for partial in _partials(function) for name in partial.keywords}


def _written(function: Any) -> set[str]:
    """The parameters in the source, some of which a partial or a decorator may supply."""
    code = getattr(underlying(function), "__code__", None)
    if code:
        return set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    with suppress(ValueError):  # some built-in functions have no signature
        return set(inspect.signature(underlying(function)).parameters)
    return set()


def _docstrings(function: Any) -> list[str]:
    source = underlying(function)
    found = [_docstring(source)]
    method = called_method(source)
    if inspect.isfunction(method) and not _is_library_code(method):
        found.append(inspect.cleandoc(method.__doc__ or ""))
    found += [inspect.cleandoc(vars(one).get("__doc__") or "") for one in _partials(function)]
    return list(dict.fromkeys(text for text in found if text))


def _docstring(source: Any) -> str | None:
    """Its own, or the one that it inherits."""
    if inspect.ismethod(source) and isinstance(source.__self__, type) and not source.__doc__:
        # `getdoc` would ask the class for the method, which makes this tool again, without end.
        name = source.__name__
        methods = (vars(base)[name] for base in source.__self__.__mro__ if name in vars(base))
        return next((inspect.cleandoc(one.__doc__) for one in methods if one.__doc__), None)
    if isinstance(source, type):
        author = next(base for base in source.__mro__ if base.__doc__)
        if author.__module__ == "pydantic.main":  # BaseModel's is about pydantic
            return None
    return inspect.getdoc(source)


def _is_library_code(function: Any) -> bool:
    return str(function.__module__).startswith(("pydantic.", "plainloop."))


def _read_args(read: Signature, function: Any, parameter: Parameter, is_alone: bool) -> None:
    """`*args` is a list, unless nothing shows that it is more than a place for leftovers."""
    from pydantic import Field

    read.hidden.add(parameter.name)
    with suppress(Exception):  # a type that cannot be used: the function can do without
        hint = resolve(function, parameter.annotation)
        is_vague = hint in (Any, object)
        if parameter.name.startswith("_") or isinstance(hint, typing.ParamSpecArgs):
            return
        if is_vague and parameter.name == "args" and not is_alone:
            return
        whole = _unpacked(hint) or tuple[hint, ...]  # type: ignore[valid-type]
        _check_usable(whole)
        read.offered[parameter.name] = Offered(whole, Field(default_factory=tuple), not is_vague)


def _read_kwargs(read: Signature, function: Any, parameter: Parameter) -> None:
    read.extra = Any
    with suppress(Exception):  # a type that cannot be used: any keywords are passed on
        hint = resolve(function, parameter.annotation)
        if typed_dict := _unpacked(hint):
            _read_typed_dict(read, typed_dict)
        elif hint is not object:
            _check_usable(hint)
            read.extra = hint


def _read_typed_dict(read: Signature, typed_dict: Any) -> None:
    from typing_extensions import NoExtraItems, get_type_hints
    from typing_inspection.introspection import AnnotationSource, inspect_annotation

    keys = {}
    for name, written in get_type_hints(typed_dict, include_extras=True).items():
        if name in read.fixed:
            continue
        found = inspect_annotation(written, annotation_source=AnnotationSource.TYPED_DICT)
        hint: Any = found.type
        if found.metadata:
            hint = Annotated[hint, *found.metadata]
        _check_usable(hint)
        # With postponed annotations, `__required_keys__` knows only of `total`.
        is_required = name in typed_dict.__required_keys__ or "required" in found.qualifiers
        if "not_required" in found.qualifiers:
            is_required = False
        keys[name] = Offered(hint, Parameter.empty if is_required else LEFT_OUT)
    extra = getattr(typed_dict, "__extra_items__", NoExtraItems)
    if extra is not NoExtraItems:
        _check_usable(extra)
    read.extra = None if extra is NoExtraItems else extra
    read.offered |= keys
    if typed_dict.__doc__:
        read.docstrings.append(inspect.cleandoc(typed_dict.__doc__))


def _unpacked(hint: Any) -> Any:
    """The T of `Unpack[T]` or of `*T`, or else None."""
    from typing_inspection.typing_objects import is_unpack

    if is_unpack(typing.get_origin(hint)):
        return typing.get_args(hint)[0]
    if getattr(hint, "__unpacked__", False):
        return typing.get_origin(hint)[typing.get_args(hint)]
    return None


def _check_usable(hint: Any) -> None:
    from pydantic import TypeAdapter

    if hint is not Any:
        TypeAdapter(list[hint]).json_schema()  # in a list, as a bare Field(alias=...) would warn


def _read_fields(read: Signature, source: Any) -> dict[str, str]:
    """Add what a pydantic class leaves out of its signature. Gives the keywords to rename."""
    if not isinstance(source, type):
        return {}
    renamed = {}
    for name, info in getattr(source, "__pydantic_fields__", {}).items():
        names = [info.alias, *aliases_of(info), name]
        shown = next((one for one in names if one in read.offered), None)
        if not shown:
            continue
        offered = read.offered[shown]
        if info.description:
            offered.hint = Annotated[offered.hint, info.description]
        accepted = aliases_of(info)
        if accepted and shown not in accepted and _takes_aliases(source):
            renamed[shown] = accepted[0]
    return renamed


def _takes_aliases(model: Any) -> bool:
    if getattr(model, "__pydantic_custom_init__", True):
        return False
    return bool(model.model_config.get("validate_by_alias", True))


def aliases_of(info: Any) -> list[str]:
    """The names under which a pydantic Field is read. A path into another argument is none."""
    alias = info.validation_alias or info.alias
    choices = getattr(alias, "choices", [alias])
    paths = [getattr(choice, "path", [choice]) for choice in choices]
    return [path[0] for path in paths if len(path) == 1 and isinstance(path[0], str)]


def _by_keywords(
    function: Callable[..., Any], read: Signature, every: list[Parameter], renamed: dict[str, str]
) -> Callable[..., Any] | None:
    starred = (p.name for p in every if p.kind is Parameter.VAR_POSITIONAL)
    rest = next((name for name in starred if name in read.offered), None)
    front = [p for p in every if p.kind is Parameter.POSITIONAL_ONLY]
    if rest:
        front += [p for p in every if p.kind is Parameter.POSITIONAL_OR_KEYWORD]
    if not (front or rest or renamed):
        return None

    def call(**given: Any) -> Any:
        positional = [given.pop(p.name, p.default) for p in front]
        if rest:
            positional += given.pop(rest)
        keywords: Json = {renamed.get(name, name): value for name, value in given.items()}
        return function(*positional, **keywords)

    async def call_async(**given: Any) -> Any:
        return await call(**given)

    return call_async if inspect.iscoroutinefunction(function) else call
