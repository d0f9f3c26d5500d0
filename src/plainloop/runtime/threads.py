"""Threads for blocking work. Not an executor's: hung tools would fill it, and delay the exit."""

import asyncio
import contextvars
import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from queue import SimpleQueue
from typing import Any, NamedTuple

IDLE_THREADS = 64  # kept for the next calls; busy ones are not limited
_PATIENCE = 0.002  # seconds that a call may wait behind others


class _Job(NamedTuple):
    call: Callable[[], Any]
    deliver: Callable[[Any], None]
    variables: contextvars.Context


_Inbox = SimpleQueue["_Burst"]
_gathering: dict[asyncio.AbstractEventLoop, "_Burst"] = {}


async def on_thread(call: Callable[[], Any]) -> Any:
    """Like `asyncio.to_thread`, except that work which hangs cannot keep Python from exiting."""
    future: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
    start_on_thread(call, lambda value: None if future.done() else future.set_result(value))
    if isinstance(value := await future, BaseException):
        raise value
    return value


def start_on_thread(call: Callable[[], Any], deliver: Callable[[Any], None]) -> None:
    """`deliver` is called on this loop, with what was returned or raised."""
    if (loop := asyncio.get_running_loop()) not in _gathering:
        _gathering[loop] = _Burst(loop)
        loop.call_soon(lambda: _gathering.pop(loop).start())
    _gathering[loop].waiting.append(_Job(call, deliver, contextvars.copy_context()))


class _Burst:
    """The calls from one turn of a loop.

    Waking a thread costs more than a quick call does, so one thread takes them all in turn. If
    that is not over in a moment, each of the rest gets a thread of its own.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.waiting: deque[_Job] = deque()
        self._done: deque[tuple[_Job, Any]] = deque()
        self._loop, self._is_spread = loop, False

    def start(self) -> None:
        if len(self.waiting) > 1:
            self._loop.call_later(_PATIENCE, self._spread)
        self._add_threads(1)

    def _spread(self) -> None:
        self._is_spread = True
        self._add_threads(len(self.waiting))
        self._deliver()

    def _add_threads(self, count: int) -> None:
        for _ in range(count):
            try:
                _free_thread().put(self)
            except RuntimeError as error:  # the system allows no more
                with suppress(IndexError):
                    self.waiting.pop().deliver(error)

    def work(self) -> None:
        with suppress(IndexError):  # none is left
            self._do(self.waiting.popleft())
            while not self._is_spread:  # after that, a result would wait for the next call
                self._do(self.waiting.popleft())

    def _do(self, job: _Job) -> None:
        try:
            value = job.variables.run(job.call)
        except BaseException as error:
            value = error
        self._done.append((job, value))

    def report(self) -> None:
        with suppress(RuntimeError):  # the loop has closed, and nobody wants a late result
            self._loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        while self._done:
            job, value = self._done.popleft()
            job.variables.run(job.deliver, value)


def _free_thread() -> _Inbox:
    idle = _idle(os.getpid())
    with suppress(IndexError):
        return idle.pop()
    inbox: _Inbox = SimpleQueue()
    threading.Thread(target=_serve, args=[inbox, idle], name="plainloop-tool", daemon=True).start()
    return inbox


@cache
def _idle(pid: int) -> list[_Inbox]:
    """The inboxes of threads with nothing to do. Threads do not survive a fork."""
    return []


def _serve(inbox: _Inbox, idle: list[_Inbox]) -> None:
    while _take(inbox, idle):
        pass


def _take(inbox: _Inbox, idle: list[_Inbox]) -> bool:
    """Work on one burst, and say whether the thread is kept for another."""
    burst = inbox.get()
    burst.work()
    if kept := len(idle) < IDLE_THREADS:
        idle.append(inbox)
    burst.report()
    return kept
