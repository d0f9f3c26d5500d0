"""The response that carries server-sent events."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

from fastapi import Request, Response
from fastapi.sse import KEEPALIVE_COMMENT
from starlette.types import Receive, Scope, Send

# How the OpenAPI description gives such a response.
STREAMED: dict[Any, Any] = {200: {"content": {"text/event-stream": {}}}}


class EventStream(Response):
    """Starlette's StreamingResponse spends a task group on watching for its client to leave.

    This one checks only when a chunk is empty, and then sends a keep-alive in its place.
    """

    media_type = "text/event-stream"

    def __init__(self, chunks: AsyncGenerator[bytes]) -> None:
        self._chunks, self.status_code, self.background = chunks, 200, None
        self.init_headers({"Cache-Control": "no-store", "X-Accel-Buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        with suppress(OSError):  # which is how some servers say that the client has gone
            async with aclosing(self._chunks) as chunks:
                async for chunk in chunks:
                    if not chunk and await Request(scope, receive).is_disconnected():
                        return
                    body = chunk or KEEPALIVE_COMMENT
                    await send({"type": "http.response.body", "body": body, "more_body": True})
            await send({"type": "http.response.body"})
