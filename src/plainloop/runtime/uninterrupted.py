"""Work that a cancel must not cut short, such as giving a lease back.

`finally` is not enough. The first cancel can land inside it, and anyio, which FastAPI runs on,
cancels again at every `await`.
"""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")


async def uninterrupted(work: Awaitable[T]) -> T:
    """Wait until the work is over. A cancel that comes meanwhile is raised only then."""
    task = asyncio.ensure_future(work)
    cancel: asyncio.CancelledError | None = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancel = error
    if cancel is None:
        return task.result()
    if not task.cancelled():
        task.exception()  # the cancel takes its place, and asyncio would log it as unseen
    raise cancel
