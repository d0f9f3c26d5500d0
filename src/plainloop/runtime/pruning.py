"""Erasing the sessions that finished long ago, while others go on using the store."""

import asyncio

from plainloop.errors import SessionBusy, UsageError
from plainloop.runtime.lease import erase
from plainloop.stores.base import Row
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
        await erase(store, row.user, row.session, unless_used_after=row.updated)
    except (SessionBusy, UsageError):  # it is in use again, or someone else has deleted it
        return False
    return True
