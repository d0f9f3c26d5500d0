"""What outlasts a session that its own user deletes: who allowed which call, when and why.

Otherwise a customer could erase the record of a manager's decision. Every other delete takes these.
"""

import json

from plainloop.core.records import Record
from plainloop.core.text import Json, dumps
from plainloop.stores.base import Query
from plainloop.stores.store import Store

_OF_SESSION = '"user" = ? AND session = ?'


async def made_in(store: Store, user: str, session: str) -> list[Json]:
    """The approvals and denials of operators, who are anyone but the session's own user."""
    records = _after_any_fork(await store.read(user, session))
    asked = {record.data["id"]: record.data for record in records if record.type == "approval"}
    decided = {record.data["id"]: record.data for record in records if record.type == "decision"}
    # One that was posted stands, although the run was cancelled before it could record it.
    decided |= await store.inbox(user, session, [id for id in asked if id not in decided])
    return [
        _kept(asked[id], decision)
        for id, decision in decided.items()
        if id in asked and _is_an_operators(asked[id], decision, user)
    ]


def _after_any_fork(records: list[Record]) -> list[Record]:
    """What was copied belongs to the original."""
    copied = max((record.seq for record in records if record.type == "fork"), default=0)
    return [record for record in records if record.seq > copied]


def _is_an_operators(approval: Json, decision: Json, user: str) -> bool:
    if decision.get("expired"):
        return False
    return bool(decision["by"] != user or approval.get("decider") == "operator")


def _kept(approval: Json, decision: Json) -> Json:
    about = {name: decision[name] for name in ("id", "decision", "reason", "by", "at")}
    arguments = decision.get("arguments", approval["arguments"])
    return {**about, "name": approval["name"], "arguments": arguments}


async def add(sql: Query, user: str, session: str, decisions: list[Json]) -> None:
    query = "INSERT INTO kept_decisions VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
    for decision in decisions:
        await sql(query, user, session, decision["id"], decision["at"], dumps(decision))


async def has_any(sql: Query, user: str, session: str) -> bool:
    query = f"SELECT 1 FROM kept_decisions WHERE {_OF_SESSION} LIMIT 1"
    return bool(await sql(query, user, session))


async def erase(sql: Query, user: str, session: str) -> None:
    await sql(f"DELETE FROM kept_decisions WHERE {_OF_SESSION}", user, session)


async def latest(sql: Query, user: str | None, limit: int, offset: int) -> list[Json]:
    where, values = ("", []) if user is None else ('WHERE "user" = ?', [user])
    query = f"""SELECT "user", session, data FROM kept_decisions {where}
        ORDER BY time DESC, id LIMIT ? OFFSET ?"""
    rows = await sql(query, *values, limit, offset)
    return [{**json.loads(data), "user": owner, "session": name} for owner, name, data in rows]
