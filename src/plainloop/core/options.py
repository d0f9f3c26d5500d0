"""A misspelt option gets an error that names the call as the user wrote it, and the right name."""

import inspect
from collections.abc import Callable, Collection, Iterable
from functools import wraps
from typing import Any, TypeVar, cast

from plainloop.core.text import nearest
from plainloop.errors import UsageError

C = TypeVar("C", bound=Callable[..., Any])


class UnknownOption(UsageError, TypeError):
    """Also a TypeError, which is what Python raises for an unknown keyword."""


def check_options(call: str, given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise UnknownOption(
                f"{call}() has no option {name!r}. The nearest is {nearest(name, known)!r}."
            )


def checked_options(target: C) -> C:
    """Check the keywords that are given to a function, or to a class's constructor."""
    if isinstance(target, type):
        checked = _checking(vars(target)["__init__"], target.__name__)
        setattr(target, "__init__", checked)  # noqa: B010
        return target
    return cast(C, _checking(target, target.__qualname__))


def _checking(function: Callable[..., Any], call: str) -> Callable[..., Any]:
    known = [name for name in inspect.signature(function).parameters if name != "self"]

    @wraps(function)
    def checked(*arguments: Any, **options: Any) -> Any:
        if options:
            # A method is named after the object's class, which may be a subclass.
            owner = type(arguments[0]).__name__ if "." in call else None
            check_options(f"{owner}.{function.__name__}" if owner else call, options, known)
        return function(*arguments, **options)

    @wraps(function)
    async def checked_async(*arguments: Any, **options: Any) -> Any:
        return await checked(*arguments, **options)

    return checked_async if inspect.iscoroutinefunction(function) else checked
