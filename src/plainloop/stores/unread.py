"""Messages for a session that is busy. They wait in its inbox, numbered in their order.

The journal says up to which number they have been read, so none is read twice.
"""

import hashlib
import json

from plainloop.core.text import Json, dumps
from plainloop.errors import UsageError
from plainloop.stores import accepted
from plainloop.stores.base import SESSION, Query, no_session
from plainloop.stores.store import Store

MAX_UNREAD = 1000

_LAST = 10**12 - 1
_BETWEEN = "id > ? AND id <= ?"
_NOT_FORGOTTEN = "data != '{}'"


def _id(number: int) -> str:
    return f"steer{number:012}"


def _key_id(key: str) -> str:
    return "key-" + hashlib.sha256(key.encode()).hexdigest()


class KeyTaken(Exception):
    """Another sender may be beginning a run with this very message."""


async def post(
    store: Store,
    user: str,
    session: str,
    message: Json,
    read: int,
    receipt: Json,
    key: str | None,
    holds_session: bool,
) -> Json:
    """Gives the receipt with the message's `number`. A known key only gives its first.

    `read` is the last number that the journal has, which in a copy may be past all of the inbox's.
    """

    async def work(sql: Query) -> Json:
        if not (row_id := await lock(store, sql, user, session)):
            raise no_session(session)
        taken = 'SELECT 1 FROM run_keys WHERE "user" = ? AND key = ?'
        if key is not None and not holds_session and await sql(taken, user, key):
            raise KeyTaken
        return await post_in(sql, user, session, row_id, message, read, receipt, key)

    return await store.db.transact(work, sync=True)


async def lock(store: Store, sql: Query, user: str, session: str) -> int | None:
    """The session's row, if it exists. Senders take turns by it."""
    query = f'SELECT id FROM sessions WHERE "user" = ? AND name = ?{store.db.locked}'
    rows = await sql(query, user, session)
    return int(rows[0][0]) if rows else None


async def post_in(
    sql: Query,
    user: str,
    session: str,
    row_id: int,
    message: Json,
    read: int,
    receipt: Json,
    key: str | None,
) -> Json:
    once = receipt["nonce"] if key is None else key  # the transaction may be run again
    if known := await receipt_for(sql, user, session, once):
        return known
    query = f"SELECT id FROM inbox WHERE session = ? AND {_BETWEEN} ORDER BY id DESC LIMIT 1"
    last = await sql(query, row_id, _id(read), _id(_LAST))
    number = int(last[0][0].removeprefix("steer")) + 1 if last else read + 1
    if number - read > MAX_UNREAD:
        raise UsageError(f"Session {session!r} has {MAX_UNREAD:,} unread messages already.")
    # A job that is still in the queue was accepted first, so its own message goes first.
    behind = await accepted.active_key(sql, user, session)
    given = {**receipt, "number": number}
    add = "INSERT INTO inbox VALUES (?, ?, ?)"
    await sql(add, row_id, _id(number), dumps({**message, "steer": number, "behind": behind}))
    await sql(add, row_id, _key_id(once), dumps(given))
    return given


async def receipt_for(sql: Query, user: str, session: str, key: str) -> Json | None:
    query = f"SELECT data FROM inbox WHERE session = {SESSION} AND id = ?"
    rows = await sql(query, user, session, _key_id(key))
    return dict(json.loads(rows[0][0])) if rows else None


async def after(store: Store, session: int, read: int) -> list[Json]:
    """A holder that has lost the session may ask for some that the next has read and forgotten."""
    query = f"SELECT data FROM inbox WHERE session = ? AND {_BETWEEN} AND {_NOT_FORGOTTEN}"
    rows = await store.db.select(f"{query} ORDER BY id", session, _id(read), _id(_LAST))
    return [json.loads(data) for (data,) in rows]


async def of_session(store: Store, user: str, session: str) -> list[Json]:
    """For a reader who holds no lease. The journal may already have the first of them."""
    query = f"SELECT data FROM inbox WHERE session = {SESSION} AND {_BETWEEN} AND {_NOT_FORGOTTEN}"
    rows = await store.db.select(f"{query} ORDER BY id", user, session, _id(0), _id(_LAST))
    return [json.loads(data) for (data,) in rows]


async def forget(store: Store, session: int, first: int, last: int) -> None:
    """The journal has these now. Their rows stay, so that no number is given out again."""
    query = f"UPDATE inbox SET data = '{{}}' WHERE session = ? AND {_BETWEEN}"
    await store.db.change(query, session, _id(first - 1), _id(last))
