"""Redis between processes: it wakes a worker, and carries live events to the servers.

Nothing in it is needed. Whatever is lost here is found in the store a moment later.
"""

import asyncio
import hashlib
import json
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable
from datetime import timedelta

from docket import Docket, Worker
from redis.asyncio import Redis

from plainloop.core.text import dumps
from plainloop.core.values import Event
from plainloop.runtime.journal import new_id
from plainloop.service.feeds import GAP, Feeds

_MAX_EVENT = 65_536  # characters; a larger one is read from the journal
_MAX_WAITING = 50_000  # events that wait for Redis


class Cluster:
    def __init__(self, url: str, agents: list[str], feeds: Feeds) -> None:
        # Only processes that serve the same agents can answer one another's call.
        self._name = f"plainloop-{hashlib.sha256(dumps(sorted(agents)).encode()).hexdigest()[:8]}"
        self._url, self._feeds, self._id = url, feeds, new_id()
        self._called, self._said = asyncio.Event(), asyncio.Event()
        self._outbox: list[tuple[str, Event]] = []
        self._sent = 0
        logging.getLogger("docket").setLevel(logging.ERROR)  # it logs each task, and each retry

    def wake(self) -> None:
        self._called.set()

    def publish(self, job: str, event: Event) -> None:
        if len(self._outbox) >= _MAX_WAITING:
            self._outbox, self._sent = [], self._sent + 1  # which readers see as a gap
        self._outbox.append((job, event))
        self._said.set()

    def _docket(self, task: Callable[[], Awaitable[None]]) -> Docket:
        docket = Docket(self._name, self._url, execution_ttl=timedelta(0))
        docket.register(task, names=["wake"])
        return docket

    async def call_workers(self) -> None:
        """A task has no key, since one that is running would swallow the next."""

        async def elsewhere() -> None:
            """Docket adds only the tasks that it knows."""

        async with self._docket(elsewhere) as docket:
            while await self._called.wait():
                self._called.clear()
                await docket.add("wake")()
                await asyncio.sleep(0.01)

    async def answer_calls(self, wake: Callable[[], None], has_room: Callable[[], bool]) -> None:
        """The task only rings the bell. Which run is next, and who holds it, is for the store."""

        async def ring() -> None:
            wake()
            for _ in range(20):  # while it is full, the next calls go to other workers
                if not has_room():
                    await asyncio.sleep(0.05)

        second = timedelta(seconds=1)
        async with (
            self._docket(ring) as docket,
            Worker(docket, concurrency=1, reconnection_delay=second) as worker,
        ):
            await worker.run_forever()

    async def send_events(self) -> None:
        async with Redis.from_url(self._url, socket_timeout=5) as redis:
            while await self._said.wait():
                self._said.clear()
                batch, self._outbox, self._sent = self._outbox, [], self._sent + 1
                lines = [f"{self._id} {self._sent}", *(_line(job, event) for job, event in batch)]
                await redis.publish(self._name, "\n".join(lines))
                await asyncio.sleep(0.02)

    async def hear_events(self) -> None:
        expected: dict[str, int] = {}
        speaking: dict[str, set[str]] = defaultdict(set)  # each sender's jobs with no gap so far
        async with Redis.from_url(self._url) as redis, redis.pubsub() as channel:
            await channel.subscribe(self._name)
            while True:
                if not (
                    got := await channel.get_message(ignore_subscribe_messages=True, timeout=5)
                ):
                    continue
                head, *lines = got["data"].decode().split("\n")
                sender, number = head.split()
                if expected.get(sender) != int(number):
                    speaking.pop(sender, None)
                expected[sender] = int(number) + 1
                for line in lines if sender != self._id else ():
                    self._hear(speaking[sender], *json.loads(line))

    def _hear(
        self, jobs: set[str], job: str, kind: str, id: int | None, agent: str, data: object
    ) -> None:
        if kind == "end":  # it may have been resumed since, so readers ask the store
            jobs.discard(job)
            return self._feeds.report(job, (id or 0, False))
        if job not in jobs:
            jobs.add(job)
            self._feeds.publish(job, GAP)
        self._feeds.publish(job, Event(kind, id, agent, data))


def _line(job: str, event: Event) -> str:
    head = [job, event.type, event.id, event.agent]
    line = "" if event.type == "end" else dumps([*head, event.data])
    return line if line and (len(line) <= _MAX_EVENT or not event.id) else dumps([*head, None])
