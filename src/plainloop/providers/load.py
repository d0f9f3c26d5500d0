"""What all the runs that share a Model also share, on whichever thread or event loop they are."""

import asyncio
import threading
import time
from collections import OrderedDict
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext

FAILURES_IN_A_ROW = 3
REST_SECONDS = 60.0

_NO_LIMIT = nullcontext()


class Gate:
    """Keeps attempts within `concurrency`, and evenly spaced at `requests_per_minute`.

    Evenly, because providers count in periods much shorter than a minute.
    """

    def __init__(self, requests_per_minute: float | None, concurrency: int | None) -> None:
        self._gap = 60 / requests_per_minute if requests_per_minute else 0
        self._places = _Places(concurrency) if concurrency else _NO_LIMIT
        self._next_in_line = _Places(1)
        self._opens_at = 0.0

    def passage(self) -> AbstractAsyncContextManager[None]:
        return self._paced() if self._gap else self._places

    @asynccontextmanager
    async def _paced(self) -> AsyncIterator[None]:
        async with self._places:
            # No times are booked ahead, so a run that is cancelled in the line wastes none.
            async with self._next_in_line:
                await asyncio.sleep(self._opens_at - time.monotonic())
                self._opens_at = time.monotonic() + self._gap
            yield


class _Places:
    """A semaphore that is first come, first served. asyncio's belongs to one event loop."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._line: OrderedDict[Future[None], None] = OrderedDict()
        self._lock = threading.Lock()

    async def __aenter__(self) -> None:
        turn: Future[None] = Future()
        with self._lock:
            if self._free:
                self._free -= 1
                return
            self._line[turn] = None
        turn.set_running_or_notify_cancel()  # so that only `_leave` ever settles it
        try:
            await asyncio.wrap_future(turn)
        except BaseException:
            with self._lock:
                was_let_in = turn not in self._line
                self._line.pop(turn, None)
            if was_let_in:
                self._leave()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._leave()

    def _leave(self) -> None:
        with self._lock:
            if not self._line:
                self._free += 1
                return
            turn, _ = self._line.popitem(last=False)
        turn.set_result(None)


class Health:
    """Whether a provider is worth asking, when there is a fallback to ask instead."""

    def __init__(self) -> None:
        self._failures = 0
        self._rests_until = 0.0

    def failed(self) -> None:
        self._failures += 1
        self._rests_until = time.monotonic() + REST_SECONDS

    def answered(self) -> None:
        self._failures = 0

    def is_passed_over(self) -> bool:
        """After a rest, the first caller is told to try it. The rest stay away until it answers."""
        if self._failures < FAILURES_IN_A_ROW:
            return False
        if time.monotonic() < self._rests_until:
            return True
        self._rests_until = time.monotonic() + REST_SECONDS
        return False
