"""What the service's runs have spent, added up by user and day (UTC) from their journals.

What a journal gains while a job is queued or running is that job's, since nothing else may run in
its session then. The job's `counted` is how far that has been added up.

- A job that becomes active begins at the journal's end, so it leaves out what a fork has copied.
- A job is counted in the commit that ends it, so a session that can be deleted owes nothing.
"""

import json
from collections import defaultdict

from plainloop.core.values import Usage
from plainloop.stores.base import Database, Query

DAY = 86_400

_JOURNAL = """events.session = (SELECT sessions.id FROM sessions
    WHERE sessions."user" = jobs."user" AND name = jobs.session)"""
_HAS_USAGE = "type IN ('reply', 'compaction')"


async def begin_at_end(sql: Query, job: str) -> None:
    last = f"SELECT coalesce(max(seq), 0) FROM events WHERE {_JOURNAL}"
    await sql(f"UPDATE jobs SET counted = ({last}) WHERE id = ?", job)


async def count(db: Database, sql: Query, job: str) -> None:
    """Add up the steps that an active job's journal has gained. In a transaction."""
    query = """SELECT "user", session, counted FROM jobs
        WHERE id = ? AND (status = 'queued' OR status = 'running')"""
    rows = await sql(query + db.locked, job)
    if not rows:
        return
    user, session, counted = rows[0]
    query = f"""
        SELECT seq, time, data FROM events
        WHERE session = (SELECT id FROM sessions WHERE "user" = ? AND name = ?)
          AND seq > ? AND {_HAS_USAGE} ORDER BY seq"""
    steps = await sql(query, user, session, counted)
    if not steps:
        return
    await sql("UPDATE jobs SET counted = ? WHERE id = ?", steps[-1][0], job)
    days: dict[int, list[Usage]] = defaultdict(list)
    for _, time, data in steps:
        if usage := _usage_in(data):
            days[int(time // DAY)].append(usage)
    for day, spent in days.items():
        await add(sql, user, day, spent)


def _usage_in(record: str) -> Usage | None:
    """A summary that was written by rule has none. A damaged record must not stop the queue."""
    try:
        usage = json.loads(record).get("usage")
        return Usage(**usage) if usage else None
    except (ValueError, TypeError, AttributeError):
        return None


async def catch_up(db: Database, user: str | None = None, *, quotas_only: bool = False) -> None:
    """Count the runs that are under way: one user's, or everyone's."""
    first_new = f"SELECT min(seq) FROM events WHERE {_JOURNAL} AND seq > counted AND {_HAS_USAGE}"
    query = f"""SELECT id FROM jobs
        WHERE status = 'running' AND "user" = coalesce(?, "user") AND ({first_new}) IS NOT NULL"""
    if quotas_only:
        limited = "SELECT name FROM users WHERE coalesce(tokens_per_day, cost_per_day) IS NOT NULL"
        query += f' AND "user" IN ({limited})'

    async def count_alone(job: str) -> None:
        await db.transact(lambda sql: count(db, sql, job))

    for (job,) in await db.select(query, user):
        await count_alone(job)


async def add(sql: Query, user: str, day: int, spent: list[Usage]) -> None:
    columns = "input_tokens", "output_tokens", "cost", "unpriced"
    added = ", ".join(f"{name} = usage.{name} + excluded.{name}" for name in columns)
    query = f"""INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?)
        ON CONFLICT ("user", day) DO UPDATE SET {added}"""
    read = sum(usage.input_tokens for usage in spent)
    written = sum(usage.output_tokens for usage in spent)
    costs = [usage.cost for usage in spent if usage.cost is not None]
    await sql(query, user, day, read, written, float(sum(costs)), len(spent) - len(costs))
