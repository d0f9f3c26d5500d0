"""Journals, in the SQL that SQLite and PostgreSQL share."""

import json
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection

from pydantic_core import to_json

from plainloop.core.records import Record
from plainloop.core.text import Json, dumps
from plainloop.errors import SessionBusy, UsageError
from plainloop.stores import base
from plainloop.stores.base import Database, Lease, Query, Row, among, no_session
from plainloop.stores.holders import expires_outside, has_lapsed, is_active, new_holder, retire
from plainloop.stores.memories import FactStore

SESSION = '(SELECT id FROM sessions WHERE "user" = ? AND name = ?)'
HELD = "id = ? AND lease = ?"
CROWD = 16  # sessions held at once, from which sharing commits saves more than it costs


class KeyBusy(SessionBusy):
    """The run that holds the session may be this key's own, and so is worth waiting for."""


class Overdue(SessionBusy):
    """Its holder is late. In a few seconds it will have renewed its lease, or lost it."""


class Store(ABC):
    """Sessions are named within a user; the empty string is nobody in particular."""

    location: str | None  # None in memory
    db: Database
    memories: FactStore
    _leases = 0

    async def acquire(self, user: str, session: str, *, create: bool) -> Lease:
        """Become the session's one writer, or raise SessionBusy."""
        return await self._as_new_holder(
            lambda sql, holder: self._take_lease(sql, holder, user, session, create=create)
        )

    async def claim_key(self, user: str, key: str, session: str) -> tuple[str, Lease]:
        """Take a run key and the lease of its session, both or neither, and name that session.

        A new key is tied to `session`. A known key leads to its own, and if that is busy, the
        error is KeyBusy.
        """
        tied_to = session
        is_known = False

        async def take_both(sql: Query, holder: str) -> Lease:
            nonlocal tied_to, is_known
            tied_to, is_known = await self._tie_key(sql, user, key, session)
            return await self._take_lease(sql, holder, user, tied_to, create=True)

        try:
            lease = await self._as_new_holder(take_both)
        except SessionBusy as error:
            if is_known:
                raise KeyBusy(str(error)) from None
            raise
        return tied_to, lease

    async def _tie_key(self, sql: Query, user: str, key: str, session: str) -> tuple[str, bool]:
        """The key's session, and whether it had one before."""
        add = "INSERT INTO run_keys VALUES (?, ?, ?) ON CONFLICT DO NOTHING RETURNING key"
        find = f'SELECT session FROM run_keys WHERE "user" = ? AND key = ?{self.db.locked}'
        while True:  # its session may be deleted between the two statements
            if await sql(add, user, key, session):
                return session, False
            if rows := await sql(find, user, key):
                return rows[0][0], True

    async def _take_lease(
        self, sql: Query, holder: str, user: str, session: str, *, create: bool
    ) -> Lease:
        if create and (new := await add_session(sql, user, session, holder)):
            return Lease(new, 1, holder, is_new=True)
        query = "SELECT id, lease, holder, expires, expires - epoch() FROM sessions"
        rows = await sql(f'{query} WHERE "user" = ? AND name = ?{self.db.locked}', user, session)
        if not rows:
            raise no_session(session)
        row_id, number, other, expires, left = rows[0]
        if other != holder and is_active(other, left):
            raise busy(session)
        if other != holder and not has_lapsed(other, expires, left):
            raise Overdue(session)
        query = "UPDATE sessions SET lease = ?, holder = ?, expires = epoch() + ? WHERE id = ?"
        await sql(query, number + 1, holder, base.LEASE_SECONDS, row_id)
        return Lease(row_id, number + 1, holder)

    async def _as_new_holder(self, take: Callable[[Query, str], Awaitable[Lease]]) -> Lease:
        """Take a lease in one transaction."""
        holder = new_holder()
        try:
            lease = await self.db.transact(lambda sql: take(sql, holder))
        except BaseException:
            retire(holder)
            raise
        self._leases += 1
        if self._leases >= CROWD:
            self.share_commits()
        return lease

    async def due_for_renewal(self, leases: list[Lease]) -> list[Lease]:
        query = f"SELECT holder FROM sessions WHERE id {among(leases)} AND {expires_outside(2 / 3)}"
        rows = await self.db.select(query, *(lease.session for lease in leases))
        due = {holder for (holder,) in rows}
        return [lease for lease in leases if lease.holder in due]

    async def renew(self, lease: Lease) -> None:
        query = f"UPDATE sessions SET expires = epoch() + ? WHERE {HELD}"
        await self.db.change(query, base.LEASE_SECONDS, lease.session, lease.number)

    async def release(self, lease: Lease) -> None:
        retire(lease.holder)
        self._leases -= 1
        query = f"UPDATE sessions SET holder = NULL WHERE {HELD}"
        await self.db.change(query, lease.session, lease.number)

    @abstractmethod
    def share_commits(self) -> None:
        """From now on, what this loop's runs write at the same moment is committed together."""

    @abstractmethod
    async def append(self, lease: Lease, records: list[Record], *, sync: bool) -> None:
        """Commit all the records, or raise SessionBusy if the lease has passed to someone else."""

    async def read(self, user: str, session: str, after: int = 0) -> list[Record]:
        query = f"SELECT seq, type, time, data FROM events WHERE session = {SESSION} AND seq > ?"
        rows = await self.db.select(f"{query} ORDER BY seq", user, session, after)
        return [Record(seq, kind, at, json.loads(data)) for seq, kind, at, data in rows]

    async def post(self, user: str, session: str, messages: dict[str, Json]) -> bool:
        """Leave messages for the session's writer, with no lease. Each id is taken only once.

        Returns False, having left none of them, if any id is already taken by another message.
        """
        return await self.db.transact(
            lambda sql: self.post_in(sql, user, session, messages), sync=True
        )

    async def post_in(self, sql: Query, user: str, session: str, messages: dict[str, Json]) -> bool:
        query = f'SELECT id FROM sessions WHERE "user" = ? AND name = ?{self.db.locked}'
        for (row_id,) in await sql(query, user, session):
            query = f"SELECT id, data FROM inbox WHERE session = ? AND id {among(messages)}"
            if taken := await sql(query, row_id, *messages):  # perhaps by an earlier try of this
                return {id: json.loads(data) for id, data in taken} == messages
            for id, data in messages.items():
                await sql("INSERT INTO inbox VALUES (?, ?, ?)", row_id, id, dumps(data))
        return True

    async def inbox(self, user: str, session: str, ids: list[str]) -> dict[str, Json]:
        query = f"SELECT id, data FROM inbox WHERE session = {SESSION} AND id {among(ids)}"
        rows = await self.db.select(f"{query} ORDER BY rowid", user, session, *ids)
        return {id: json.loads(data) for id, data in rows}

    async def cancels(self, sessions: Collection[int]) -> dict[tuple[int, str], Json]:
        """Those posted to any of these sessions, by session and id."""
        query = f"SELECT session, id, data FROM inbox WHERE session {among(sessions)}"
        rows = await self.db.select(f"{query} AND id LIKE 'cancel-%'", *sessions)
        return {(session, id): json.loads(data) for session, id, data in rows}

    async def waiting(self, user: str | None, approval: str | None) -> list[tuple[str, str]]:
        """(user, session) of each session that may be waiting for an approval, or for that one."""
        id = self.db.field("asked.data", "id")
        query = f"""
            SELECT "user", name FROM events AS asked JOIN sessions ON sessions.id = asked.session
            WHERE type = 'approval' AND "user" = coalesce(?, "user")
              AND coalesce(? = CASE WHEN type = 'approval' THEN {id} END, true)
              AND NOT EXISTS (SELECT 1 FROM inbox WHERE inbox.session = asked.session
                              AND inbox.id = {id})
              AND NOT EXISTS (SELECT 1 FROM events AS later WHERE later.session = asked.session
                              AND later.seq > asked.seq AND later.type IN ('start', 'fork'))
            GROUP BY sessions.id ORDER BY min(time)"""
        return [(owner, name) for owner, name in await self.db.select(query, user, approval)]

    async def asker(self, user: str | None, approval: str) -> tuple[str, str] | None:
        """(user, session) of the first session that held an approval, decided or not."""
        query = f"""
            SELECT "user", name FROM events JOIN sessions ON sessions.id = session
            WHERE type = 'approval' AND "user" = coalesce(?, "user")
              AND CASE WHEN type = 'approval' THEN {self.db.field("data", "id")} END = ?
            ORDER BY sessions.id LIMIT 1"""
        rows = await self.db.select(query, user, approval)
        return (rows[0][0], rows[0][1]) if rows else None

    async def rows(self, user: str | None, limit: int = 2**62, offset: int = 0) -> list[Row]:
        """The sessions, latest first."""
        field, last = self.db.field, "ORDER BY seq DESC LIMIT 1"
        query = f"""
            SELECT "user", name, holder, expires - epoch(), updated, {field("data", "agent")},
              substr({field("data", "text")}, 1, 200),
              (SELECT CASE WHEN type = 'end' THEN {field("data", "status")} END FROM events
               WHERE session = id AND type IN ('start', 'resume', 'end') {last})
            FROM (SELECT *, coalesce((SELECT time FROM events WHERE session = id {last}), 0)
                    AS updated
                  FROM sessions WHERE "user" = coalesce(?, "user")
                  ORDER BY updated DESC LIMIT ? OFFSET ?) AS latest
            JOIN events ON session = id AND seq = 1 ORDER BY updated DESC"""
        rows = await self.db.select(query, user, limit, offset)
        return [
            Row(
                owner, name, end or ("running" if is_active(holder, left) else "interrupted"), *rest
            )
            for owner, name, holder, left, *rest, end in rows
        ]

    async def create(self, user: str, session: str, records: list[Record]) -> None:
        """Make a whole session at once, under a name that is not taken."""

        async def work(sql: Query) -> None:
            if not (row_id := await add_session(sql, user, session, None)):
                raise UsageError(
                    f"Session {session!r} already exists. Give the new one another id."
                )
            for record in records:
                await sql("INSERT INTO events VALUES (?, ?, ?, ?, ?)", row_id, *columns(record))

        await self.db.transact(work, sync=True)

    async def delete_in(self, sql: Query, lease: Lease) -> None:
        owner = 'SELECT "user", name FROM sessions WHERE id = ?'
        jobs = f'SELECT id FROM jobs WHERE ("user", session) = ({owner})'
        await sql(f"DELETE FROM job_messages WHERE job IN ({jobs})", lease.session)
        for table in ("run_keys", "jobs"):
            await sql(f'DELETE FROM {table} WHERE ("user", session) = ({owner})', lease.session)
        for table, column in (("events", "session"), ("inbox", "session"), ("sessions", "id")):
            await sql(f"DELETE FROM {table} WHERE {column} = ?", lease.session)


async def add_session(sql: Query, user: str, session: str, holder: str | None) -> int | None:
    query = """
        INSERT INTO sessions ("user", name, lease, holder, expires) VALUES (?, ?, 1, ?, epoch() + ?)
        ON CONFLICT DO NOTHING RETURNING id"""
    rows = await sql(query, user, session, holder, base.LEASE_SECONDS)
    return int(rows[0][0]) if rows else None


def columns(record: Record) -> tuple[int, str, float, str]:
    return record.seq, record.type, record.time, to_json(record.data).decode()


def busy(session: str) -> SessionBusy:
    return SessionBusy(f"Session {session!r} has an active run. Wait for it, or cancel it.")


def lost() -> SessionBusy:
    return SessionBusy("This run lost its session to another process, and has stopped.")
