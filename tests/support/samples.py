"""Small things that many tests use."""

import base64
import json
import sqlite3
from contextlib import closing

from plainloop import tool

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)


@tool(read_only=True)
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def statuses(result):
    return [call.status for call in result.calls]


def records(store):
    """The journal as (type, data), read with nothing but SQL."""
    with closing(sqlite3.connect(store)) as db:
        rows = db.execute("SELECT type, data FROM events ORDER BY session, seq").fetchall()
    return [(kind, json.loads(data)) for kind, data in rows]


async def collect(stream):
    return [event async for event in stream]


def step(thought, **action):
    return json.dumps({"thought": thought, "action": action}, ensure_ascii=False)
