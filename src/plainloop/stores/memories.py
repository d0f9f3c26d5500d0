"""Memories, in the SQL that the stores share. Each has its own index of the current ones."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from itertools import accumulate

from plainloop.core.text import dumps
from plainloop.core.values import Fact
from plainloop.stores.base import Database, Entry, Query, among

RANKED = 4000  # index rows that one search may rank, which is what keeps it fast
CURRENT = '"user" = ? AND slot = ? AND replaced_by IS NULL'
_FACT = """id, text, slot, CASE WHEN slot = '' THEN '' ELSE key END, source, time, replaced_by,
    nullif("user", '')"""


class FactStore(ABC):
    def __init__(self, db: Database) -> None:
        self._db = db

    async def add(self, entry: Entry, replaces: list[int]) -> tuple[Fact, list[Fact]]:
        """The memory, which is the old one if the text is the same, and those it superseded."""

        async def work(sql: Query) -> tuple[Fact, list[Fact]]:
            place = entry.user, entry.slot
            old = await _facts(sql, f"{CURRENT} AND key = ?", *place, entry.key)
            named = await _owned(sql, entry.user, replaces)
            old += [fact for fact in named if fact.slot == entry.slot and not fact.replaced_by]
            new = next((fact.id for fact in old if fact.text == entry.text), None)
            if new is None:
                query = """INSERT INTO memories ("user", slot, key, text, source, time)
                    VALUES (?, ?, ?, ?, ?, epoch()) RETURNING id"""
                ((new,),) = await sql(query, *place, entry.key, entry.text, entry.source)
                await self._index(sql, new, _scoped(entry.user, entry.slot, entry.terms))
            replaced = [fact for fact in dict.fromkeys(old) if fact.id != new]
            for fact in replaced:
                query = "UPDATE memories SET replaced_by = ? WHERE id = ? OR replaced_by = ?"
                await sql(query, new, fact.id, fact.id)
                await _unindex(sql, fact.id)
            return (await _facts(sql, "id = ?", new))[0], replaced

        return await self._db.transact(work, lock=f"memories {entry.user}")

    async def rewrite(self, id: int, entry: Entry) -> None:
        async def work(sql: Query) -> None:
            query = """UPDATE memories SET text = ?, key = ?, source = ?, time = epoch()
                WHERE id = ? AND replaced_by IS NULL RETURNING id"""
            if await sql(query, entry.text, entry.key, entry.source, id):
                await _unindex(sql, id)
                await self._index(sql, id, _scoped(entry.user, entry.slot, entry.terms))

        await self._erasing(entry.user, work)

    async def delete(self, user: str, ids: list[int]) -> None:
        """Erase these, and those that they superseded."""

        async def work(sql: Query) -> None:
            for fact in await _owned(sql, user, ids):
                await sql("DELETE FROM memories WHERE id = ? OR replaced_by = ?", fact.id, fact.id)
                await _unindex(sql, fact.id)

        await self._erasing(user, work)

    async def _erasing(self, user: str, work: Callable[[Query], Awaitable[None]]) -> None:
        await self._db.transact(work, sync=True, lock=f"memories {user}")

    async def get(self, user: str, ids: list[int]) -> list[Fact]:
        return await _owned(self._db.select, user, ids)

    async def latest(
        self, user: str | None, slot: str | None, *, replaced: bool = False, limit: int = 2**62
    ) -> list[Fact]:
        given = {k: v for k, v in (('"user"', user), ("slot", slot)) if v is not None}
        terms = [f"{column} = ?" for column in given] + ["replaced_by IS NULL"] * (not replaced)
        where = f"{' AND '.join(terms) or 'true'} ORDER BY id DESC LIMIT ?"
        return await _facts(self._db.select, where, *given.values(), limit)

    async def matching(
        self, user: str, slot: str, terms: list[str], limit: int
    ) -> tuple[list[int], dict[str, int]]:
        """The likeliest current memories with any of the terms, and about how many have each."""
        scoped = _scoped(user, slot, terms)
        counts = dict(zip(scoped, await self._counts(scoped), strict=True))
        present = sorted(filter(counts.get, scoped), key=counts.__getitem__)
        totals = accumulate(counts[term] for term in present)
        rare = {t: counts[t] for t, total in zip(present, totals, strict=True) if total <= RANKED}
        found = await self._best(rare, limit) if rare else []
        if common := present[len(rare) :]:  # too many to rank, so the latest stand in
            found += await self._newest(present, limit, every=True)
            found += await self._newest(common, limit, every=False)
        return list(dict.fromkeys(found)), dict(zip(terms, counts.values(), strict=True))

    async def unembedded(self, user: str, slot: str, embedder: str, after: int) -> list[Fact]:
        """The next batch, by id, of current memories that have no vector from this embedder."""
        where = f"""{CURRENT} AND id > ? AND NOT EXISTS
            (SELECT 1 FROM memory_vectors WHERE memory = id AND embedder = ?)
            ORDER BY id LIMIT 64"""
        return await _facts(self._db.select, where, user, slot, after, embedder)

    async def add_vectors(self, embedder: str, vectors: dict[Fact, bytes]) -> None:
        async def work(sql: Query) -> None:
            # The text is checked because a memory can change while its vector is being made.
            query = """INSERT INTO memory_vectors SELECT id, ?, ? FROM memories
                WHERE id = ? AND text = ? AND replaced_by IS NULL ON CONFLICT DO NOTHING"""
            for fact, vector in vectors.items():
                await sql(query, embedder, self._vector(vector), fact.id, fact.text)

        await self._db.transact(work, lock=f"memories {next(iter(vectors)).user or ''}")

    @abstractmethod
    async def nearest(
        self, user: str, slot: str, embedder: str, vector: bytes, limit: int
    ) -> list[tuple[float, int]]:
        """The largest dot products, each with its memory's id."""

    def _vector(self, floats: bytes) -> object:
        return floats

    @abstractmethod
    async def _index(self, sql: Query, id: int, terms: list[str]) -> None: ...

    @abstractmethod
    async def _counts(self, terms: list[str]) -> list[int]:
        """How many memories have each. Counting stops just past RANKED."""

    @abstractmethod
    async def _best(self, counts: dict[str, int], limit: int) -> list[int]: ...

    @abstractmethod
    async def _newest(self, terms: list[str], limit: int, *, every: bool) -> list[int]: ...


async def _facts(sql: Query, where: str, *values: object) -> list[Fact]:
    return [Fact(*row) for row in await sql(f"SELECT {_FACT} FROM memories WHERE {where}", *values)]


async def _owned(sql: Query, user: str, ids: list[int]) -> list[Fact]:
    found, ids = [], [id for id in ids if 0 < id < 2**63]
    for start in range(0, len(ids), 1000):
        some = ids[start : start + 1000]
        found += await _facts(sql, f"id {among(some)}", *some)
    return [fact for fact in found if (fact.user or "") == user]


def _scoped(user: str, slot: str, terms: Iterable[str]) -> list[str]:
    """Each user's slot has terms of its own, so a search never reads through anyone else's."""
    scope = hashlib.sha256(dumps([user, slot]).encode()).hexdigest()[:10]
    return [scope + term for term in terms]


async def _unindex(sql: Query, id: int) -> None:
    await sql("DELETE FROM memory_terms WHERE rowid = ?", id)
    await sql("DELETE FROM memory_vectors WHERE memory = ?", id)
