"""The store in PostgreSQL."""

import struct

from plainloop.core.records import Record
from plainloop.stores.base import Lease, Query
from plainloop.stores.contents import Row
from plainloop.stores.grouping import Group
from plainloop.stores.memories import CURRENT, RANKED, FactStore
from plainloop.stores.postgres_pool import Postgres
from plainloop.stores.store import Store, lost


class PostgresStore(Store):
    def __init__(self, url: str) -> None:
        self.location, self.db = url, Postgres(url)
        self.memories = _Memories(self.db)
        self._group: Group[tuple[Lease, list[Row]]] | None = None

    def share_commits(self) -> None:
        if not (self._group and self._group.is_here):
            self._group = Group(self._append_all)

    async def append(self, lease: Lease, records: list[Record], *, sync: bool) -> None:
        rows = await self._rows_of(lease, records)
        if self._group and self._group.is_here:
            held = await self._group.join((lease, rows))
        else:
            (held,) = await self._append_all([(lease, rows)])
        if not held:
            raise lost()

    async def _append_all(self, appends: list[tuple[Lease, list[Row]]]) -> list[bool]:
        # One statement, so a paused process holds no lock. While it shares a session's row, no
        # new holder can begin. A conflict is an earlier try of the same commit.
        query = """
            WITH new AS (SELECT * FROM unnest(?::bigint[], ?::bigint[], ?::bigint[], ?::text[],
                           ?::float8[], ?::text[]) AS new (id, lease, seq, type, time, data)),
            held AS (SELECT id, lease FROM sessions
                     WHERE id = ANY (ARRAY(SELECT id FROM new)) FOR SHARE),
            added AS (INSERT INTO events SELECT id, seq, type, time, data
                      FROM new JOIN held USING (id, lease) ON CONFLICT DO NOTHING)
            SELECT id, lease FROM held"""
        rows = [(at.session, at.number, *row) for at, some in appends for row in some]
        held = dict(await self.db.change(query, *zip(*rows, strict=True)))
        return [held.get(lease.session) == lease.number for lease, _ in appends]


class _Memories(FactStore):
    """Terms are in a full-text index. Vectors are plain arrays, so pgvector can come later."""

    _db: Postgres

    async def _index(self, sql: Query, id: int, terms: list[str]) -> None:
        await sql("INSERT INTO memory_terms VALUES (?, array_to_tsvector(?::text[]))", id, terms)

    async def _counts(self, terms: list[str]) -> list[int]:
        query = f"""
            SELECT (SELECT count(*) FROM (SELECT FROM memory_terms WHERE terms @@ term::tsquery
                                          LIMIT {RANKED + 1}) AS found)
            FROM unnest(?::text[]) WITH ORDINALITY AS asked (term, place) ORDER BY place"""
        return [row[0] for row in await self._db.select(query, _quoted(terms))]

    async def _best(self, counts: dict[str, int], limit: int) -> list[int]:
        query = """
            SELECT rowid FROM unnest(?::text[], ?::int[]) AS asked (term, count)
            JOIN memory_terms ON terms @@ term::tsquery
            GROUP BY rowid ORDER BY sum(1 / ln(2.0 + count)) DESC, rowid DESC LIMIT ?"""
        rows = await self._db.select(query, _quoted([*counts]), [*counts.values()], limit)
        return [row[0] for row in rows]

    async def _newest(self, terms: list[str], limit: int, *, every: bool) -> list[int]:
        query = "SELECT rowid FROM memory_terms WHERE terms @@ ?::text::tsquery ORDER BY rowid DESC"
        words = (" & " if every else " | ").join(_quoted(terms))
        return [row[0] for row in await self._db.select(f"{query} LIMIT ?", words, limit)]

    def _vector(self, floats: bytes) -> object:
        return struct.unpack(f"<{len(floats) // 4}f", floats)

    async def nearest(
        self, user: str, slot: str, embedder: str, vector: bytes, limit: int
    ) -> list[tuple[float, int]]:
        score = "(SELECT sum(a::float8 * b) FROM unnest(vector, ?::real[]) AS pair (a, b))"
        installed = "SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = ?"
        for (at,) in await self._db.select(installed, "vector"):
            score = f"{at}.inner_product(vector::{at}.vector, ?::real[]::{at}.vector)"
        query = f"""
            SELECT {score}, id FROM memories JOIN memory_vectors ON memory = id AND embedder = ?
            WHERE {CURRENT} ORDER BY 1 DESC, id DESC LIMIT ?"""
        rows = await self._db.select(query, self._vector(vector), embedder, user, slot, limit)
        return [(score, id) for score, id in rows]


def _quoted(terms: list[str]) -> list[str]:
    """A term is made of letters and digits alone."""
    return [f"'{term}'" for term in terms]
