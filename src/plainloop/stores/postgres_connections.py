"""Connections that have our settings, whether they lead to the server or to a pooler.

A pooler such as PgBouncer lends each transaction a different session of the server, which other
programs use too. So nothing may be left in one: no setting, and no prepared statement.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any

import asyncpg

from plainloop.stores.postgres_url import Address

CONNECTIONS = 10

_SETTINGS = {
    "search_path": "plainloop",
    "idle_in_transaction_session_timeout": "10s",  # so a paused process lets go of its locks
    # Not `jit = off`, which asyncpg would carry over from a transaction to its whole session.
    "jit_above_cost": "-1",
}


class Direct:
    """Each connection has a session to itself, and is set up once."""

    def __init__(self, pool: Any) -> None:
        self.pool = pool

    async def fetch(self, query: str, *values: object) -> list[Any]:
        async with self.pool.acquire() as db:
            return list(await db.fetch(query, *values))

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Any]:
        async with self.pool.acquire() as db, db.transaction():
            yield db


class Pooled:
    """Each statement is in a transaction, and each transaction is set up anew."""

    def __init__(self, pool: Any, set_up: str) -> None:
        self.pool = pool
        self._set_up = set_up

    async def fetch(self, query: str, *values: object) -> list[Any]:
        async with self.transaction() as db:
            return list(await db.fetch(query, *values))

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Any]:
        async with self.pool.acquire() as db, db.transaction():
            await db.execute(self._set_up)
            yield db


Connections = Direct | Pooled


class _BehindPooler(Exception):
    pass


async def connect(address: Address) -> Connections:
    try:
        return await _connect(address)
    except (asyncpg.ProtocolViolationError, asyncpg.PostgresSyntaxError):
        if not address.routing:
            raise
    # No provider's proxy took those options, and a pooler or the server has refused them.
    return await _connect(replace(address, routing=""))


async def _connect(address: Address) -> Connections:
    if not address.is_pooled:
        with suppress(_BehindPooler):
            return await _direct(address)
    pool = await _pool(address, statement_cache_size=0)
    return Pooled(pool, _setting(address, until_commit=True))


async def _direct(address: Address) -> Direct:
    async def set_up(db: Any) -> None:
        query = _setting(address, until_commit=False)
        if address.is_pooled is None:
            # A pooler makes up the process id that it gives a client. Then nothing is set.
            query += f" WHERE pg_backend_pid() = {db.get_server_pid()}"
        if await db.execute(query) == "SELECT 0":
            raise _BehindPooler

    return Direct(await _pool(address, init=set_up))


async def _pool(
    address: Address,
    *,
    init: Callable[[Any], Awaitable[None]] | None = None,
    statement_cache_size: int = 100,
) -> Any:
    async def no_reset(_: object) -> None:
        """A connection's settings are meant to last, so no round trip is spent on them."""

    at_startup = {"application_name": address.application_name}  # a pooler refuses most others
    if address.routing:
        at_startup["options"] = address.routing
    pool: Any = await asyncpg.create_pool(
        **address.arguments,
        min_size=0,
        max_size=CONNECTIONS,
        command_timeout=60,
        statement_cache_size=statement_cache_size,
        server_settings=at_startup,
        init=init,
        reset=no_reset,
    )
    try:
        await pool.release(await pool.acquire())  # the first connection shows what is there
    except BaseException:
        pool.terminate()
        raise
    return pool


def _setting(address: Address, *, until_commit: bool) -> str:
    """It has no parameters, so that it needs no prepared statement."""
    calls = [
        f"set_config({_quoted(name)}, {_quoted(value)}, {until_commit})"
        for name, value in (address.settings | _SETTINGS).items()
    ]
    return f"SELECT {', '.join(calls)}"


def _quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace("'", "''")
    return f"E'{escaped}'"
