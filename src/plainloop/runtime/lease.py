"""One writer for each session. Whoever holds its lease may append, and the store checks that."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from plainloop.core.records import Record
from plainloop.core.state import State
from plainloop.errors import SessionBusy, StoreError
from plainloop.runtime.journal import Journal, check_names
from plainloop.runtime.loading import check_sound, load
from plainloop.stores import base
from plainloop.stores.base import Lease, no_session
from plainloop.stores.store import KeyBusy, Store


@asynccontextmanager
async def hold(
    store: Store,
    user: str | None,
    session: str,
    *,
    create: bool = False,
    wait: bool = False,
    key: str | None = None,
) -> AsyncIterator[Journal]:
    """Hold the session's lease. With `wait`, queue behind an active run instead of failing.

    A run `key` is taken with the lease. One that is known leads to its own session, and waits.
    """
    check_names(session=session, user=user)
    # One retry is always made: a stream that was just abandoned needs a moment to let go.
    retried = False
    while True:
        try:
            if key is None:
                lease = await store.acquire(user or "", session, create=create)
            else:
                session, lease = await store.claim_key(user or "", key, session)
            break
        except SessionBusy as error:
            if retried and not (wait or isinstance(error, KeyBusy)):
                raise
        await asyncio.sleep(0.1 if retried else 0.02)
        retried = True
    heartbeat = _Heartbeat(store, lease)
    try:
        state = State() if lease.is_new else await load(store, user, session)
        journal = Journal(store, lease, user, session, state)
        try:
            yield journal
        finally:
            await journal.writer.try_to_commit()
    finally:
        heartbeat.stop()
        with suppress(StoreError):  # it then lapses by itself, and the first error is the news
            await store.release(lease)


class _Heartbeat:
    """Renews a lease. Most runs are over before that is due, and so never pay for a task."""

    def __init__(self, store: Store, lease: Lease) -> None:
        self._store, self._lease = store, lease
        self._next: asyncio.Handle | asyncio.Task[None]
        self._next = asyncio.get_running_loop().call_later(base.LEASE_SECONDS / 3, self._start)

    def stop(self) -> None:
        self._next.cancel()

    def _start(self) -> None:
        self._next = asyncio.create_task(self._beat())

    async def _beat(self) -> None:
        while True:
            with suppress(StoreError):  # the next append reports it
                await self._store.renew(self._lease)
            await asyncio.sleep(base.LEASE_SECONDS / 3)


async def read(store: Store, user: str | None, session: str) -> list[Record]:
    """A session as it stands, without holding it."""
    check_names(session=session, user=user)
    if not (records := await store.read(user or "", session)):
        raise no_session(session)
    return records


async def read_sound(store: Store, user: str | None, session: str) -> list[Record]:
    """As `read`, for a caller that will make sense of the records."""
    records = await read(store, user, session)
    await check_sound(records, session)
    return records


async def read_state(store: Store, user: str | None, session: str) -> State:
    check_names(session=session, user=user)
    state = await load(store, user, session)
    if not state.runs:
        raise no_session(session)
    return state


async def erase(store: Store, user: str | None, session: str) -> None:
    """Without reading the journal, so that a damaged one can be deleted too."""
    lease = await store.acquire(user or "", session, create=False)
    try:
        await store.delete(lease)
    finally:
        await store.release(lease)
