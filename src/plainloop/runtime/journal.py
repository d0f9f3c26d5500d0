"""One session, held for writing. Every change of state goes through `append`."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import reduce

from plainloop.core.events import Record
from plainloop.core.state import State, apply
from plainloop.core.text import Json, clean
from plainloop.errors import SessionBusy, StoreError, UsageError
from plainloop.stores.base import LEASE_SECONDS, Lease, Store


class Journal:
    def __init__(self, store: Store, lease: Lease, records: list[Record]) -> None:
        self._store, self._lease, self._order = store, lease, asyncio.Lock()
        self.listen: Callable[[Record], None] | None = None
        self.state = reduce(apply, records, State())

    async def append(self, kind: str, data: Json, *, sync: bool = False) -> None:
        """Store the record, and only then let the state and the listener see it."""
        async with self._order:
            record = Record(self.state.seq + 1, kind, time.time(), clean(data))
            await self._store.append(self._lease, record, sync=sync)
            apply(self.state, record)
        if self.listen:
            self.listen(record)

    def seconds_left(self) -> float | None:
        run = self.state.run
        used = run.seconds + time.time() - self.state.time
        return max(0.0, run.limits.seconds - used) if run.limits.seconds else None


@asynccontextmanager
async def hold(
    store: Store, user: str, session: str, *, create: bool, wait: bool = False
) -> AsyncIterator[Journal]:
    """Hold the session's lease. With `wait`, queue behind an active run instead of failing."""
    # One retry is always made: a stream that was just abandoned needs a moment to let go.
    retried = False
    while True:
        try:
            lease = await store.acquire(user, session, create=create)
            break
        except SessionBusy:
            if retried and not wait:
                raise
        retried = True
        await asyncio.sleep(0.02)
    heartbeat = asyncio.create_task(_keep(store, lease))
    try:
        yield Journal(store, lease, await store.read(user, session))
    finally:
        heartbeat.cancel()
        with suppress(StoreError):  # it then lapses by itself, and the first error is the news
            await store.release(lease)


async def read_state(store: Store, user: str, session: str) -> State:
    """A session as it stands, without holding it."""
    if not (records := await store.read(user, session)):
        raise UsageError(f"There is no session {session!r} in this store.")
    return reduce(apply, records, State())


async def _keep(store: Store, lease: Lease) -> None:
    while True:
        await asyncio.sleep(LEASE_SECONDS / 3)
        with suppress(StoreError):  # the next append reports it
            await store.renew(lease)
