"""Sends the outbox to the webhook, and tries again until each notice is taken or is too old."""

import asyncio
import logging
import random
from contextlib import suppress

from plainloop.errors import StoreError
from plainloop.service.receiver import Receiver
from plainloop.stores.holders import new_holder, retire
from plainloop.stores.outbox import Notice, Outbox

log = logging.getLogger("plainloop.service")

AT_ONCE = 32  # requests, from one process
FIRST_PAUSE_SECONDS = 2.0
LONGEST_PAUSE_SECONDS = 3600.0
GIVE_UP_SECONDS = 3 * 86_400.0
POLL_SECONDS = 1.0
RENEW_SECONDS = 3600.0

_LAST_REQUESTS = 2.0  # seconds that a stop gives to those under way


class Webhooks:
    def __init__(self, receiver: Receiver, outbox: Outbox) -> None:
        self._receiver = receiver
        self._outbox = outbox
        self._holder = new_holder()
        self._sending: set[asyncio.Task[None]] = set()
        self._bell = asyncio.Event()
        self.subscribed = asyncio.Event()

    async def subscribe(self) -> None:
        """It outlasts the process, so that what ends while no service is up is told later."""
        await self._outbox.subscribe(GIVE_UP_SECONDS)
        self.subscribed.set()

    def wake(self) -> None:
        self._bell.set()

    async def send_webhooks(self) -> None:
        self._bell.clear()
        if room := AT_ONCE - len(self._sending):
            for notice in await self._outbox.claim(self._holder, room):
                task = asyncio.create_task(self._deliver(notice))
                self._sending.add(task)
                task.add_done_callback(self._make_room)
        with suppress(TimeoutError):
            async with asyncio.timeout(POLL_SECONDS):
                await self._bell.wait()

    async def stop(self) -> None:
        """Another process sends again whatever is cut short here."""
        if self._sending:
            await asyncio.wait(self._sending, timeout=_LAST_REQUESTS)
        for task in self._sending:
            task.cancel()
        await asyncio.gather(*self._sending, return_exceptions=True)
        retire(self._holder)

    def _make_room(self, task: asyncio.Task[None]) -> None:
        self._sending.discard(task)
        self.wake()

    async def _deliver(self, notice: Notice) -> None:
        failure = await self._receiver.send(notice)
        fields = {"id": notice.id, "run": notice.run, "tries": notice.tries, "error": failure}
        with suppress(StoreError):  # then the claim lapses, and it is sent again
            if not failure:
                await self._outbox.remove(notice)
            elif notice.age >= GIVE_UP_SECONDS:
                log.error("webhook given up", extra={"fields": fields})
                await self._outbox.remove(notice)
            else:
                log.warning("webhook failed", extra={"fields": fields})
                await self._outbox.put_off(notice, pause_after(notice.tries))


def pause_after(tries: int) -> float:
    """With some chance in it, so that what failed together is not all tried again together."""
    doubled = FIRST_PAUSE_SECONDS * 2.0 ** min(tries - 1, 30)
    return min(doubled, LONGEST_PAUSE_SECONDS) * random.uniform(0.75, 1)
