"""Small things that many tests use."""

import base64
import json
import sqlite3
import subprocess
from contextlib import closing

from plainloop import tool
from plainloop.runtime.blocking import block_on

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)


@tool(read_only=True)
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def statuses(result):
    return [call.status for call in result.calls]


def postgres_rows(url, statement):
    import asyncpg

    async def run():
        db = await asyncpg.connect(url)
        try:
            return [tuple(row) for row in await db.fetch(statement)]
        finally:
            await db.close()

    return block_on(run())


def records(store):
    """The journal as (type, data), read with nothing but SQL."""
    query = "SELECT type, data FROM {}events ORDER BY session, seq"
    if "://" in str(store):
        rows = postgres_rows(store, query.format("plainloop."))
    else:
        with closing(sqlite3.connect(store)) as db:
            rows = db.execute(query.format("")).fetchall()
    return [(kind, json.loads(data)) for kind, data in rows]


async def collect(stream):
    return [event async for event in stream]


def step(thought, **given):
    action = given if "tool" in given else {"tool": "final_answer", "arguments": given}
    return json.dumps({"thought": thought, "action": action}, ensure_ascii=False)


def on_disk(store):
    """The bytes of a store's files. Reading them in this process would drop its locks."""
    files = store.parent.glob(f"{store.name}*")
    return subprocess.check_output(["cat", *files], stdin=subprocess.DEVNULL)
