"""Where to find a run by its key, an approval by its id, and the approvals that may be waiting.

A wait for a result is listed as an approval is.

The table is only an index. Triggers on `events` keep it up, and one row says that it is complete.
If that row is missing, after an upgrade or because the table was emptied, it is made again.
"""

import json
from contextlib import suppress
from typing import Any

from plainloop.stores.base import SESSION, Database, Query, among

_PAGE = 500  # sessions that are indexed in one transaction
_DUE = "open = 1 AND lookups.expires IS NOT NULL AND lookups.expires <= ?"


class Lookups:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def position(self, user: str, session: str, kind: str, name: str) -> int | None:
        """The seq of the `start` of a `run` with that key, or of an `approval` with that id."""
        query = f"SELECT seq FROM lookups WHERE session = {SESSION} AND kind = ? AND name = ?"
        values = user, session, kind, name
        rows = await self._db.select(query, *values) or await self._select(query, *values)
        return rows[0][0] if rows else None

    async def waiting(self, user: str | None, approval: str | None) -> list[tuple[str, str]]:
        """(user, session) of each session that may be waiting for an approval, or for that one."""
        where, values = _matching(user, approval)
        query = f"""
            SELECT sessions."user", sessions.name
            FROM lookups CROSS JOIN sessions
            WHERE sessions.id = lookups.session AND kind = 'approval' AND open = 1 {where}
              AND NOT EXISTS (SELECT 1 FROM inbox
                              WHERE inbox.session = lookups.session AND inbox.id = lookups.name)
            GROUP BY sessions.id ORDER BY min(time)"""
        return [(owner, name) for owner, name in await self._select(query, *values)]

    async def asker(self, user: str | None, approval: str) -> tuple[str, str] | None:
        """(user, session) of the first session that held an approval, decided or not."""
        where, values = _matching(user, approval)
        query = f"""
            SELECT sessions."user", sessions.name FROM lookups CROSS JOIN sessions
            WHERE sessions.id = lookups.session AND kind = 'approval' {where}"""
        rows = await self._select(f"{query} ORDER BY lookups.session + 0 LIMIT 1", *values)
        return (rows[0][0], rows[0][1]) if rows else None

    async def due(self, now: float, user: str | None) -> list[tuple[str, str]]:
        """(user, session) of each session with a deadline that has passed, the oldest first."""
        where, values = _matching(user, None)
        query = f"""
            SELECT sessions."user", sessions.name FROM lookups CROSS JOIN sessions
            WHERE sessions.id = lookups.session AND {_DUE} {where} ORDER BY lookups.expires"""
        return list(dict.fromkeys(map(tuple, await self._select(query, now, *values))))

    async def due_jobs(self, now: float, agents: list[str]) -> list[tuple[str, str, str]]:
        """(user, session, key) of those that are jobs of these agents, and that still wait."""
        last_key = """SELECT name FROM lookups AS runs WHERE runs.session = lookups.session
            AND runs.kind = 'run' ORDER BY runs.seq DESC LIMIT 1"""
        query = f"""
            SELECT jobs."user", jobs.session, jobs.key
            FROM lookups CROSS JOIN sessions CROSS JOIN jobs
            WHERE sessions.id = lookups.session AND {_DUE}
              AND jobs."user" = sessions."user" AND jobs.session = sessions.name
              AND jobs.key = ({last_key}) AND jobs.status = 'waiting' AND agent {among(agents)}
            ORDER BY lookups.expires"""
        return list(dict.fromkeys(map(tuple, await self._select(query, now, *agents))))

    async def _select(self, query: str, *values: object) -> list[Any]:
        counted = await self._db.select("SELECT count(*) FROM lookups WHERE session = 0")
        if counted and not counted[0][0]:
            await self._make_again()
        return await self._db.select(query, *values)

    async def _make_again(self) -> None:
        """Runs may go on meanwhile. At worst an approval stays marked open, which is harmless."""
        after = 0
        page = f'SELECT id, "user" FROM sessions WHERE id > ? ORDER BY id LIMIT {_PAGE}'

        async def index_a_page(sql: Query) -> int | None:
            owners = dict(await sql(page + self._db.shared, after))
            if owners:
                await _index(sql, owners)
            return max(owners, default=None)

        while last := await self._db.transact(index_a_page):
            after = last
        await self._db.change(_ADD, 0, "complete", "", "", 0, 0.0, 0, None)


_ADD = "INSERT INTO lookups VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"


def _matching(user: str | None, approval: str | None) -> tuple[str, list[str]]:
    """A condition that is left out, and not made always true, lets the database use an index."""
    given = {'lookups."user"': user, "lookups.name": approval}
    wanted = {column: value for column, value in given.items() if value is not None}
    return "".join(f" AND {column} = ?" for column in wanted), list(wanted.values())


async def _index(sql: Query, owners: dict[int, str]) -> None:
    """What the triggers in format_3.py would have done."""
    query = """
        SELECT session, seq, type, time, data FROM events WHERE session BETWEEN ? AND ?
        AND type IN ('start', 'fork', 'end', 'approval', 'wait', 'decision')
        ORDER BY session, seq"""
    found = []
    waiting: dict[int, set[str]] = {session: set() for session in owners}
    for session, seq, kind, time, text in await sql(query, min(owners), max(owners)):
        with suppress(ValueError, LookupError, TypeError):  # one damaged record spoils no others
            data = json.loads(text)
            if kind in ("approval", "wait"):
                waiting[session].add(data["id"])
                found.append((session, "approval", data["id"], seq, time, data.get("expires")))
            elif kind == "decision":
                waiting[session].discard(data["id"])
            elif kind != "end" or data["status"] != "waiting":
                waiting[session].clear()
            if kind == "start" and data["key"] is not None:
                found.append((session, "run", data["key"], seq, time, None))
    for session, kind, name, seq, time, expires in found:
        is_open = kind == "approval" and name in waiting[session]
        await sql(_ADD, session, kind, name, owners[session], seq, time, int(is_open), expires)
