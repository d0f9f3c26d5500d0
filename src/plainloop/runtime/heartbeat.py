"""Renews leases. One query a second tells which of a loop's leases in a store are due.

It asks the store, and does not count the seconds itself, because the store's clock can step.
"""

import asyncio
from contextlib import suppress

from plainloop.errors import StoreError
from plainloop.stores.base import Lease
from plainloop.stores.holders import beat_seconds
from plainloop.stores.store import Store

_AT_ONCE = 1000  # leases in one query

_hearts: dict[tuple[asyncio.AbstractEventLoop, Store], "_Heart"] = {}


def keep_alive(store: Store, lease: Lease) -> None:
    place = asyncio.get_running_loop(), store
    if place not in _hearts:
        _hearts[place] = _Heart(store)
    _hearts[place].leases.add(lease)


def let_go(store: Store, lease: Lease) -> None:
    place = asyncio.get_running_loop(), store
    heart = _hearts[place]
    heart.leases.remove(lease)
    if not heart.leases:
        heart.stop()
        del _hearts[place]


class _Heart:
    """Many runs are over before the first beat, and so never pay for a task."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.leases: set[Lease] = set()
        self._next: asyncio.Handle | asyncio.Task[None]
        self._next = asyncio.get_running_loop().call_later(beat_seconds(), self._start)

    def stop(self) -> None:
        self._next.cancel()

    def _start(self) -> None:
        self._next = asyncio.create_task(self._beat())

    async def _beat(self) -> None:
        while True:
            leases = list(self.leases)
            for first in range(0, len(leases), _AT_ONCE):
                with suppress(StoreError):  # the next append reports it
                    await self._renew_if_due(leases[first : first + _AT_ONCE])
            await asyncio.sleep(beat_seconds())

    async def _renew_if_due(self, leases: list[Lease]) -> None:
        due = await self._store.due_for_renewal(leases)
        await asyncio.gather(*(self._store.renew(lease) for lease in due))
