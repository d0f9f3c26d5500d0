"""A run as an async generator of its events.

A reader that leaves its loop does not always close the generator. So a call that changes things
starts only when the reader has taken every event so far, and has asked for the next.
"""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import cast

from plainloop.core.text import clean
from plainloop.core.values import Event
from plainloop.runtime.cancelling import Cancel
from plainloop.runtime.journal import Emit, Journal
from plainloop.runtime.uninterrupted import uninterrupted
from plainloop.typed.events import AnyEvent

AWAY_SECONDS = 30.0  # a reader that keeps such a call waiting for this long has cancelled


class _Stream:
    def __init__(self) -> None:
        self.events: asyncio.Queue[Event | None] = asyncio.Queue()
        self.caught_up = asyncio.Event()
        self.taken = 0

    def __call__(self, event: Event) -> None:
        if event.id and event.type != "end":
            # A copy, because the state shares a record's values, and the reader may change these.
            event = replace(event, data=clean(event.data))
        self.caught_up.clear()
        self.events.put_nowait(event)

    async def next(self) -> Event | None:
        if self.events.empty():
            self.caught_up.set()
        self.taken += 1
        return await self.events.get()


async def events_of(work: Callable[[Emit], Awaitable[object]]) -> AsyncGenerator[AnyEvent]:
    """Run the work and yield what it emits. Closing the generator cancels the work."""
    stream = _Stream()
    task = asyncio.ensure_future(work(stream))
    task.add_done_callback(lambda _: stream.events.put_nowait(None))
    try:
        while event := await stream.next():
            if event.type == "end":
                await asyncio.wait([task])  # so the session is free by the time its end is seen
            yield cast("AnyEvent", event)
        task.result()
    finally:
        task.cancel()
        await uninterrupted(asyncio.gather(task, return_exceptions=True))


async def wait_for_reader(journal: Journal) -> None:
    stream = journal.emit
    if not isinstance(stream, _Stream):
        return
    await journal.writer.commit()  # a record becomes an event once it is stored
    while True:
        taken = stream.taken
        with suppress(TimeoutError):
            await asyncio.wait_for(stream.caught_up.wait(), AWAY_SECONDS)
            return
        if stream.taken == taken:
            raise Cancel({"detail": "The run was cancelled: its stream was no longer read."})
