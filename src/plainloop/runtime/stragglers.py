"""Tools that are still running although their call has timed out or been cancelled.

A thread cannot be stopped. So while one lives, nothing that changes things starts in its session.
Only this process knows of its own threads.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from plainloop.runtime.journal import Journal

WAIT_SECONDS = 5.0

_lock = threading.Lock()
_running: list[tuple[object, str, Callable[[], bool]]] = []  # session, tool, whether it is over


@dataclass
class Watch:
    """Is told of a call's function that is left running."""

    journal: Journal
    name: str

    def __call__(self, is_over: Callable[[], bool]) -> None:
        with _lock:
            _forget_finished()
            _running.append((_session_of(self.journal), self.name, is_over))


async def wait_for(journal: Journal) -> str | None:
    """The name of a tool that is still running in this session after the wait, if there is one."""
    if not _running:
        return None
    left = journal.seconds_left()
    until = time.monotonic() + (WAIT_SECONDS if left is None else min(WAIT_SECONDS, left))
    while True:
        name = _first_in(_session_of(journal))
        if name is None or time.monotonic() >= until:
            return name
        await asyncio.sleep(0.02)


def _first_in(session: object) -> str | None:
    with _lock:
        _forget_finished()
        return next((name for place, name, _ in _running if place == session), None)


def _forget_finished() -> None:
    _running[:] = [(place, name, is_over) for place, name, is_over in _running if not is_over()]


def _session_of(journal: Journal) -> object:
    return journal.store.location or journal.store, journal.user or "", journal.session
