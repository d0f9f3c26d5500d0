"""What a running tool reports with `Context.progress`, on its way to a listener.

It is never stored. A tool never waits for it, and cannot flood the listener with it.
"""

import asyncio
import math
import threading
from collections import deque
from collections.abc import Awaitable
from contextlib import suppress

from plainloop.core.conversation import CallState
from plainloop.core.text import clean_text, shorten
from plainloop.runtime import hooks
from plainloop.runtime.active import ActiveRun
from plainloop.runtime.invoke import Outcome
from plainloop.typed.context import listeners
from plainloop.typed.events import ProgressData

MAX_TEXT = 1000  # characters
BURST = 100  # reports of one call that all get through. After those, only the latest does.
_PAUSE = 0.1  # seconds between those later ones
_LAST_SECONDS = 2  # that a call's result waits for slow hooks to pass its reports


async def reporting(active: ActiveRun, call: CallState, work: Awaitable[Outcome]) -> Outcome:
    """Do a call's work. What it reports is heard before its result, or not at all."""
    reports = _Reports(active, call)
    key = active.context(call).idempotency_key
    listeners[key] = reports.add
    sending = asyncio.create_task(reports.send())
    try:
        try:
            outcome = await work
        finally:
            listeners.pop(key, None)
        reports.end()
        await asyncio.wait([sending], timeout=_LAST_SECONDS)
        return outcome
    finally:
        sending.cancel()


class _Reports:
    def __init__(self, active: ActiveRun, call: CallState) -> None:
        self._active = active
        self._call = call
        self._loop = asyncio.get_running_loop()
        self._news = asyncio.Event()
        self._ended = asyncio.Event()
        self._lock = threading.Lock()  # for the next two
        self._waiting: deque[ProgressData] = deque()
        self._sent = 0

    def add(self, text: str, done: float | None, total: float | None) -> None:
        """From any thread."""
        call = self._call
        report = ProgressData(
            id=call.id, name=call.name, text=str(text), done=_number(done), total=_number(total)
        )
        with self._lock:
            was_empty = not self._waiting
            if self._waiting and self._sent + len(self._waiting) > BURST:
                self._waiting.pop()
            self._waiting.append(report)
        if was_empty:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._news.set)

    def end(self) -> None:
        self._ended.set()
        self._news.set()

    async def send(self) -> None:
        while not self._ended.is_set() or self._waiting:
            await self._news.wait()
            self._news.clear()
            while report := self._next():
                if not await self._tell(report):
                    return  # each later report would only record the hook's failure again
                if self._sent > BURST:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._ended.wait(), _PAUSE)

    def _next(self) -> ProgressData | None:
        with self._lock:
            if not self._waiting:
                return None
            self._sent += 1
            return self._waiting.popleft()

    async def _tell(self, report: ProgressData) -> bool:
        """False if a hook has refused it."""
        journal = self._active.journal
        text = journal.redact(clean_text(report["text"]))
        screened = await hooks.on_result(self._active, self._call, "pending", text)
        if screened.withheld:
            return False
        # It is cut after the hooks, which must see it whole.
        report["text"] = clean_text(shorten(screened.text, MAX_TEXT))
        if self._call.parent:
            report["parent"] = self._call.parent
        journal.tell("progress", {**report, "in": list(journal.path)} if journal.path else report)
        return True


def _number(given: float | None) -> float | None:
    """One that JSON can hold. A bad one is not worth failing the tool for."""
    with suppress(TypeError, ValueError, OverflowError):
        if given is not None and math.isfinite(given):
            return int(given) if isinstance(given, int) else float(given)
    return None
