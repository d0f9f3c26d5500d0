"""Erasing the sessions that finished long ago, while others go on using the store."""

import asyncio

from plainloop.errors import SessionBusy, UsageError
from plainloop.runtime.lease import erase
from plainloop.stores.base import Row
from plainloop.stores.store import Store

_FINISHED = "done", "stopped", "failed", "cancelled"
_AT_A_TIME = 200  # they share their commits, and so their waits for the disk


async def finished_before(store: Store, user: str | None, time: float) -> list[Row]:
    """A run that the service never began is in no journal, and counts all the same."""
    in_queue = await _as_the_queue_has_them(store, user)
    sessions = {(row.user, row.session): row for row in await store.rows(user)}
    for queued in in_queue:
        name = queued.user, queued.session
        row = sessions.get(name, queued)
        status = row.status if queued.status in _FINISHED else queued.status
        sessions[name] = row._replace(status=status, updated=max(row.updated, queued.updated))
    return [row for row in sessions.values() if row.status in _FINISHED and row.updated < time]


async def _as_the_queue_has_them(store: Store, user: str | None) -> list[Row]:
    query = """
        SELECT "user", session, max(updated),
          count(*) FILTER (WHERE status = 'queued' OR status = 'running')
        FROM jobs WHERE "user" = coalesce(?, "user") GROUP BY "user", session"""
    return [
        Row(owner, session, "running" if active else "done", updated, None, "")
        for owner, session, updated, active in await store.db.select(query, user)
    ]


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
