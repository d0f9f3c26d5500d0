"""The route for who has spent what, and what is left of their quotas."""

import time
from typing import Annotated

from fastapi import Query

from plainloop.core.text import Json
from plainloop.server.gate import Admitted, api
from plainloop.server.runs import whose
from plainloop.server.shapes import Count, Whose
from plainloop.stores import spending

router = api("Conversations")


@router.get("/spending")
async def list_spending(
    request: Admitted,
    user: Whose = None,
    days: Annotated[int, Query(ge=1, le=366)] = 30,
    limit: Count = 100,
) -> Json:
    """By user, the most tokens first. What is left is of today (UTC), and null with no quota."""
    db = request.service.store.db
    wanted = whose(request.caller, user)
    today = int(time.time() // spending.DAY)
    await spending.catch_up(db, wanted)
    query = """
        SELECT "user", sum(input_tokens), sum(output_tokens), sum(cost),
          sum(CASE day WHEN ? THEN input_tokens + output_tokens ELSE 0 END),
          sum(CASE day WHEN ? THEN cost ELSE 0 END), max(tokens_per_day), max(cost_per_day)
        FROM usage LEFT JOIN users ON name = "user"
        WHERE "user" = coalesce(?, "user") AND day > ? GROUP BY "user"
        ORDER BY sum(input_tokens + output_tokens) DESC, "user" LIMIT ?"""
    rows = await db.select(query, today, today, wanted, today - days, limit)
    return {"data": [_spender(*row) for row in rows]}


def _spender(
    user: str,
    read: int,
    written: int,
    cost: float,
    tokens_today: int,
    cost_today: float,
    tokens_per_day: int | None,
    cost_per_day: float | None,
) -> Json:
    return {
        "user": user,
        "input_tokens": int(read),
        "output_tokens": int(written),
        "cost": cost,
        "tokens_left": tokens_per_day and max(0, tokens_per_day - int(tokens_today)),
        "cost_left": cost_per_day and max(0, cost_per_day - cost_today),
    }
