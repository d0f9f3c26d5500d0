"""Journals in SQLite: in a file, or in memory when there is no path."""

import json
import time
from sqlite3 import Connection

from plainloop.core.events import Record
from plainloop.core.text import Json, dumps
from plainloop.errors import SessionBusy, UsageError
from plainloop.stores.base import LEASE_SECONDS, Lease, MemoryStore, Row, no_session
from plainloop.stores.database import Database
from plainloop.stores.holders import is_active, new_holder, retire
from plainloop.stores.memories import SQLiteMemories

_SESSION = "(SELECT id FROM sessions WHERE user = ? AND name = ?)"
_HELD = "id = ? AND lease = ?"
# Each commit rewrites whole pages of the log, so after this many it is worth emptying.
_TIDY_AFTER = 500


class SQLiteStore:
    def __init__(self, path: str | None) -> None:
        self.location = path
        self._db = Database(path)
        self.memories: MemoryStore = SQLiteMemories(self._db)
        self._appended = 0

    async def acquire(self, user: str, session: str, *, create: bool) -> Lease:
        def work(db: Connection) -> Lease:
            query = "SELECT id, lease, holder, expires FROM sessions WHERE user = ? AND name = ?"
            row = db.execute(query, (user, session)).fetchone()
            if not row and not create:
                raise no_session(session)
            row_id, number, *held = row or (_add_session(db, user, session), 0, None, 0)
            if is_active(*held):
                raise SessionBusy(
                    f"Session {session!r} has an active run. Wait for it, or cancel it."
                )
            query = "UPDATE sessions SET lease = ?, holder = ?, expires = ? WHERE id = ?"
            db.execute(query, (number + 1, holder, time.time() + LEASE_SECONDS, row_id))
            return Lease(row_id, number + 1, holder)

        holder = new_holder()
        try:
            return await self._db.write(work)
        except BaseException:
            retire(holder)
            raise

    async def renew(self, lease: Lease) -> None:
        query = f"UPDATE sessions SET expires = ? WHERE {_HELD}"
        await self._change(query, time.time() + LEASE_SECONDS, lease.session, lease.number)

    async def release(self, lease: Lease) -> None:
        retire(lease.holder)
        query = f"UPDATE sessions SET holder = NULL WHERE {_HELD}"
        await self._change(query, lease.session, lease.number)
        if self._appended > _TIDY_AFTER:
            self._appended = 0
            await self._db.tidy()

    async def append(self, lease: Lease, records: list[Record], *, sync: bool) -> None:
        query = f"INSERT INTO events SELECT id, ?, ?, ?, ? FROM sessions WHERE {_HELD}"
        rows = [(*_columns(record), lease.session, lease.number) for record in records]
        if not await self._db.write(lambda db: db.executemany(query, rows).rowcount, sync=sync):
            raise SessionBusy("This run lost its session to another process, and has stopped.")
        self._appended += 1

    async def read(self, user: str, session: str) -> list[Record]:
        query = f"SELECT seq, type, time, data FROM events WHERE session = {_SESSION} ORDER BY seq"
        rows = await self._db.select(query, user, session)
        return [Record(seq, kind, at, json.loads(data)) for seq, kind, at, data in rows]

    async def claim_key(self, user: str, key: str, session: str) -> str | None:
        def work(db: Connection) -> str | None:
            query = "SELECT session FROM run_keys WHERE user = ? AND key = ?"
            if row := db.execute(query, (user, key)).fetchone():
                return str(row[0])
            db.execute("INSERT INTO run_keys VALUES (?, ?, ?)", (user, key, session))
            return None

        return await self._db.write(work)

    async def drop_key(self, user: str, key: str) -> None:
        await self._change("DELETE FROM run_keys WHERE user = ? AND key = ?", user, key)

    async def post(self, user: str, session: str, messages: dict[str, Json]) -> bool:
        def work(db: Connection) -> bool:
            query = f"SELECT 1 FROM inbox WHERE session = {_SESSION} AND id = ?"
            if any(db.execute(query, (user, session, id)).fetchone() for id in messages):
                return False
            query = "INSERT INTO inbox SELECT id, ?, ? FROM sessions WHERE user = ? AND name = ?"
            db.executemany(
                query, [(id, dumps(data), user, session) for id, data in messages.items()]
            )
            return True

        return await self._db.write(work, sync=True)

    async def inbox(self, user: str, session: str, ids: list[str]) -> dict[str, Json]:
        query = (
            f"SELECT id, data FROM inbox WHERE session = {_SESSION}"
            " AND id IN (SELECT value FROM json_each(?)) ORDER BY rowid"
        )
        rows = await self._db.select(query, user, session, dumps(ids))
        return {id: json.loads(data) for id, data in rows}

    async def waiting(self, user: str | None, approval: str | None) -> list[tuple[str, str]]:
        query = """
            SELECT user, name FROM events AS asked JOIN sessions ON sessions.id = asked.session
            WHERE type = 'approval' AND user = coalesce(?, user)
              AND coalesce(? = json_extract(asked.data, '$.id'), true)
              AND NOT EXISTS (SELECT 1 FROM inbox WHERE inbox.session = asked.session
                              AND inbox.id = json_extract(asked.data, '$.id'))
              AND NOT EXISTS (SELECT 1 FROM events AS later WHERE later.session = asked.session
                              AND later.seq > asked.seq AND later.type IN ('start', 'fork'))
            GROUP BY asked.session ORDER BY min(time)"""
        return await self._db.select(query, user, approval)

    async def rows(self, user: str | None) -> list[Row]:
        query = """
            SELECT user, name, holder, expires,
              (SELECT time FROM events WHERE session = id ORDER BY seq DESC LIMIT 1) AS updated,
              (SELECT json_object('agent', json_extract(data, '$.agent'),
                                  'text', substr(json_extract(data, '$.text'), 1, 200))
               FROM events WHERE session = id AND seq = 1),
              (SELECT iif(type = 'end', json_remove(data, '$.output'), 'null') FROM events
               WHERE session = id AND type IN ('start', 'resume', 'end') ORDER BY seq DESC LIMIT 1)
            FROM sessions WHERE user = coalesce(?, user) AND updated ORDER BY updated DESC"""
        return [
            Row(
                owner, name, is_active(holder, expires), updated, json.loads(first), json.loads(end)
            )
            for owner, name, holder, expires, updated, first, end in await self._db.select(
                query, user
            )
        ]

    async def create(self, user: str, session: str, records: list[Record]) -> None:
        def work(db: Connection) -> None:
            if db.execute(f"SELECT {_SESSION}", (user, session)).fetchone()[0]:
                raise UsageError(
                    f"Session {session!r} already exists. Give the new one another id."
                )
            row_id = _add_session(db, user, session)
            rows = ((row_id, *_columns(record)) for record in records)
            db.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?)", rows)

        await self._db.write(work, sync=True)

    async def delete(self, lease: Lease) -> None:
        def work(db: Connection) -> None:
            owner = "SELECT user, name FROM sessions WHERE id = ?"
            db.execute(f"DELETE FROM run_keys WHERE (user, session) = ({owner})", [lease.session])
            for table, column in (("events", "session"), ("inbox", "session"), ("sessions", "id")):
                db.execute(f"DELETE FROM {table} WHERE {column} = ?", [lease.session])

        await self._db.write(work, sync=True)
        await self._db.tidy()  # the log still holds copies

    async def _change(self, query: str, *values: object) -> None:
        await self._db.run(lambda db: db.execute(query, values).rowcount)


def _add_session(db: Connection, user: str, session: str) -> int:
    return (
        db.execute("INSERT INTO sessions (user, name) VALUES (?, ?)", (user, session)).lastrowid
        or 0
    )


def _columns(record: Record) -> tuple[int, str, float, str]:
    return record.seq, record.type, record.time, dumps(record.data)
