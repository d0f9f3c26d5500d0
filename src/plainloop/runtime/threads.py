"""Threads for blocking work. Not an executor's: hung tools would fill it, and delay the exit."""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from queue import SimpleQueue
from typing import Any, NamedTuple

IDLE_THREADS = 64  # kept for the next calls; busy ones are not limited


class _Job(NamedTuple):
    call: Callable[[], Any]
    deliver: Callable[[Any], None]
    loop: asyncio.AbstractEventLoop
    variables: contextvars.Context


_Jobs = SimpleQueue[_Job]


async def on_thread(call: Callable[[], Any]) -> Any:
    """Like `asyncio.to_thread`, except that work which hangs cannot keep Python from exiting."""
    future: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
    start_on_thread(call, lambda value: None if future.done() else future.set_result(value))
    if isinstance(value := await future, BaseException):
        raise value
    return value


def start_on_thread(call: Callable[[], Any], deliver: Callable[[Any], None]) -> None:
    """`deliver` is called on this loop, with what was returned or raised."""
    idle = _idle(os.getpid())
    try:
        jobs = idle.pop()
    except IndexError:
        jobs = SimpleQueue()
        threading.Thread(
            target=_serve, args=[jobs, idle], name="plainloop-tool", daemon=True
        ).start()
    jobs.put(_Job(call, deliver, asyncio.get_running_loop(), contextvars.copy_context()))


@cache
def _idle(pid: int) -> list[_Jobs]:
    """The queues of threads with nothing to do. Threads do not survive a fork."""
    return []


def _serve(jobs: _Jobs, idle: list[_Jobs]) -> None:
    while _work(jobs, idle):
        pass


def _work(jobs: _Jobs, idle: list[_Jobs]) -> bool:
    """Do one job, and say whether the thread is kept for another."""
    call, deliver, loop, variables = jobs.get()
    try:
        value = variables.run(call)
    except BaseException as error:
        value = error
    if kept := len(idle) < IDLE_THREADS:
        idle.append(jobs)
    with suppress(RuntimeError):  # the loop has closed, and nobody wants a late result
        loop.call_soon_threadsafe(deliver, value, context=variables.copy())
    return kept
