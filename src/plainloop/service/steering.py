"""A message that joins a run of the service: `POST /v1/runs` with `steer`.

It is posted in the transaction that finds the run active or waiting, and the job is marked to be
taken up once more. So a message that comes just as the run answers makes that same run go on.
"""

import json
from dataclasses import dataclass

from plainloop.core.text import Json, clean
from plainloop.errors import UsageError
from plainloop.runtime.screening import refusal_in
from plainloop.service.errors import Conflict
from plainloop.service.jobs import Job, Jobs, RequestKey, check_same_body
from plainloop.stores import unread
from plainloop.stores.base import SESSION, Query
from plainloop.stores.store import Store


@dataclass
class Steering:
    store: Store
    jobs: Jobs
    user: str
    session: str
    request: RequestKey

    async def known(self, sql: Query) -> Job | None:
        """The run that this request has already joined."""
        key, body = self.request
        receipt = key and await unread.receipt_for(sql, self.user, self.session, key)
        if not receipt:
            return None
        check_same_body(receipt.get("body"), body)
        return await self.jobs.with_key(sql, self.user, self.session, receipt["run"])

    async def join(self, sql: Query, unused: Job, message: Json, read: int) -> Job | None:
        """None if there is no run to join. `unused` is the job that the message would then get."""
        if not (row_id := await unread.lock(self.store, sql, self.user, self.session)):
            return None
        if known := await self.known(sql):
            return known
        job = await self.jobs.active(sql, self.user, self.session) or await self._waiting(sql)
        if not job:
            return None
        if job.agent != unused.agent:
            raise Conflict(f"The session's run is with {job.agent}, and not with {unused.agent}.")
        if "flow" in message:
            raise Conflict("A flow cannot be steered. Send the message when its run has ended.")
        if refusal := refusal_in(message):
            raise UsageError(f"The message was refused: {refusal.detail}")

        key, body = self.request
        receipt = {"after": 0, "nonce": unused.id, "run": job.key, "body": body}
        where = self.user, self.session, row_id
        await unread.post_in(sql, *where, clean(message), read, receipt, key)
        await sql("UPDATE jobs SET again = 1 WHERE id = ? AND status = 'running'", job.id)
        return job

    async def _waiting(self, sql: Query) -> Job | None:
        """By the journal, since a job's status can be out of date."""
        kind, end = await self._last(sql, "'start', 'end'")
        if kind != "end" or end["status"] != "waiting":
            return None
        _, start = await self._last(sql, "'start'")
        job = await self.jobs.with_key(sql, self.user, self.session, start["key"])
        if not job:
            raise Conflict("The session waits in a run that the service did not begin.")
        return job

    async def _last(self, sql: Query, kinds: str) -> tuple[str | None, Json]:
        query = f"""SELECT type, data FROM events WHERE session = {SESSION} AND type IN ({kinds})
            ORDER BY seq DESC LIMIT 1"""
        rows = await sql(query, self.user, self.session)
        return (rows[0][0], json.loads(rows[0][1])) if rows else (None, {})
