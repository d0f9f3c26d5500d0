"""Connections to PostgreSQL, with work tried again while the server is away."""

import asyncio
import itertools
import random
import re
import time
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import Any, TypeVar

import asyncpg

from plainloop.connections import for_this_loop
from plainloop.errors import PlainloopError, StoreError
from plainloop.stores.base import Query, without_password
from plainloop.stores.migrations import FORMAT_VERSION, POSTGRES, too_new
from plainloop.stores.postgres_connections import Connections, connect
from plainloop.stores.postgres_url import address_of

T = TypeVar("T")

AWAY_SECONDS = 30.0

# SQLSTATE classes: a lost connection, a deadlock, too many clients, a shutdown, the above timeout.
_TEMPORARY = "08", "40", "53300", "57P", "25P03"
_FAILURES = OSError, ValueError, asyncpg.PostgresError, asyncpg.InterfaceError


class Postgres:
    locked, skip_locked = " FOR UPDATE", " FOR UPDATE SKIP LOCKED"
    shared = " FOR KEY SHARE"

    def __init__(self, url: str) -> None:
        self._url, self._reached = url, False

    async def change(self, query: str, *values: object) -> list[Any]:
        return await self._run(lambda connections: connections.fetch(_numbered(query), *values))

    select = change

    async def transact(
        self, work: Callable[[Query], Awaitable[T]], *, sync: bool = False, lock: str | None = None
    ) -> T:
        async def in_transaction(connections: Connections) -> T:
            async with connections.transaction() as db:
                if lock is not None:
                    await db.execute("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", lock)
                return await work(lambda query, *values: db.fetch(_numbered(query), *values))

        return await self._run(in_transaction)

    async def tidy(self) -> None:
        """That is for the server's own vacuum."""

    async def _run(self, work: Callable[[Connections], Awaitable[T]]) -> T:
        deadline = time.monotonic() + AWAY_SECONDS
        while True:
            try:
                connections = await for_this_loop(self._url, lambda: _Opening(self._url))
                self._reached = True
                return await work(connections)
            except PlainloopError:
                raise
            except (*_FAILURES, asyncpg.InternalClientError) as error:
                # A server that was never reached is more likely a wrong address than a restart.
                if not (self._reached and _is_temporary(error)) or time.monotonic() > deadline:
                    where = without_password(self._url)
                    raise StoreError(
                        f"Cannot use the store {where}: {self._cause(error)}."
                    ) from None
            await asyncio.sleep(random.uniform(0.05, 0.3))

    def _cause(self, error: Exception) -> str:
        is_about_the_url = isinstance(error, ValueError) and not isinstance(error, OSError)
        if self._reached or not is_about_the_url:
            return str(error) or "no answer"
        if "root certificate" in str(error):
            return "its sslmode needs sslrootcert=FILE, or sslrootcert=system"
        return "it is not a valid URL"  # and no more, since the error can quote its password


class _Opening:
    """Not a generator: a loop that ends would close that at the same time as its owner."""

    def __init__(self, url: str) -> None:
        self._url = url

    async def __aenter__(self) -> Connections:
        self._connections = await connect(address_of(self._url))
        try:
            async with self._connections.transaction() as db:
                await self._migrate(db)
        except BaseException:
            self._connections.pool.terminate()
            raise
        return self._connections

    async def __aexit__(self, *_: object) -> None:
        self._connections.pool.terminate()
        await asyncio.sleep(0)  # in which its sockets close

    async def _migrate(self, db: Any) -> None:
        await db.execute("SELECT pg_advisory_xact_lock(hashtextextended('plainloop', 0))")
        exists = await db.fetchval("SELECT to_regclass('plainloop.format') IS NOT NULL")
        version = await db.fetchval("SELECT version FROM format") if exists else 0
        if version > FORMAT_VERSION:
            raise too_new(without_password(self._url), version)
        if version < FORMAT_VERSION:
            if not await db.fetchval("SELECT to_regnamespace('plainloop') IS NOT NULL"):
                await db.execute("CREATE SCHEMA plainloop")  # which takes more rights than the rest
            for number, statements in POSTGRES.items():
                if number > version:
                    await db.execute(";".join(statements))
            await db.execute("UPDATE format SET version = $1", FORMAT_VERSION)


def _is_temporary(error: Exception) -> bool:
    if isinstance(error, asyncpg.PostgresError):
        return str(error.sqlstate).startswith(_TEMPORARY)
    return not isinstance(error, ValueError)


@lru_cache(maxsize=256)
def _numbered(query: str) -> str:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", query)
