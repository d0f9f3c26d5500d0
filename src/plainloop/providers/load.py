"""What all the runs that share a Model also share, on whichever thread or event loop they are."""

import asyncio
import threading
import time
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext

FAILURES_IN_A_ROW = 3
REST_SECONDS = 60.0
_LOOK_AGAIN_SECONDS = 5.0

_NO_LIMIT = nullcontext()


class Gate:
    """Keeps attempts within `concurrency`, and evenly spaced at `requests_per_minute`.

    Evenly, because providers count in periods much shorter than a minute.
    """

    def __init__(self, requests_per_minute: float | None, concurrency: int | None) -> None:
        self._gap = 60 / requests_per_minute if requests_per_minute else 0
        self._places = _Places(concurrency) if concurrency else None
        self._next_in_line = _Places(1)
        self._opens_at = 0.0

    def passage(self) -> AbstractAsyncContextManager[None]:
        return self._paced() if self._gap else self._place()

    def _place(self) -> AbstractAsyncContextManager[None]:
        return self._places.one() if self._places else _NO_LIMIT

    @asynccontextmanager
    async def _paced(self) -> AsyncIterator[None]:
        async with self._place():
            # No times are booked ahead, so a run that is cancelled in the line wastes none.
            async with self._next_in_line.one():
                await asyncio.sleep(self._opens_at - time.monotonic())
                self._opens_at = time.monotonic() + self._gap
            yield


class _Places:
    """A semaphore that is first come, first served. asyncio's belongs to one event loop."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._inside: set[asyncio.Future[None]] = set()
        self._line: OrderedDict[asyncio.Future[None], None] = OrderedDict()
        self._lock = threading.RLock()  # the garbage collector may end an abandoned run anywhere

    @asynccontextmanager
    async def one(self) -> AsyncIterator[None]:
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        try:
            with self._lock:
                self._line[turn] = None
            self._let_in()
            while turn not in self._inside:
                # It looks for itself now and then, because nothing tells of a loop that is closed.
                await asyncio.wait([turn], timeout=_LOOK_AGAIN_SECONDS)
                self._let_in()
            yield
        finally:
            with self._lock:
                self._line.pop(turn, None)
                self._inside.discard(turn)
            self._let_in()

    def _let_in(self) -> None:
        with self._lock:
            # A run on a loop that was closed under it will never leave.
            self._inside -= {turn for turn in list(self._inside) if turn.get_loop().is_closed()}
            while self._line and len(self._inside) < self._count:
                turn, _ = self._line.popitem(last=False)
                self._inside.add(turn)
                try:
                    turn.get_loop().call_soon_threadsafe(turn.set_result, None)
                except RuntimeError:  # its loop is closed too
                    self._inside.discard(turn)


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
