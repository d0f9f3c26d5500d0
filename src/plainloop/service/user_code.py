"""The functions that a product gives the service, such as `deps` and its sign-in."""

import inspect
import logging
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from plainloop.errors import PlainloopError


async def value_of(function: Callable[[Any], Any], argument: Any) -> Any:
    """Only a coroutine is awaited. Other values, such as a pool, can be awaitable too."""
    value = function(argument)
    return await value if inspect.iscoroutine(value) else value


@contextmanager
def reporting(name: str, consequence: str, passing: Any = PlainloopError) -> Iterator[None]:
    """An error's text is left out of the log and of the answer, since it can hold a secret."""
    try:
        yield
    except passing:
        raise
    except Exception as error:
        kind = type(error).__name__
        stack = "".join(traceback.format_tb(error.__traceback__))
        logging.getLogger("plainloop.service").error(kind, extra={"fields": {"stack": stack}})
        raise PlainloopError(
            f"The {name} function raised {kind}. See the log. {consequence}"
        ) from None
