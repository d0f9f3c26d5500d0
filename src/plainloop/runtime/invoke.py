"""Calling a user's function so that it can neither hold up the loop nor outlive its timeout."""

import asyncio
import contextvars
import inspect
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from queue import SimpleQueue
from typing import Any

from plainloop.core.events import CallStatus, Content
from plainloop.core.text import Json, shorten
from plainloop.typed.content import to_content

IDLE_THREADS = 64  # kept for the next calls; busy ones are not limited


class Unshowable(Exception):
    """The function did its work, and the model must not be left to think that it failed."""


class Failure(Exception):
    """How a built-in tool says what went wrong. The model is told all of it, as it stands."""

    def __init__(self, content: Content | str, status: CallStatus = "error") -> None:
        self.content = Content(content) if isinstance(content, str) else content
        self.status = status
        super().__init__(self.content.text)


class Unwind(BaseException):
    """Leaves a tool without ending its call: to wait for a person, or to raise its argument."""


async def invoke(
    function: Callable[..., Any],
    keywords: Json,
    seconds: float | None,
    encode: Callable[[Any], Content] = to_content,
) -> Content | BaseException | None:
    """What the function returned, or what it raised, or None if it ran out of time."""
    loop = asyncio.get_running_loop()
    outcome: asyncio.Future[Any] = loop.create_future()
    tasks: list[asyncio.Task[None]] = []

    def settle(value: Any) -> None:
        if outcome.done():
            return
        if inspect.isawaitable(value) or inspect.isasyncgen(value):
            tasks.append(loop.create_task(finish(value)))
        else:
            outcome.set_result(value)

    def call() -> Any:
        value = function(*_positional(function, keywords), **keywords)
        return value if inspect.isawaitable(value) or inspect.isasyncgen(value) else shown(value)

    def shown(value: Any) -> Content | Unshowable:
        try:
            return encode(value)
        except Exception as error:
            return Unshowable(shorten(describe(error), 300))

    async def finish(value: Any) -> None:
        try:
            value = call() if value is None else value
            if inspect.isawaitable(value):
                value = shown(await value)
            elif inspect.isasyncgen(value):
                value = shown([item async for item in value])
        except (Exception, SystemExit, asyncio.CancelledError, Unwind) as error:
            value = error
        settle(value)

    if inspect.iscoroutinefunction(function):
        tasks.append(loop.create_task(finish(None)))
    else:
        _on_thread(call, settle)
    # Not `wait_for`: that would also wait for a tool that ignores being cancelled.
    timer = None if seconds is None else loop.call_later(seconds, settle, None)
    try:
        result: Content | BaseException | None = await outcome
    finally:
        if timer:
            timer.cancel()
        for task in tasks:
            task.cancel()
    if isinstance(result, Unwind):
        raise result
    return result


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


async def on_thread(call: Callable[[], Any]) -> Any:
    """Like `asyncio.to_thread`, except that work which hangs cannot keep Python from exiting."""
    future: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
    _on_thread(call, lambda value: None if future.done() else future.set_result(value))
    if isinstance(value := await future, BaseException):
        raise value
    return value


def _on_thread(call: Callable[[], Any], deliver: Callable[[Any], None]) -> None:
    loop, variables = asyncio.get_running_loop(), contextvars.copy_context()

    def work(free: Callable[[], None]) -> None:
        try:
            value = variables.run(call)
        except BaseException as error:
            value = error
        free()
        with suppress(RuntimeError):  # the loop has closed, and nobody wants a late result
            loop.call_soon_threadsafe(deliver, value, context=variables.copy())

    idle = _idle(os.getpid())
    try:
        jobs = idle.pop()
    except IndexError:
        jobs = SimpleQueue()
        threading.Thread(
            target=_serve, args=[jobs, idle], name="plainloop-tool", daemon=True
        ).start()
    jobs.put(work)


@cache
def _idle(pid: int) -> list[SimpleQueue[Any]]:
    """The queues of threads with nothing to do. Threads do not survive a fork."""
    return []


def _serve(jobs: SimpleQueue[Any], idle: list[SimpleQueue[Any]]) -> None:
    """Not a ThreadPoolExecutor: hung tools would fill it, and keep Python from exiting."""

    def free() -> None:
        if len(idle) < IDLE_THREADS:
            idle.append(jobs)
        else:
            jobs.put(None)

    while job := jobs.get():
        job(free)
        del job  # it holds the call's arguments
