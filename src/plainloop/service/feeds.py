"""The latest events of each active run, for whoever streams them.

A reader is only a position in a feed, so a slow one costs no memory. What it misses, it reads from
the journal.
"""

import asyncio
import itertools
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager

from plainloop.core.values import Event

KEPT = 1000  # events of one run
GAP = Event("gap", None, None, None)
_GATHER = 0.1  # seconds, so that events which come close together are sent together
_FORGET_AFTER = 60  # seconds of silence, from a worker that may have died


class Feed:
    def __init__(self) -> None:
        self.events: deque[Event] = deque(maxlen=KEPT)
        self.count = self.readers = 0
        self.due = False
        self.stored = 0, True  # the journal's last record, and whether the run goes on
        self.heard = time.monotonic()
        self._waiting: list[asyncio.Future[bool]] = []

    def since(self, position: int) -> list[Event]:
        new = self.count - position
        latest = list(itertools.islice(reversed(self.events), new))[::-1]
        return latest if new == len(latest) else [GAP, *latest]

    def send(self) -> None:
        self.due = False
        self.wake()

    def wake(self, news: bool = True) -> None:
        while self._waiting:
            if not (reader := self._waiting.pop()).done():
                reader.set_result(news)

    def news(self) -> asyncio.Future[bool]:
        """False when it is only time to look at the journal, and to keep the connection open."""
        self._waiting.append(future := asyncio.get_running_loop().create_future())
        return future


class Feeds:
    def __init__(self) -> None:
        self._feeds = defaultdict[str, Feed](Feed)
        self.readers, self.closed = 0, False

    def publish(self, job: str, event: Event) -> None:
        feed = self._feeds[job]
        feed.events.append(event)
        feed.count, feed.heard = feed.count + 1, time.monotonic()
        if event.type == "end":  # a later reader may be reading a resumption
            del self._feeds[job]
            feed.wake()
        elif feed.readers and not feed.due:
            feed.due = True
            asyncio.get_running_loop().call_later(_GATHER, feed.send)

    def report(self, job: str, stored: tuple[int, bool]) -> None:
        """What a run in another process has got to."""
        if (feed := self._feeds.get(job)) and feed.readers:
            feed.stored = stored
            feed.wake()
        elif feed and not stored[1]:
            del self._feeds[job]

    @contextmanager
    def reading(self, job: str) -> Iterator[Feed]:
        feed = self._feeds[job]
        feed.readers, self.readers = feed.readers + 1, self.readers + 1
        try:
            yield feed
        finally:
            feed.readers, self.readers = feed.readers - 1, self.readers - 1

    def tick(self) -> None:
        now = time.monotonic()
        for job, feed in list(self._feeds.items()):
            feed.wake(news=False)
            if not feed.readers and (not feed.count or now - feed.heard > _FORGET_AFTER):
                del self._feeds[job]

    def close(self) -> None:
        self.closed = True
        self.tick()
