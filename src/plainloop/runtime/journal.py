"""One session, held for writing. Every change of state goes through `append`."""

import asyncio
import copy
import logging
import os
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from plainloop.core.events import CallState, Record
from plainloop.core.state import apply, fold
from plainloop.core.text import Json, clean, clean_text, redacted, shorten
from plainloop.core.values import Event
from plainloop.errors import SessionBusy, StoreError, UsageError
from plainloop.runtime.meter import Meter
from plainloop.runtime.writer import Writer
from plainloop.stores import base
from plainloop.stores.base import Lease, no_session
from plainloop.stores.store import Store

MAX_NAME = 1000  # characters in a session id, a key or a user


Emit = Callable[[Event], None]


class Journal:
    """The session's own conversation, or from `inside`, a child's. All go into one list."""

    def __init__(
        self, store: Store, lease: Lease, user: str | None, session: str, records: list[Record]
    ) -> None:
        self.store, self.user, self.session = store, user, session
        self.state = self.root = fold(records)
        self.emit: Emit | None = None
        self.name: str | None = None  # labels its events
        self.path: list[str] = []
        self.secrets: set[str] = set()  # of every model that has worked here
        self.replied = asyncio.Event()  # wakes the children that wait for a share of the limits
        self.turnstile = asyncio.Lock()
        self._above: list[tuple[Journal, CallState]] = []
        self.writer, self.lease, self.meter = Writer(store, lease), lease, Meter()

    def inside(self, holder: CallState, place: str, name: str) -> "Journal":
        child = copy.copy(self)
        child.state, child.path, child.name = self.state.at([place]), [*self.path, place], name
        child._above = [*self._above, (self, holder)]
        return child

    async def append(self, kind: str, data: Json) -> None:
        """Add a record, and return once it and all before it are stored."""
        self.add(kind, data)
        await self.writer.commit()

    def add(self, kind: str, data: Json) -> None:
        """Add a record that nothing outside acts on. It is stored as the Writer says."""
        if self.path:
            if any(above.state.run.end or holder.status for above, holder in self._above):
                raise asyncio.CancelledError  # its parent has gone on without it
            kind = f"child_{kind}" if kind in ("start", "resume", "end") else kind
            data = {**data, "in": self.path}
        # A setup was cleaned when it was made, and all of an agent's runs share it.
        data = data if kind == "setup" else clean(data)
        record = Record(self.root.seq + 1, kind, time.time(), data)
        apply(self.root, record)
        self.writer.add(record, self._announce if self.emit and kind != "end" else None)

    def _announce(self, record: Record) -> None:
        self.tell(record.type, record.data, record.seq)  # which the state shares: not to be changed

    def tell(self, kind: str, data: Any, seq: int | None = None) -> None:
        if self.emit:
            self.emit(Event(kind, seq, self.name, data))

    def redact(self, text: str) -> str:
        return redacted(text, self.secrets)

    async def warn(self, kind: str, text: str) -> None:
        """Each kind is given once in a run."""
        if kind not in self.state.run.told:
            logging.getLogger("plainloop").warning(text)
            await self.append("warning", {"kind": kind, "text": text})

    async def inbox(self, ids: list[str]) -> dict[str, Json]:
        return await self.store.inbox(self.user or "", self.session, ids) if ids else {}

    def seconds_left(self, *, to_the_end: bool = False) -> float | None:
        """For ordinary work, which leaves time for a last answer, or to the limit itself."""
        run, left = self.state.run, self._above[-1][0].seconds_left() if self._above else None
        if not run.limits.seconds:
            return left
        used = run.seconds + time.time() - self.state.time
        own = max(0.0, (run.limits.seconds if to_the_end else run.deadline) - used)
        return own if left is None else min(own, left)


@asynccontextmanager
async def hold(
    store: Store, user: str | None, session: str, *, create: bool = False, wait: bool = False
) -> AsyncIterator[Journal]:
    """Hold the session's lease. With `wait`, queue behind an active run instead of failing."""
    check_names(session=session, user=user)
    # One retry is always made: a stream that was just abandoned needs a moment to let go.
    retried = False
    while True:
        try:
            lease = await store.acquire(user or "", session, create=create)
            break
        except SessionBusy:
            if retried and not wait:
                raise
        await asyncio.sleep(0.1 if retried else 0.02)
        retried = True
    heartbeat = _Heartbeat(store, lease)
    try:
        records = [] if lease.is_new else await store.read(user or "", session)
        journal = Journal(store, lease, user, session, records)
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


async def erase(store: Store, user: str | None, session: str) -> None:
    """Without reading the journal, so that a damaged one can be deleted too."""
    lease = await store.acquire(user or "", session, create=False)
    try:
        await store.delete(lease)
    finally:
        await store.release(lease)


def new_id() -> str:
    return os.urandom(8).hex()


def check_names(**names: str | None) -> None:
    for what, name in names.items():
        valid = isinstance(name, str) and len(name) <= MAX_NAME and clean_text(name) == name
        if not valid and (name is not None or what == "session"):
            raise UsageError(
                f"{what} must be valid text of at most {MAX_NAME:,} characters, with no NUL, "
                f"not {shorten(ascii(name), 40)}."
            )
