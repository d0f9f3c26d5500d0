"""One run's events for one client: from its feed while that keeps up, or else from the journal."""

from collections.abc import AsyncGenerator, Iterator

from plainloop.core.records import Record
from plainloop.core.values import Event
from plainloop.runtime.loading import records_with_key
from plainloop.service.feeds import GAP
from plainloop.service.jobs import Job
from plainloop.service.runs import Runs


class Stream:
    """Journalled events come once each, in order. Pieces of text are a reply's start, or absent."""

    def __init__(self, runs: Runs, job: Job, after: int) -> None:
        self._runs, self._job, self._after = runs, job, after
        self._found = False  # the run's start, among the session's records
        self._names: dict[object, str | None] = {}
        self._speaking: set[str | None] = set()  # whose pieces have all been passed on so far
        self._heard: int | None = None  # the feed's latest record, since any gap

    async def batches(self) -> AsyncGenerator[list[Event]]:
        """An empty one only shows that the connection is alive."""
        feeds, position, idle = self._runs.feeds, 0, False
        with feeds.reading(self._job.id) as feed:
            look = not (feed.count and self._job.is_active)
            while True:
                if position < feed.count:
                    news, position = feed.since(position), feed.count
                    if batch := await self._live(news):
                        yield batch
                    if news[-1].type == "end":
                        return
                elif look:
                    job = await self._runs.job(self._job.id)
                    records = await self._read(whole=not job.is_active)
                    if not job.is_active:
                        yield [*self._stored(records), *await self._end(job, records)]
                        return
                    if position == feed.count:  # or the feed has the same, with its text
                        look = False
                        if (batch := list(self._stored(records))) or idle:
                            yield batch
                elif feeds.closed:
                    return
                else:
                    idle = not await feed.news()
                    (seq, active), feed_had = feed.stored, position < feed.count
                    look = not feed_had and (idle or seq > self._after or not active)

    async def _live(self, news: list[Event]) -> list[Event]:
        batch = list[Event]()
        for event in news:
            self._heard = event.id or self._heard
            if event is GAP:
                self._speaking.clear()
                self._heard = None
            elif event.type == "progress":
                if self._heard is None and event is news[-1]:  # the feed has lost its call's start
                    batch += self._stored(await self._read(whole=False))
                    self._heard = self._after
                if self._heard is not None and self._heard >= self._after:  # or it is old news
                    batch.append(event)
            elif event.id is None:
                batch += [event] if event.agent in self._speaking or event.type == "end" else []
            elif event.id > self._after:
                self._found |= event.type == "start"
                follows = event.id == self._after + 1 or event.type == "start"
                if not (follows and self._found and event.data is not None):
                    until = event.id + (event.data is None)  # which was too large for the feed
                    batch += self._stored(await self._read(whole=False), until)
                if event.id > self._after:
                    batch.append(self._pass_on(event))
                    self._speaking |= {event.agent} if event.type == "request" else set()
        return batch

    async def _read(self, *, whole: bool) -> list[Record]:
        job = self._job
        store = self._runs.store
        if self._found and not whole:
            return await store.read(job.user, job.session, self._after)
        return await records_with_key(store, job.user, job.session, job.key)

    def _stored(self, records: list[Record], until: float = float("inf")) -> Iterator[Event]:
        inside = self._found
        mine = []
        for record in records:
            if record.type == "start":
                inside = record.data["key"] == self._job.key
            if inside:
                mine.append(record)
        # The last end is sent with the Result. What a fork or the next message adds after it is
        # left out, unless the run goes on.
        turns = [record for record in mine if record.type in ("resume", "end")]
        if turns and turns[-1].type == "end":
            until = min(until, turns[-1].seq)
        for seq, kind, _, data in mine:
            self._found = True
            place = tuple(data.get("in", ()))
            name = data["agent"] if kind in ("start", "child_start") else self._names.get(place)
            self._names[place] = name
            if self._after < seq < until:
                self._speaking.discard(name)
                yield self._pass_on(Event("paused" if kind == "end" else kind, seq, name, data))

    def _pass_on(self, event: Event) -> Event:
        self._after = event.id or self._after
        if event.type in ("start", "child_start"):
            self._names[tuple(event.data.get("in", ()))] = event.agent
        return event

    async def _end(self, job: Job, records: list[Record]) -> list[Event]:
        result, seq = await self._runs.describe(job, records)
        seen = seq is not None and seq <= self._after
        return [] if seen else [Event("end", seq, self._names.get(()), result)]
