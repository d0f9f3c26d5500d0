"""The rules for runs that the service has accepted, whichever way a caller comes in.

A session is busy while its lease is held, and also while one of its jobs is queued or running.
The queue itself is in service/jobs.py.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

from plainloop.core.text import Json
from plainloop.stores import spending
from plainloop.stores.base import Lease, Query
from plainloop.stores.holders import has_lapsed
from plainloop.stores.store import HELD, Overdue, Store, add_session, busy, refuse_if_held

T = TypeVar("T")

RETRY_SECONDS = 1.0  # the longest that a queued job is put off

# A caller who stands in for a worker renews its lease, and not the job.
_EXPIRES = """coalesce(
    (SELECT sessions.expires FROM sessions WHERE sessions."user" = jobs."user"
     AND name = jobs.session AND sessions.holder = jobs.holder), jobs.expires)"""
HEARTBEAT = f"holder, {_EXPIRES}, {_EXPIRES} - epoch()"  # of a job, as `has_lapsed` takes it

_OF_SESSION = '"user" = ? AND session = ?'
# Not with IN, which would lead to the index of all the user's active jobs.
_ACTIVE = "(status = 'queued' OR status = 'running')"


class Accepted(NamedTuple):
    """A job, as far as the library needs to know it."""

    id: str
    status: str

    @property
    def is_active(self) -> bool:
        return self.status in ("queued", "running")


def lock_of(user: str) -> str:
    """Submissions and deletions take turns by it, so that no run is accepted and erased unrun."""
    return f"jobs {user}"


async def has_any(sql: Query, user: str, session: str) -> bool:
    return bool(await sql(f"SELECT 1 FROM jobs WHERE {_OF_SESSION} LIMIT 1", user, session))


async def active_key(sql: Query, user: str, session: str) -> str | None:
    """The run key of the session's job that is queued or running. There is one at most."""
    rows = await sql(f"SELECT key FROM jobs WHERE {_OF_SESSION} AND {_ACTIVE}", user, session)
    return rows[0][0] if rows else None


async def refuse_if_active(sql: Query, user: str, session: str, but: str | None = None) -> None:
    """`but` is the key of the run that the caller is about to carry on."""
    if await active_key(sql, user, session) not in (None, but):
        raise busy(session)


async def message_of(sql: Query, job: str) -> Json | None:
    """The queue keeps it at least until the journal has it."""
    rows = await sql("SELECT data FROM job_messages WHERE job = ?", job)
    return dict(json.loads(rows[0][0])) if rows else None


async def make_way(store: Store, sql: Query, user: str, session: str, key: str) -> None:
    """Refuse to queue this run in a session that is busy with another.

    Nobody can take the session's lease until the transaction ends.
    """
    await add_session(sql, user, session, None)  # so that there is a row to lock
    query = """SELECT id, holder, expires, expires - epoch() FROM sessions
        WHERE "user" = ? AND name = ?"""
    leases = await sql(query + store.db.locked, user, session)
    active = await active_key(sql, user, session)
    if active == key:
        return
    if active:
        raise busy(session)
    for id, holder, expires, seconds_left in leases:
        refuse_if_held(session, holder, expires, seconds_left)
        if holder:  # it has lapsed, and should it wake, its steps would be counted as the job's
            await sql("UPDATE sessions SET lease = lease + 1, holder = NULL WHERE id = ?", id)


async def queueing(store: Store, user: str, work: Callable[[Query], Awaitable[T]]) -> T:
    """A transaction that calls `make_way`. It waits to learn whether a late holder is alive."""
    while True:
        with suppress(Overdue):
            return await store.db.transact(work, sync=True, lock=lock_of(user))
        await asyncio.sleep(0.1)


async def find(
    store: Store, sql: Query, user: str, session: str, key: str | None
) -> Accepted | None:
    """The job of that run, which stays as it is until the transaction ends."""
    if key is None:
        return None
    query = f"SELECT id, status FROM jobs WHERE {_OF_SESSION} AND key = ?{store.db.locked}"
    rows = await sql(query, user, session, key)
    return Accepted(*rows[0]) if rows else None


async def post_decisions(
    store: Store, user: str, session: str, key: str | None, decisions: dict[str, Json]
) -> bool:
    """As `Store.post`. The run's job is queued in the same commit, in case the caller dies."""

    async def work(sql: Query) -> bool:
        if not await store.post_in(sql, user, session, decisions):
            return False
        job = await find(store, sql, user, session, key)
        if not (key and job):
            await refuse_if_active(sql, user, session)
            return True
        await make_way(store, sql, user, session, key)
        if job.status == "running":
            await sql("UPDATE jobs SET again = 1 WHERE id = ?", job.id)
            return True
        if not job.is_active:
            await spending.begin_at_end(sql, job.id)
        # It is put off, so that the caller gets there before a worker does.
        query = """
            UPDATE jobs SET status = 'queued', expires = epoch() + ?, reopen = 0, error = NULL,
              crashes = 0, updated = epoch() WHERE id = ?"""
        await sql(query, RETRY_SECONDS, job.id)
        return True

    return await queueing(store, user, work)


async def take_over(
    store: Store, lease: Lease, user: str, session: str, key: str
) -> Accepted | None:
    """Make the lease's holder the holder of the run's job. Gives the job as it was, if any."""

    async def work(sql: Query) -> Accepted | None:
        job = await find(store, sql, user, session, key)
        if not job:
            return None
        if not job.is_active:
            await spending.begin_at_end(sql, job.id)
        query = """
            UPDATE jobs SET status = 'running', holder = ?, expires = 0, again = 0,
              attempt = attempt + 1, error = NULL, updated = epoch() WHERE id = ?"""
        await sql(query, lease.holder, job.id)
        await sql("DELETE FROM job_messages WHERE job = ?", job.id)  # the journal has it
        return job

    return await store.db.transact(work)


async def hand_back(store: Store, lease: Lease, job: str, status: str) -> None:
    """The lease goes in the same commit, so whoever sees the job's end finds the session free."""

    async def work(sql: Query) -> None:
        await sql(f"UPDATE sessions SET holder = NULL WHERE {HELD}", lease.session, lease.number)
        await spending.count(store.db, sql, job)
        query = """
            UPDATE jobs SET status = CASE again WHEN 1 THEN 'queued' ELSE ? END, updated = epoch()
            WHERE id = ? AND holder = ? AND status = 'running'"""
        await sql(query, status, job, lease.holder)

    await store.db.transact(work)


async def withdraw(store: Store, user: str, session: str, key: str) -> bool:
    """From now on, no worker takes it up. False if one has it already, or if it has ended."""

    async def work(sql: Query) -> bool:
        job = await find(store, sql, user, session, key)
        if not (job and job.is_active):
            return False
        await sql("UPDATE jobs SET again = 0 WHERE id = ?", job.id)
        (heartbeat,) = await sql(f"SELECT {HEARTBEAT} FROM jobs WHERE id = ?", job.id)
        if job.status == "running" and not has_lapsed(*heartbeat):
            return False
        await spending.count(store.db, sql, job.id)
        await sql("UPDATE jobs SET status = 'cancelled', updated = epoch() WHERE id = ?", job.id)
        return True

    return await store.db.transact(work)


async def end_if_waiting(store: Store, user: str, session: str, key: str) -> None:
    """For a run that was cancelled after it began to wait, and before its worker had said so."""
    query = f"""
        UPDATE jobs SET status = 'cancelled', updated = epoch()
        WHERE {_OF_SESSION} AND key = ? AND status = 'waiting'"""
    await store.db.change(query, user, session, key)
