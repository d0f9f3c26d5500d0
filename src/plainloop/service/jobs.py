"""The queue. A job is one run that the service has accepted, kept in the journals' own store.

queued -> running -> done, waiting, stopped, failed or cancelled -> (a decision or a resume)
   ^---------+-----------------------------------------------------------+
"""

import json
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, fields

from plainloop.core.text import Json, dumps
from plainloop.runtime.inbox import not_pending
from plainloop.service.errors import Conflict, OverLimit
from plainloop.stores import accepted, base, spending
from plainloop.stores.base import Query, among
from plainloop.stores.holders import expires_outside, has_lapsed, is_gone
from plainloop.stores.store import Store

MAX_BACKLOG = 20_000  # of one user
MAX_CRASHES = 20  # so that a run which kills its worker does not do so for ever

# A later time than that was set before the clock stepped back.
_PUT_OFF = f"expires > epoch() AND expires < epoch() + {2 * accepted.RETRY_SECONDS}"
_ACTIVE = "status IN ('queued', 'running')"

RequestKey = tuple[str | None, str | None]  # an Idempotency-Key, and the hash of its body


@dataclass(frozen=True)
class Job:
    id: str
    user: str
    agent: str
    session: str
    key: str  # of its run in the journal: its own id, or in a fork that of the original
    status: str
    title: str
    created: float = 0.0
    updated: float = 0.0
    error: str | None = None  # why it failed, where the journal cannot say
    attempt: int = 0
    reopen: int = 0  # the `end` record that it was asked to go on from

    @property
    def is_active(self) -> bool:
        return self.status in ("queued", "running")


_JOB = ", ".join(f'"{field.name}"' for field in fields(Job))


def check_same_body(first: str | None, again: str | None) -> None:
    if first != again:
        raise Conflict("This Idempotency-Key was used for another request.")


class Jobs:
    def __init__(self, store: Store) -> None:
        self._store, self._db = store, store.db

    async def add(
        self,
        job: Job,
        message: Json,
        request: RequestKey,
        admit: Callable[[Query], Awaitable[None]] | None,
        join: Callable[[Query], Awaitable[Job | None]] | None,
        *,
        is_named: bool,
    ) -> Job:
        """A known key gives its first job, and `join` may give one that takes the message instead.

        Only a session that the caller has named can be busy.
        """

        async def work(sql: Query) -> Job:
            if known := await self._known(sql, job.user, request):
                return known
            if join and (joined := await join(sql)):
                return joined
            if is_named:
                await accepted.make_way(self._store, sql, job.user, job.session, job.key)
            turn = await self._place_for(sql, job)
            if admit:
                await admit(sql)
            await self._insert(sql, job, turn, request)
            if is_named:
                await spending.begin_at_end(sql, job.id)
            query = "INSERT INTO job_messages VALUES (?, ?) ON CONFLICT DO NOTHING"
            await sql(query, job.id, dumps(message))
            return job

        return await accepted.queueing(self._store, job.user, work)

    async def known(self, user: str, request: RequestKey) -> Job | None:
        return await self._known(self._db.select, user, request)

    async def _known(self, sql: Query, user: str, request: RequestKey) -> Job | None:
        key, body = request
        query = f'SELECT request_sha256, {_JOB} FROM jobs WHERE "user" = ? AND request_key = ?'
        rows = [] if key is None else await sql(query, user, key)
        for sha256, *earlier in rows:
            check_same_body(sha256, body)
            return Job(*earlier)
        return None

    async def add_ended(self, job: Job) -> None:
        await self._insert(self._db.change, job, 0, (None, None))

    async def _insert(
        self, sql: Query, job: Job, turn: int, request: tuple[object, object]
    ) -> None:
        query = """
            INSERT INTO jobs (id, "user", agent, session, key, status, title, created, updated,
                              turn, request_key, request_sha256)
            VALUES (?, ?, ?, ?, ?, ?, ?, epoch(), epoch(), ?, ?, ?) ON CONFLICT DO NOTHING"""
        names = job.id, job.user, job.agent, job.session, job.key
        await sql(query, *names, job.status, job.title, turn, *request)

    async def reopen(self, job: Job, end: int, decisions: dict[str, Json]) -> None:
        """A decision and the wake-up that acts on it are one commit, so neither is lost."""

        async def work(sql: Query) -> None:
            post = self._store.post_in
            if decisions and not await post(sql, job.user, job.session, decisions):
                raise not_pending(next(iter(decisions)))
            await accepted.make_way(self._store, sql, job.user, job.session, job.key)
            now = await accepted.find(self._store, sql, job.user, job.session, job.key)
            if now and not now.is_active:
                await spending.begin_at_end(sql, job.id)
            query = """
                UPDATE jobs SET again = 1, reopen = ?, turn = ?, error = NULL, crashes = 0,
                  status = CASE status WHEN 'running' THEN status ELSE 'queued' END,
                  updated = epoch() WHERE id = ?"""
            await sql(query, end, await self._place_for(sql, job), job.id)

        await accepted.queueing(self._store, job.user, work)

    async def wake(self, job: Job) -> None:
        """Queue it for its deadline, unless someone else has been quicker."""

        async def work(sql: Query) -> None:
            await accepted.make_way(self._store, sql, job.user, job.session, job.key)
            query = "SELECT 1 FROM jobs WHERE id = ? AND status = 'waiting' AND attempt = ?"
            if not await sql(query + self._db.locked, job.id, job.attempt):
                return
            await spending.begin_at_end(sql, job.id)
            query = """
                UPDATE jobs SET status = 'queued', reopen = 0, turn = ?, expires = 0, crashes = 0,
                  updated = epoch() WHERE id = ?"""
            await sql(query, await self._place_for(sql, job), job.id)

        await accepted.queueing(self._store, job.user, work)

    async def _place_for(self, sql: Query, job: Job) -> int:
        """Its turn. Each user's jobs take one turn each, so a backlog delays only its own user."""
        others = f'FROM jobs WHERE "user" = ? AND {_ACTIVE} AND id != ?'
        query = f"""
            SELECT (SELECT concurrent_runs FROM users WHERE name = ?),
              (SELECT turn FROM jobs WHERE status = 'queued' ORDER BY turn LIMIT 1),
              (SELECT turn {others} AND status = 'queued' ORDER BY turn DESC LIMIT 1)"""
        user, id = job.user, job.id
        ((limit, first, last),) = await sql(query, user, user, id)
        if limit and await sql(f"SELECT 1 {others} LIMIT 1 OFFSET ?", user, id, limit - 1):
            raise OverLimit(f"The limit is {limit:,} queued or running at once.", 1)
        if (last or 0) - (first or 0) >= MAX_BACKLOG:
            raise OverLimit(f"A user may have {MAX_BACKLOG:,} runs in the queue.", 10)
        return int(max(first or 0, last or 0)) + 1

    async def claim(
        self, holder: str, agents: Collection[str], count: int
    ) -> list[tuple[Job, Json, bool]]:
        """Each job, with its message and whether its user has a quota."""
        query = f"""
            WITH next AS MATERIALIZED (
              SELECT id FROM jobs WHERE status = 'queued' AND NOT ({_PUT_OFF})
              AND agent {among(agents)} ORDER BY turn, created LIMIT ?{self._db.skip_locked})
            UPDATE jobs SET status = 'running', holder = ?, expires = epoch() + ?,
              attempt = attempt + 1, again = 0, updated = epoch()
            WHERE id IN (SELECT id FROM next)
            RETURNING {_JOB}, (SELECT data FROM job_messages WHERE job = id),
              (SELECT coalesce(tokens_per_day, cost_per_day) FROM users WHERE name = "user")"""
        rows = await self._db.change(query, *agents, count, holder, base.LEASE_SECONDS)
        return [(Job(*job), json.loads(data or "{}"), bool(quota)) for *job, data, quota in rows]

    async def renew(self, holder: str, ids: Collection[str]) -> None:
        """Those of them that are due."""
        query = f"""
            UPDATE jobs SET expires = epoch() + ? WHERE status = 'running' AND holder = ?
              AND id {among(ids)} AND {expires_outside(5 / 6)}"""
        await self._db.change(query, base.LEASE_SECONDS, holder, *ids)

    async def finish(self, job: Job, status: str, error: str | None, delay: float = 0) -> bool:
        """False if the job goes on: a decision came meanwhile, or another worker has it."""

        async def work(sql: Query) -> bool:
            await spending.count(self._db, sql, job.id)
            query = """
                UPDATE jobs SET status = CASE again WHEN 1 THEN 'queued' ELSE ? END, error = ?,
                  expires = epoch() + ?, updated = epoch()
                WHERE id = ? AND attempt = ? AND status = 'running' RETURNING status"""
            rows = await sql(query, status, error, float(delay), job.id, job.attempt)
            if rows and status != "queued" and not error:  # the journal has it now
                await sql("DELETE FROM job_messages WHERE job = ?", job.id)
            return bool(rows) and rows[0][0] != "queued"

        return await self._db.transact(work)

    async def rescue(self) -> int:
        """Queue the jobs of workers that are dead, or whose heartbeat has stopped."""
        holders = await self._db.select("SELECT DISTINCT holder FROM jobs WHERE status = 'running'")
        if not holders:
            return 0
        gone = [holder for (holder,) in holders if is_gone(holder)]
        query = f"""
            SELECT id, attempt, {accepted.HEARTBEAT} FROM jobs
            WHERE status = 'running' AND ({expires_outside(0)} OR holder {among(gone)})"""
        rescued = 0
        for id, attempt, *heartbeat in await self._db.select(query, *gone):
            if has_lapsed(*heartbeat) and await self._take_back(id, attempt):
                rescued += 1
        return rescued

    async def _take_back(self, id: str, attempt: int) -> bool:
        query = f"""
            UPDATE jobs SET crashes = crashes + 1, expires = 0, updated = epoch(),
              status = CASE WHEN crashes < {MAX_CRASHES} THEN 'queued' ELSE 'failed' END,
              error = CASE WHEN crashes >= {MAX_CRASHES} THEN 'Its workers kept dying.' END
            WHERE id = ? AND attempt = ? AND status = 'running' RETURNING id"""

        async def work(sql: Query) -> bool:
            await spending.count(self._db, sql, id)
            return bool(await sql(query, id, attempt))

        return await self._db.transact(work)

    async def correct(self, job: Job, status: str) -> None:
        """The journal is the truth, and a later message or the command line can change it."""
        query = "UPDATE jobs SET status = ? WHERE id = ? AND status = ?"
        await self._db.change(query, status, job.id, job.status)

    async def find(self, limit: int = 1, offset: int = 0, **wanted: str | None) -> list[Job]:
        """The latest first. None matches anything."""
        given = {name: value for name, value in wanted.items() if value is not None}
        where = " AND ".join(f'"{name}" = ?' for name in given) or "true"
        query = f"SELECT {_JOB} FROM jobs WHERE {where} ORDER BY created DESC LIMIT ? OFFSET ?"
        return [Job(*row) for row in await self._db.select(query, *given.values(), limit, offset)]

    async def active(self, sql: Query, user: str, session: str) -> Job | None:
        """It stays active until the transaction ends."""
        job = await self.with_key(sql, user, session, await accepted.active_key(sql, user, session))
        return job if job and job.is_active else None

    async def with_key(self, sql: Query, user: str, session: str, key: str | None) -> Job | None:
        query = f'SELECT {_JOB} FROM jobs WHERE "user" = ? AND session = ? AND key = ?'
        rows = await sql(query + self._db.locked, user, session, key)
        return Job(*rows[0]) if rows else None

    async def users_active_in(self, session: str) -> list[str]:
        """Several users may each have a session of that name."""
        query = """SELECT "user" FROM jobs WHERE status = 'queued' AND session = ?
            UNION SELECT "user" FROM jobs WHERE status = 'running' AND session = ?"""
        return [user for (user,) in await self._db.select(query, session, session)]

    async def of_session(self, user: str, session: str) -> list[Job]:
        return await self.find(2**62, user=user, session=session)

    async def progress(self, not_of: str) -> dict[str, tuple[int, bool]]:
        """The last record of each job that others run or have just ended, and if it is active."""
        last = """SELECT max(seq) FROM events WHERE events.session =
            (SELECT sessions.id FROM sessions WHERE sessions."user" = jobs."user"
             AND name = jobs.session)"""
        select = f"SELECT id, ({last}), status FROM jobs WHERE"
        query = f"""{select} status = 'running' AND holder != ? UNION ALL
            {select} updated BETWEEN (SELECT epoch() - 3) AND (SELECT epoch() + 3)
              AND NOT {_ACTIVE} AND (coalesce(holder, '') != ? OR status = ?)"""
        rows = await self._db.select(query, not_of, not_of, "cancelled")
        return {id: (seq or 0, status == "running") for id, seq, status in rows}

    async def depth(self) -> dict[str, int]:
        count = "SELECT count(*) FROM jobs WHERE status"
        ((queued, running),) = await self._db.change(
            f"SELECT ({count} = 'queued'), ({count} = 'running')"
        )
        return {"queued": queued, "running": running}
