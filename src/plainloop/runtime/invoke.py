"""Calling a user's function so that it can neither hold up the loop nor outlive its timeout."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any

from plainloop.core.conversation import Content
from plainloop.core.records import CallStatus
from plainloop.core.text import Json
from plainloop.runtime.threads import on_thread, start_on_thread
from plainloop.typed.content import to_content


class Unshowable(Exception):
    """The function did its work, and the model must not be left to think that it failed."""


class Failure(Exception):
    """How a built-in tool says what went wrong. The model is told all of it, as it stands."""

    def __init__(self, content: Content | str, status: CallStatus = "error") -> None:
        self.content = Content(content) if isinstance(content, str) else content
        self.status = status
        super().__init__(self.content.text)


class Unwind(BaseException):
    """Leaves a tool without ending its call.

    With an error, that is the whole run's and not the tool's, and is raised again outside it.
    With none, something inside the call waits.
    """

    def __init__(self, error: Exception | None = None) -> None:
        self.error = error


# What a function returned, or what it raised, or None if it ran out of time.
Outcome = Content | BaseException | None


async def invoke(
    function: Callable[..., Any],
    keywords: Json,
    seconds: float | None,
    encode: Callable[[Any], Content] = to_content,
    left_running: Callable[[Callable[[], bool]], None] | None = None,
) -> Outcome:
    """If the function is given up on, `left_running` gets a way to tell when it is over."""
    call = _Invocation(function, keywords, encode)
    call.start()
    # Not `wait_for`: that would also wait for a tool that ignores being cancelled.
    timer = None if seconds is None else call.loop.call_later(seconds, call.settle, None)
    outcome: Outcome = None
    try:
        outcome = await call.outcome
    finally:
        if timer:
            timer.cancel()
        if call.task:
            call.task.cancel()
        if outcome is None and left_running:
            left_running(call.is_over)
    if isinstance(outcome, Unwind):
        raise outcome
    return outcome


async def call_user(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function that may be sync or async. A sync one gets a thread, since it may block."""
    if inspect.iscoroutinefunction(function):
        return await function(*arguments)
    value = await on_thread(lambda: function(*arguments))
    return await value if inspect.isawaitable(value) else value


class _Invocation:
    """A sync function runs on a thread. An async one, or what it returns to await, in a task."""

    def __init__(
        self, function: Callable[..., Any], keywords: Json, encode: Callable[[Any], Content]
    ) -> None:
        self._function, self._keywords, self._encode = function, keywords, encode
        self.loop = asyncio.get_running_loop()
        self.outcome: asyncio.Future[Any] = self.loop.create_future()
        self.task: asyncio.Task[None] | None = None
        self._is_on_thread = False

    def start(self) -> None:
        if inspect.iscoroutinefunction(self._function):
            self.task = self.loop.create_task(self._finish(None))
        else:
            self._is_on_thread = True
            start_on_thread(self._call_on_thread, self.settle)

    def is_over(self) -> bool:
        if self._is_on_thread:
            return False
        return not self.task or self.task.done() or self.loop.is_closed()

    def settle(self, value: Any) -> None:
        if self.outcome.done():
            return
        if _is_async(value):
            self.task = self.loop.create_task(self._finish(value))
        else:
            self.outcome.set_result(value)

    def _call_on_thread(self) -> Any:
        try:
            return self._call()
        finally:
            self._is_on_thread = False

    def _call(self) -> Any:
        value = self._function(*_positional(self._function, self._keywords), **self._keywords)
        return value if _is_async(value) else self._shown(value)

    def _shown(self, value: Any) -> Content | Unshowable:
        try:
            return self._encode(value)
        except Exception as error:
            return Unshowable(describe(error))

    async def _finish(self, value: Any) -> None:
        try:
            value = self._call() if value is None else value
            if inspect.isawaitable(value):
                value = self._shown(await value)
            elif inspect.isasyncgen(value):
                value = self._shown([item async for item in value])
        except (Exception, SystemExit, asyncio.CancelledError, Unwind) as error:
            value = error
        self.settle(value)


def _is_async(value: Any) -> bool:
    return inspect.isawaitable(value) or inspect.isasyncgen(value)


def describe(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    except Exception:  # its own __str__ is broken
        return type(error).__name__


def _positional(function: Callable[..., Any], keywords: Json) -> list[Any]:
    """Take out the arguments that the function does not accept by name."""
    code = getattr(function, "__code__", None)
    if code and not code.co_posonlyargcount and not hasattr(function, "__wrapped__"):
        return []
    parameters = inspect.signature(function).parameters.values()
    return [keywords.pop(p.name, p.default) for p in parameters if p.kind is p.POSITIONAL_ONLY]
