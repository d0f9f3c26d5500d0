"""Journals in SQLite: in a file, or in memory when there is no path."""

import json
import time
from sqlite3 import Connection

from plainloop.core.events import Record
from plainloop.core.text import dumps
from plainloop.errors import SessionBusy, UsageError
from plainloop.stores.base import LEASE_SECONDS, Lease, is_dead, this_holder
from plainloop.stores.database import Database


class SQLiteStore:
    def __init__(self, path: str | None) -> None:
        self.location = path
        self._db = Database(path)

    async def acquire(self, user: str, session: str, *, create: bool) -> Lease:
        def work(db: Connection) -> Lease:
            query = "SELECT id, lease, holder, expires FROM sessions WHERE user = ? AND name = ?"
            row = db.execute(query, (user, session)).fetchone()
            if not row and not create:
                raise UsageError(f"There is no session {session!r} in this store.")
            if not row:
                added = db.execute(
                    "INSERT INTO sessions (user, name) VALUES (?, ?)", (user, session)
                )
                row = added.lastrowid, 0, None, 0
            row_id, number, holder, expires = row
            if holder and expires > time.time() and not is_dead(holder):
                raise SessionBusy(f"Session {session!r} has an active run. Wait for it to end.")
            db.execute(
                "UPDATE sessions SET lease = ?, holder = ?, expires = ? WHERE id = ?",
                (number + 1, this_holder(), time.time() + LEASE_SECONDS, row_id),
            )
            return Lease(row_id, number + 1)

        return await self._db.write(work)

    async def renew(self, lease: Lease) -> None:
        await self._hold(lease, this_holder(), time.time() + LEASE_SECONDS)

    async def release(self, lease: Lease) -> None:
        await self._hold(lease, None, 0)

    async def _hold(self, lease: Lease, holder: str | None, expires: float) -> None:
        query = "UPDATE sessions SET holder = ?, expires = ? WHERE id = ? AND lease = ?"
        values = holder, expires, lease.session, lease.number
        await self._db.write(lambda db: db.execute(query, values).rowcount)

    async def append(self, lease: Lease, record: Record, *, sync: bool) -> None:
        query = "INSERT INTO events SELECT id, ?, ?, ?, ? FROM sessions WHERE id = ? AND lease = ?"
        values = *record[:3], dumps(record.data), lease.session, lease.number
        if not await self._db.write(lambda db: db.execute(query, values).rowcount, sync=sync):
            raise SessionBusy("This run lost its session to another process, and has stopped.")

    async def read(self, user: str, session: str) -> list[Record]:
        query = (
            "SELECT seq, type, time, data FROM events WHERE session ="
            " (SELECT id FROM sessions WHERE user = ? AND name = ?) ORDER BY seq"
        )
        rows = await self._db.read(lambda db: db.execute(query, (user, session)).fetchall())
        return [Record(seq, kind, at, json.loads(data)) for seq, kind, at, data in rows]

    async def claim_key(self, user: str, key: str, session: str) -> str | None:
        def work(db: Connection) -> str | None:
            query = "SELECT session FROM run_keys WHERE user = ? AND key = ?"
            if row := db.execute(query, (user, key)).fetchone():
                return str(row[0])
            db.execute("INSERT INTO run_keys VALUES (?, ?, ?)", (user, key, session))
            return None

        return await self._db.write(work)
