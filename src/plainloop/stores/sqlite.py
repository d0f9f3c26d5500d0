"""The store in SQLite: in a file, or in memory when there is no path."""

import asyncio
import heapq
from collections.abc import Awaitable, Callable
from sqlite3 import Connection

from plainloop.core.records import Record
from plainloop.stores.base import Lease, Query
from plainloop.stores.memories import CURRENT, RANKED, FactStore
from plainloop.stores.sqlite_file import SQLiteFile
from plainloop.stores.store import HELD, Store, lost

# Each commit rewrites whole pages of the log, so after this many it is worth emptying.
_TIDY_AFTER = 250
# A conflict is an earlier try, whose caller was cancelled before it learned of it.
_APPEND = (
    f"INSERT INTO events SELECT id, ?, ?, ?, ? FROM sessions WHERE {HELD} ON CONFLICT DO NOTHING"
)
_MATCH = "SELECT rowid FROM memory_terms WHERE memory_terms MATCH ?"


class SQLiteStore(Store):
    db: SQLiteFile

    def __init__(self, path: str | None) -> None:
        self.location, self.db = path, SQLiteFile(path)
        self.memories = _Memories(self.db)
        self._commits = 0

    def share_commits(self) -> None:
        self.db.share_commits()

    async def append(self, lease: Lease, records: list[Record], *, sync: bool) -> None:
        def work(db: Connection) -> None:
            added = db.executemany(_APPEND, rows).rowcount
            if not (added or db.execute(f"SELECT 1 FROM sessions WHERE {HELD}", held).fetchone()):
                raise lost()

        held = lease.session, lease.number
        rows = [row + held for row in await self._rows_of(lease, records)]
        await self.db.write(work, sync=sync)
        self._commits += 1

    async def release(self, lease: Lease) -> None:
        await super().release(lease)
        if self._commits > _TIDY_AFTER and not self.db.is_shared:
            self._commits = 0
            await self.db.empty_log()


class _Memories(FactStore):
    """Terms are in an FTS5 index, and vectors are scanned with numpy."""

    async def _index(self, sql: Query, id: int, terms: list[str]) -> None:
        await sql("INSERT INTO memory_terms (rowid, terms) VALUES (?, ?)", id, " ".join(terms))

    async def _erasing(self, user: str, work: Callable[[Query], Awaitable[None]]) -> None:
        async def thoroughly(sql: Query) -> None:
            await work(sql)
            # Until its segments are merged, the index keeps the words that were taken out.
            await sql("INSERT INTO memory_terms (memory_terms) VALUES ('optimize')")

        await super()._erasing(user, thoroughly)
        await self._db.tidy()

    async def _counts(self, terms: list[str]) -> list[int]:
        query = f"SELECT count(*) FROM ({_MATCH} LIMIT {RANKED + 1})"
        counted = [await self._db.select(query, f'"{term}"') for term in terms]
        return [rows[0][0] if rows else 0 for rows in counted]

    async def _best(self, counts: dict[str, int], limit: int) -> list[int]:
        return await self._ids(list(counts), " OR ", "rank, rowid DESC", limit)

    async def _newest(self, terms: list[str], limit: int, *, every: bool) -> list[int]:
        return await self._ids(terms, " AND " if every else " OR ", "rowid DESC", limit)

    async def _ids(self, terms: list[str], joint: str, order: str, limit: int) -> list[int]:
        words = joint.join(f'"{term}"' for term in terms)
        rows = await self._db.select(f"{_MATCH} ORDER BY {order} LIMIT ?", words, limit)
        return [row[0] for row in rows]

    async def nearest(
        self, user: str, slot: str, embedder: str, vector: bytes, limit: int
    ) -> list[tuple[float, int]]:
        import numpy as np

        query = f"""
            SELECT id, vector FROM memories JOIN memory_vectors ON memory = id AND embedder = ?
            WHERE {CURRENT} AND id > ? ORDER BY id LIMIT 2000"""
        wanted, best, after = np.frombuffer(vector, "<f4"), list[tuple[float, int]](), 0
        while rows := await self._db.select(query, embedder, user, slot, after):
            ids, blobs = zip(*rows, strict=True)
            scores = np.frombuffer(b"".join(blobs), "<f4").reshape(len(ids), -1) @ wanted
            best, after = heapq.nlargest(limit, [*best, *zip(scores, ids, strict=True)]), ids[-1]
            await asyncio.sleep(0)  # a long scan must not hold up other runs
        return best
