"""One request, tried until it works or is hopeless."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from plainloop.core.text import Json
from plainloop.errors import ModelError
from plainloop.providers.failures import Retries
from plainloop.providers.wire import Listener

if TYPE_CHECKING:
    from plainloop.providers.model import Model


async def until_it_works(
    model: "Model",
    body: bytes,
    listen: Listener = lambda kind, piece: None,
    failed: Callable[[ModelError, float | None], Awaitable[None]] | None = None,
    is_wanted: Callable[[], bool] = lambda: True,
) -> Json:
    """`failed` is told of each attempt that fails, and of the wait before the next, if any."""
    retries = Retries(model._retries, patient=model._fallback is None)
    while True:
        try:
            async with model._gate.passage():
                # Only now, because a token or a signature could expire in the line.
                target = await model._connect(body=body)
                return await model._send(target, body, listen)
        except ModelError as error:
            wait = retries.next_wait(error)
            if failed:
                await failed(error, wait)
            if wait is None:
                raise
            await asyncio.sleep(wait)
            if not is_wanted():
                raise
