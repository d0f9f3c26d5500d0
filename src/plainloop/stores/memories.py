"""Memories in SQLite, with an FTS5 index over the terms of those that are current."""

import hashlib
import time
from collections.abc import Callable, Iterable
from itertools import accumulate
from sqlite3 import Connection

from plainloop.core.text import dumps
from plainloop.core.values import Fact
from plainloop.stores.base import Entry
from plainloop.stores.database import Database

_FACT = "id, text, slot, iif(slot = '', '', key), source, time, replaced_by, nullif(user, '')"
_CURRENT = "user = ? AND slot = ? AND replaced_by IS NULL"
_AMONG = "IN (SELECT value FROM json_each(?))"
_RANKED = 4000  # index rows that one search may rank, which is what keeps it fast


class SQLiteMemories:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def add(self, entry: Entry, replaces: list[int]) -> tuple[Fact, list[Fact]]:
        def work(db: Connection) -> tuple[Fact, list[Fact]]:
            place = entry.user, entry.slot
            old = _facts(db, f"{_CURRENT} AND key = ?", *place, entry.key)
            old += _facts(db, f"id {_AMONG} AND +{_CURRENT}", dumps(replaces), *place)
            new = next((fact.id for fact in old if fact.text == entry.text), None)
            if new is None:
                query = "INSERT INTO memories (user, slot, key, text, source, time) VALUES "
                values = *place, entry.key, entry.text, entry.source, time.time()
                new = db.execute(f"{query}(?, ?, ?, ?, ?, ?)", values).lastrowid or 0
                _index(db, new, entry)
            replaced = [fact for fact in dict.fromkeys(old) if fact.id != new]
            for fact in replaced:
                query = "UPDATE memories SET replaced_by = ? WHERE id = ? OR replaced_by = ?"
                db.execute(query, (new, fact.id, fact.id))
                _unindex(db, fact.id)
            return _facts(db, "id = ?", new)[0], replaced

        return await self._db.write(work)

    async def rewrite(self, id: int, entry: Entry) -> None:
        def work(db: Connection) -> None:
            query = "UPDATE memories SET text = ?, key = ?, source = ?, time = ? WHERE id = ?"
            values = entry.text, entry.key, entry.source, time.time(), id
            if db.execute(f"{query} AND replaced_by IS NULL", values).rowcount:
                _unindex(db, id)
                _index(db, id, entry)

        await self._erasing(work)

    async def delete(self, user: str, ids: list[int]) -> None:
        def work(db: Connection) -> None:
            for fact in _facts(db, f"id {_AMONG} AND +user = ?", dumps(ids), user):
                db.execute("DELETE FROM memories WHERE id = ? OR replaced_by = ?", [fact.id] * 2)
                _unindex(db, fact.id)

        await self._erasing(work)

    async def _erasing(self, work: Callable[[Connection], None]) -> None:
        def thoroughly(db: Connection) -> None:
            work(db)
            # Until its segments are merged, the index keeps the words that were taken out.
            db.execute("INSERT INTO memory_terms (memory_terms) VALUES ('optimize')")

        await self._db.write(thoroughly, sync=True)
        await self._db.tidy()

    async def get(self, user: str, ids: list[int]) -> list[Fact]:
        query = f"SELECT {_FACT} FROM memories WHERE id {_AMONG} AND +user = ?"
        return [Fact(*row) for row in await self._db.select(query, dumps(ids), user)]

    async def latest(
        self, user: str | None, slot: str | None, *, replaced: bool = False, limit: int = -1
    ) -> list[Fact]:
        given = {k: v for k, v in (("user", user), ("slot", slot)) if v is not None}
        where = [f"{column} = ?" for column in given] + ["replaced_by IS NULL"] * (not replaced)
        query = f"SELECT {_FACT} FROM memories WHERE {' AND '.join(where) or 'true'}"
        rows = await self._db.select(f"{query} ORDER BY id DESC LIMIT ?", *given.values(), limit)
        return [Fact(*row) for row in rows]

    async def matching(
        self, user: str, slot: str, terms: list[str], limit: int
    ) -> tuple[list[int], dict[str, int]]:
        quoted = dict(zip(terms, (f'"{term}"' for term in _scoped(user, slot, terms)), strict=True))

        def work(db: Connection) -> tuple[list[int], dict[str, int]]:
            match = "SELECT rowid FROM memory_terms WHERE memory_terms MATCH ?"

            def ids(joint: str, chosen: Iterable[str], order: str) -> list[int]:
                words = joint.join(quoted[term] for term in chosen)
                rows = (
                    db.execute(f"{match} ORDER BY {order} LIMIT ?", (words, limit)) if words else []
                )
                return [row[0] for row in rows]

            count = f"SELECT count(*) FROM ({match} LIMIT {_RANKED + 1})"
            counts = {term: db.execute(count, [quoted[term]]).fetchone()[0] for term in terms}
            present = sorted(filter(counts.get, terms), key=counts.__getitem__)
            totals = accumulate(counts[term] for term in present)
            rare = [term for term, total in zip(present, totals, strict=True) if total <= _RANKED]
            found = ids(" OR ", rare, "rank, rowid DESC")
            if rare != present:  # too many to rank, so the latest of the likeliest stand in
                found += ids(" AND ", present, "rowid DESC")
                found += ids(" OR ", present[len(rare) :], "rowid DESC")
            return list(dict.fromkeys(found)), counts

        return await self._db.run(work) if self._db.exists() else ([], {})

    async def unembedded(self, user: str, slot: str, embedder: str, after: int) -> list[Fact]:
        query = f"""
            SELECT {_FACT} FROM memories WHERE {_CURRENT} AND id > ? AND NOT EXISTS
              (SELECT 1 FROM memory_vectors WHERE memory = id AND embedder = ?)
            ORDER BY id LIMIT 64"""
        return [Fact(*row) for row in await self._db.select(query, user, slot, after, embedder)]

    async def add_vectors(self, embedder: str, vectors: dict[Fact, bytes]) -> None:
        # The text is checked because a memory can change while its vector is being made.
        query = """
            INSERT OR REPLACE INTO memory_vectors
            SELECT id, ?, ? FROM memories WHERE id = ? AND text = ? AND replaced_by IS NULL"""
        rows = [(embedder, vector, fact.id, fact.text) for fact, vector in vectors.items()]
        await self._db.write(lambda db: db.executemany(query, rows).rowcount)

    async def vectors(
        self, user: str, slot: str, embedder: str, after: int
    ) -> list[tuple[int, bytes]]:
        query = f"""
            SELECT id, vector FROM memories JOIN memory_vectors ON memory = id AND embedder = ?
            WHERE {_CURRENT} AND id > ? ORDER BY id LIMIT 2000"""
        return await self._db.select(query, embedder, user, slot, after)


def _facts(db: Connection, where: str, *values: object) -> list[Fact]:
    return [Fact(*row) for row in db.execute(f"SELECT {_FACT} FROM memories WHERE {where}", values)]


def _scoped(user: str, slot: str, terms: Iterable[str]) -> list[str]:
    """Each user's slot has terms of its own, so a search never reads through anyone else's."""
    scope = hashlib.sha256(dumps([user, slot]).encode()).hexdigest()[:10]
    return [scope + term for term in terms]


def _index(db: Connection, id: int, entry: Entry) -> None:
    terms = " ".join(_scoped(entry.user, entry.slot, entry.terms))
    db.execute("INSERT INTO memory_terms (rowid, terms) VALUES (?, ?)", (id, terms))


def _unindex(db: Connection, id: int) -> None:
    db.execute("DELETE FROM memory_terms WHERE rowid = ?", [id])
    db.execute("DELETE FROM memory_vectors WHERE memory = ?", [id])
