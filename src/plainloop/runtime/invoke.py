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

IDLE_THREADS = 8  # kept for the next calls; busy ones are not limited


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
    work = asyncio.create_task(_outcome(function, keywords, encode))
    try:
        # Not `wait_for`: that would also wait for a tool that ignores being cancelled.
        done, _ = await asyncio.wait([work], timeout=seconds)
    finally:
        work.cancel()
    return work.result() if done else None


async def _outcome(
    function: Callable[..., Any], keywords: Json, encode: Callable[[Any], Content]
) -> Content | BaseException:
    def shown(value: Any) -> Content | Unshowable:
        try:
            return encode(value)
        except Exception as error:
            return Unshowable(shorten(describe(error), 300))

    def call() -> Any:
        value = function(*_positional(function, keywords), **keywords)
        return value if inspect.isawaitable(value) or inspect.isasyncgen(value) else shown(value)

    try:
        value = call() if inspect.iscoroutinefunction(function) else await _on_thread(call)
        if inspect.isawaitable(value):
            value = shown(await value)
        elif inspect.isasyncgen(value):
            value = shown([item async for item in value])
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        return error
    assert isinstance(value, Content | BaseException)
    return value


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
    if isinstance(value := await _on_thread(call), BaseException):
        raise value
    return value


def _on_thread(call: Callable[[], Any]) -> asyncio.Future[Any]:
    loop, variables = asyncio.get_running_loop(), contextvars.copy_context()
    future = loop.create_future()

    def deliver(value: Any) -> None:
        if not future.done():
            future.set_result(value)

    def work(free: Callable[[], None]) -> None:
        try:
            value = variables.run(call)
        except BaseException as error:
            value = error
        free()
        with suppress(RuntimeError):  # the loop has closed, and nobody wants a late result
            loop.call_soon_threadsafe(deliver, value)

    idle = _idle(os.getpid())
    try:
        jobs = idle.pop()
    except IndexError:
        jobs = SimpleQueue()
        threading.Thread(
            target=_serve, args=[jobs, idle], name="plainloop-tool", daemon=True
        ).start()
    jobs.put(work)
    return future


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
