"""Records on their way to the store.

Those that follow one another at once share a commit. None waits longer than until its task next
waits for something, and a listener hears of none before it is stored.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from plainloop.core.records import Record
from plainloop.stores.base import Lease
from plainloop.stores.store import Store

Announce = Callable[[Record], None]


class Writer:
    def __init__(self, store: Store, lease: Lease) -> None:
        self._store, self._lease = store, lease
        self._waiting: list[tuple[Record, Announce | None]] = []
        self._sync = False
        self._order = asyncio.Lock()
        self._soon: asyncio.Handle | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    def add(self, record: Record, announce: Announce | None) -> None:
        self._waiting.append((record, announce))
        self._soon = self._soon or asyncio.get_running_loop().call_soon(self._catch_up)

    async def commit(self, *, sync: bool = False) -> None:
        """After a failure the records still wait, so the journal never has a gap."""
        self._sync |= sync  # whoever's turn comes first takes this caller's record too
        if self._soon:
            self._soon.cancel()
            self._soon = None
        async with self._order:
            if not (batch := self._waiting[:]):
                return
            await self._store.append(self._lease, [record for record, _ in batch], sync=self._sync)
            del self._waiting[: len(batch)]
            self._sync &= bool(self._waiting)
            for record, announce in batch:
                if announce:
                    announce(record)

    async def try_to_commit(self) -> None:
        with suppress(Exception):  # the next commit reports it, or an earlier one has
            await self.commit()

    def _catch_up(self) -> None:
        self._soon = None
        if self._waiting:
            self._tasks.add(task := asyncio.create_task(self.try_to_commit()))
            task.add_done_callback(self._tasks.discard)
