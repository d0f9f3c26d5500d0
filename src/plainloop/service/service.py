"""One process of the service: its parts, and the tasks that keep them going."""

import asyncio
import contextvars
import importlib.util
import logging
import os
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from plainloop.connections import pool
from plainloop.core.state import State
from plainloop.core.values import Event
from plainloop.errors import PlainloopError, UsageError, needs_extra
from plainloop.providers.model import Model
from plainloop.runnable import AnyRunnable, Runnable, own_store
from plainloop.runtime.config import AgentConfig
from plainloop.service.deadlines import wake_what_is_due
from plainloop.service.feeds import Feeds
from plainloop.service.jobs import Jobs
from plainloop.service.metrics import Metrics
from plainloop.service.receiver import Receiver
from plainloop.service.runs import Runs
from plainloop.service.webhooks import RENEW_SECONDS, Webhooks
from plainloop.service.worker import Worker
from plainloop.stores import open_store
from plainloop.stores.holders import beat_seconds
from plainloop.stores.outbox import Outbox

log = logging.getLogger("plainloop.service")

WORKERS = 500
DRAIN_SECONDS = 25.0
KEEP_ALIVE_SECONDS = 15.0


class Service:
    def __init__(
        self,
        agents: Mapping[str, AnyRunnable],
        store: str | os.PathLike[str] | None,
        queue: str | None,
        workers: int,
        deps: Callable[[str], Any] | None = None,
        *,
        operator_approvals: bool = False,
        receiver: Receiver | None = None,
    ) -> None:
        given = agents.values() if isinstance(agents, Mapping) else ()
        if not given or not all(isinstance(agent, Runnable) for agent in given):
            raise UsageError('Give the agents and flows by name, as in {"support": agent}.')
        if not (isinstance(workers, int) and 0 <= workers <= 10_000):
            raise UsageError("workers is how many runs go on at once, from 0 to 10,000.")
        self.store = open_store(own_store(given) if store is None else store)
        if not self.store.location:
            raise UsageError("A service needs a store that outlasts it, as in store='app.db'.")
        if queue is not None:
            _check_queue(queue)
        self.feeds, self.metrics, self._queue, self._slots = Feeds(), Metrics(), queue, workers
        runners = {name: agent._runner for name, agent in agents.items()}
        parts = self.store, Jobs(self.store), self.feeds, deps or (lambda user: None), self._wake
        self.runs = Runs(runners, *parts, operator_approvals)
        self._receiver = receiver
        self.reset()

    def reset(self) -> None:
        """Make the parts that last from one start to its stop, and belong to that loop."""
        self._pid = os.getpid()
        self.feeds.closed, self._cluster = False, None
        if self._queue is not None:
            from plainloop.service.cluster import Cluster

            self._cluster = Cluster(self._queue, list(self.runs.runners), self.feeds)
        self.worker = Worker(self.runs, self._slots, self.metrics, self._publish)
        self._webhooks = self._receiver and Webhooks(self._receiver, Outbox(self.store.db))
        self._tasks: list[asyncio.Task[None]] = []
        self._seen: dict[str, tuple[int, bool]] = {}

    async def prepare(self) -> None:
        """Do now what the first runs would otherwise all wait for."""
        await pool()
        for runner in self.runs.runners.values():
            await runner.connect()
            if isinstance(runner, AgentConfig) and isinstance(runner.model, Model):
                runner.outline(State())

    def start(self, *, serving: bool = True) -> None:
        if self._pid != os.getpid():  # built before a fork, so its names are not its own
            self.reset()
        if self._tasks:
            return
        self.store.share_commits()
        worker, cluster = self.worker, self._cluster
        chores: list[tuple[Callable[[], Awaitable[None]], float]] = [
            (worker.keep_house, 1),
            (self._tick, KEEP_ALIVE_SECONDS),
        ]
        if serving:
            chores += [(self._report_progress, 0.25)]
        if self._slots:
            chores += [(worker.take_jobs, 0), (self._look, 1 if cluster else 0.25)]
            chores += [(worker.beat, beat_seconds()), (partial(wake_what_is_due, self.runs), 1)]
        if cluster:
            chores += [(cluster.call_workers, 1), (cluster.send_events, 1)]
            chores += [(cluster.hear_events, 1)] if serving else []
            answer = partial(cluster.answer_calls, worker.wake, lambda: worker.has_room)
            chores += [(answer, 1)] if self._slots else []
        if webhooks := self._webhooks:
            chores += [(webhooks.send_webhooks, 0)]
        work = [self._once_subscribed(*chore) for chore in chores]
        work += [_for_ever(webhooks.subscribe, RENEW_SECONDS)] if webhooks else []
        # Not in the context of whichever request came first.
        self._tasks = [asyncio.create_task(one, context=contextvars.Context()) for one in work]

    async def _once_subscribed(self, chore: Callable[[], Awaitable[None]], pause: float) -> None:
        """A run that ended before that would go untold."""
        if self._webhooks:
            await self._webhooks.subscribed.wait()
        await _for_ever(chore, pause)

    async def stop(
        self, seconds: float = DRAIN_SECONDS, hurry: Callable[[], bool] = lambda: False
    ) -> None:
        await self.worker.drain(seconds, hurry)
        self.feeds.close()
        await asyncio.sleep(0.05)  # for the last events to go out
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=3)
        if self._webhooks:
            await self._webhooks.stop()

    def _wake(self) -> None:
        if self._cluster:
            self._cluster.wake()
        if not self._cluster or self.worker.has_room:
            self.worker.wake()

    def _publish(self, job: str, event: Event) -> None:
        self.feeds.publish(job, event)
        if self._cluster:
            self._cluster.publish(job, event)
        if self._webhooks and event.type == "end":
            self._webhooks.wake()

    async def _look(self) -> None:
        """For jobs that no call told of."""
        self.worker.wake()

    async def _tick(self) -> None:
        self.feeds.tick()

    async def _report_progress(self) -> None:
        """Redis is given a head start, because it brings a reply's text as it is written."""
        now = await self.runs.jobs.progress(self.worker.holder) if self.feeds.readers else {}
        for job, stored in (self._seen if self._cluster else now).items():
            self.feeds.report(job, stored)
        self._seen = now


def _check_queue(url: str) -> None:
    if not importlib.util.find_spec("docket"):
        raise UsageError(needs_extra("A queue", "cluster"))
    from redis.asyncio.connection import parse_url

    try:
        parse_url(url)
    except ValueError:  # whose text can quote a password
        raise UsageError("The queue must be a URL, as in redis://localhost:6379/0.") from None


async def _for_ever(chore: Callable[[], Awaitable[None]], pause: float) -> None:
    """The store or Redis may be away for a while, and the service outlasts that."""
    failing = False
    while True:
        try:
            await chore()
            failing = False
        except Exception as error:
            if not failing:
                cause = str(error) if isinstance(error, PlainloopError) else type(error).__name__
                name = getattr(chore, "func", chore).__name__.strip("_")
                log.warning("trying again", extra={"fields": {"task": name, "error": cause}})
            failing = True
        await asyncio.sleep(max(pause, failing))
