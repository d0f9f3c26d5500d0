"""Erasing the sessions that finished long ago, while others go on using the store."""

import asyncio
from typing import Any, cast

from plainloop.errors import SessionBusy, UsageError
from plainloop.runtime.lease import erase
from plainloop.stores.base import Lease, Row
from plainloop.stores.store import Store

_FINISHED = "done", "stopped", "failed", "cancelled"
_AT_A_TIME = 200  # they share their commits, and so their waits for the disk


async def finished_before(store: Store, user: str | None, time: float) -> list[Row]:
    rows = await store.rows(user)
    queued = await _queued(store)
    return [
        row
        for row in rows
        if row.status in _FINISHED and row.updated < time and (row.user, row.session) not in queued
    ]


async def _queued(store: Store) -> set[tuple[str, str]]:
    query = """SELECT "user", session FROM jobs WHERE status IN ('queued', 'running')"""
    return {(user, session) for user, session in await store.db.select(query)}


async def prune(store: Store, rows: list[Row]) -> int:
    """Erase those that nothing has happened to since they were listed, and say how many."""
    store.share_commits()
    erased = 0
    for start in range(0, len(rows), _AT_A_TIME):
        some = rows[start : start + _AT_A_TIME]
        outcomes = await asyncio.gather(*(_erase_if_unchanged(store, row) for row in some))
        erased += outcomes.count(True)
    return erased


async def _erase_if_unchanged(store: Store, row: Row) -> bool:
    try:
        await erase(cast(Store, _AsListed(store, row)), row.user, row.session)
    except (SessionBusy, UsageError):  # it is in use again, or someone else has deleted it
        return False
    return True


class _AsListed:
    """The store, except that it gives a session's lease only if the session is as it was listed.

    That is checked with the lease held, so no run can come between the check and the erasing.
    """

    def __init__(self, store: Store, row: Row) -> None:
        self._store = store
        self._row = row

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    async def acquire(self, user: str, session: str, *, create: bool) -> Lease:
        lease = await self._store.acquire(user, session, create=create)
        try:
            if await self._has_changed(lease):
                raise SessionBusy(f"Session {session!r} has been used since it was listed.")
        except BaseException:
            await self._store.release(lease)
            raise
        return lease

    async def _has_changed(self, lease: Lease) -> bool:
        row = self._row
        query = """
            SELECT (SELECT time FROM events WHERE session = ? ORDER BY seq DESC LIMIT 1),
              (SELECT count(*) FROM jobs WHERE "user" = ? AND session = ?
               AND (status = 'queued' OR status = 'running'))"""
        found = await self._store.db.select(query, lease.session, row.user, row.session)
        updated, queued = found[0]
        return bool(queued or updated != row.updated)
