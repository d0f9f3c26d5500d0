"""Blocking calls run on one background event loop, so they work inside a notebook's own loop."""

import asyncio
import atexit
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from plainloop.errors import UsageError

T = TypeVar("T")

_lock = threading.Lock()
_loops: dict[
    int, tuple[asyncio.AbstractEventLoop, threading.Thread]
] = {}  # threads do not survive a fork


def block_on(work: Coroutine[Any, Any, T]) -> T:
    loop, thread = _background()
    if threading.current_thread() is thread:
        work.close()
        raise UsageError(
            "A blocking call from async code would wait for itself. "
            "Await its async form, or use asyncio.to_thread."
        )
    started: Future[asyncio.Task[T]] = Future()
    finished = threading.Event()

    def start() -> None:
        task = loop.create_task(work)
        task.add_done_callback(lambda _: finished.set())
        started.set_result(task)

    loop.call_soon_threadsafe(start)
    try:
        finished.wait()
    except BaseException:  # Ctrl-C: let the run record that it was cancelled, and free its session
        loop.call_soon_threadsafe(started.result().cancel)
        finished.wait(5)
        raise
    return started.result().result()


async def in_background(work: Coroutine[Any, Any, T]) -> T:
    """For what must outlive the caller's own loop."""
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, _background()[0]))


def _background() -> tuple[asyncio.AbstractEventLoop, threading.Thread]:
    with _lock:
        if (pid := os.getpid()) not in _loops:
            loop = asyncio.new_event_loop()
            _loops[pid] = (
                loop,
                threading.Thread(target=_run, args=[loop], name="plainloop", daemon=True),
            )
            _loops[pid][1].start()
            atexit.register(_close_connections, pid)
        return _loops[pid]


def _run(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        with suppress(SystemExit, KeyboardInterrupt):  # asyncio lets any task's end the loop
            loop.run_forever()


def _close_connections(pid: int) -> None:
    if pid == os.getpid():
        loop = _loops[pid][0]
        with suppress(TimeoutError):  # an async tool is blocking the loop
            asyncio.run_coroutine_threadsafe(loop.shutdown_asyncgens(), loop).result(1)
