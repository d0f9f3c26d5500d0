"""One stream that keeps a page current, whichever process changes the store.

It counts as one request. Polling as often would use up a user's rate limit.
"""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Annotated

from fastapi import Query, Response
from pydantic_core import to_json

from plainloop.core.text import Json
from plainloop.errors import PlainloopError
from plainloop.server.desk.reading import TURNS, conversation_of, dressed
from plainloop.server.gate import Admitted, api
from plainloop.server.shapes import Whose
from plainloop.server.streaming import STREAMED, EventStream
from plainloop.service.conversations import Conversation, described
from plainloop.stores import catalogue
from plainloop.stores.catalogue import Wanted

PAUSE = 0.25  # seconds between looks at the conversation
_LONGEST_PAUSE = 1.5
_DESK_EVERY = 4  # of those looks
_RECENT = 30

router = api("Conversations")


@router.get("/watch", response_class=Response, responses=STREAMED)
async def watch(
    request: Admitted,
    session: str | None = None,
    user: Whose = None,
    since: Annotated[int, Query(ge=0, le=10**15, description="The last known turn's `seq`")] = 0,
    # It is short, so that a revoked key soon sees no more. Tools that try each route must not wait.
    seconds: Annotated[int, Query(ge=0, le=30, include_in_schema=False)] = 0,
) -> Response:
    """The events `conversation`, `recent` and `waiting`: now, and for `seconds` as they change."""
    conversation = conversation_of(request, session, user) if session is not None else None
    watcher = _Watcher(request, conversation, since)
    first = await watcher.conversation_news() + await watcher.desk_news()  # errors get a status

    async def chunks() -> AsyncGenerator[bytes]:
        yield first
        deadline = time.monotonic() + seconds
        looks, took = 0, 0.0
        with suppress(PlainloopError):  # the client asks again, and is then told
            while time.monotonic() < deadline and not request.service.feeds.closed:
                # A very long turn is sent less often, so that it leaves the process time for runs.
                await asyncio.sleep(min(PAUSE + 3 * took, _LONGEST_PAUSE))
                looks, began = looks + 1, time.monotonic()
                news = await watcher.conversation_news()
                took = time.monotonic() - began
                if news:
                    yield news
                if news or looks % _DESK_EVERY == 0:
                    yield await watcher.desk_news()  # an empty one keeps the connection alive

    return EventStream(chunks())


class _Watcher:
    def __init__(self, request: Admitted, conversation: Conversation | None, since: int) -> None:
        self._request = request
        self._db = request.service.store.db
        self._conversation = conversation
        self._since = since
        self._seen: dict[str, object] = {}

    async def conversation_news(self) -> bytes:
        if not self._conversation:
            return b""
        if not self._is_new("conversation", await self._conversation.version()):
            return b""
        page = await self._conversation.page(TURNS, since=self._since)
        if page["turns"]:
            self._since = page["turns"][-1]["seq"]  # only the last turn can still change
        return _event("conversation", await dressed(self._request, page))

    async def desk_news(self) -> bytes:
        return await self._recent_news() + await self._waiting_news()

    async def _recent_news(self) -> bytes:
        """The caller's own sessions. It is their runs in the service that prompt a new list."""
        user = self._request.caller.user
        # The || keeps the database to the index by time. That by user grows with their history.
        query = """SELECT id, status, updated FROM jobs
            WHERE updated > (SELECT epoch() - 2) AND "user" || '' = ? ORDER BY id"""
        changed = [tuple(row) for row in await self._db.select(query, user)]
        if not self._is_new("jobs", changed):
            return b""
        recent = [described(one) for one in await catalogue.find(self._db, Wanted(user), _RECENT)]
        return _event("recent", recent) if self._is_new("recent", recent) else b""

    async def _waiting_news(self) -> bytes:
        """How many approvals and waits there are, and how many of them the caller may decide."""
        caller = self._request.caller
        mine = ["""data NOT LIKE '%"decider":"clock"%'"""]
        if not caller.operator:
            mine.append("""data NOT LIKE '%"decider":"operator"%'""")
        if not caller.operator and self._request.service.runs.operator_approvals:
            mine.append("type != 'approval'")
        query = f"""
            SELECT count(*), count(CASE WHEN {" AND ".join(mine)} THEN 1 END), max(lookups.time)
            FROM lookups CROSS JOIN events
            WHERE open = 1 {"" if caller.operator else 'AND "user" = ?'}
              AND events.session = lookups.session AND events.seq = lookups.seq
              AND NOT EXISTS (SELECT 1 FROM inbox
                WHERE inbox.session = lookups.session AND inbox.id = lookups.name)"""
        rows = await self._db.select(query, *([] if caller.operator else [caller.user]))
        count, yours, latest = rows[0] if rows else (0, 0, None)
        waiting: Json = {"count": count, "yours": yours, "latest": latest}
        return _event("waiting", waiting) if self._is_new("waiting", waiting) else b""

    def _is_new(self, name: str, version: object) -> bool:
        is_new = name not in self._seen or self._seen[name] != version
        self._seen[name] = version
        return is_new


def _event(kind: str, data: object) -> bytes:
    line = to_json({"type": kind, "data": data}, ensure_ascii=True)
    return b"event: %s\ndata: %s\n\n" % (kind.encode(), line)
