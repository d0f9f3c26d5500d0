"""Small things that many tests use."""

import base64
import json
import sqlite3
import subprocess
from contextlib import closing
from functools import reduce
from operator import getitem

from jsonschema import Draft202012Validator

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
        db = await asyncpg.connect(url, server_settings={"search_path": "plainloop,public"})
        try:
            return [tuple(row) for row in await db.fetch(statement)]
        finally:
            await db.close()

    return block_on(run())


def sql(store, statement):
    """One statement on either kind of store, behind plainloop's back."""
    if "://" in str(store):
        return postgres_rows(store, statement)
    with closing(sqlite3.connect(store, timeout=30)) as db, db:
        return db.execute(statement).fetchall()


def records(store):
    """The journal as (type, data), read with nothing but SQL."""
    rows = sql(store, "SELECT type, data FROM events ORDER BY session, seq")
    found = [(kind, json.loads(data)) for kind, data in rows]
    if any("$contents" in data or "$files" in data for _, data in found):
        contents = dict(sql(store, "SELECT hash, data FROM contents"))
        for _, data in found:
            for name, digest in data.pop("$contents", {}).items():
                data[name] = json.loads(contents[digest])
            for digest, *path, name in data.pop("$files", ()):
                reduce(getitem, path, data)[name] = json.loads(contents[digest])
    return found


async def collect(stream):
    return [event async for event in stream]


def step(thought, **given):
    action = given if "tool" in given else {"tool": "final_answer", "arguments": given}
    return json.dumps({"thought": thought, "action": action}, ensure_ascii=False)


def allowed(request):
    """A test of whether the request's grammar lets the model write a given step."""
    return Draft202012Validator(request.body["response_format"]["json_schema"]["schema"]).is_valid


def on_disk(store):
    """The bytes of a store's files. Reading them in this process would drop its locks."""
    files = store.parent.glob(f"{store.name}*")
    return subprocess.check_output(["cat", *files], stdin=subprocess.DEVNULL)
