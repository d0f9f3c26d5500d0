"""Takes jobs from the queue, and runs them."""

import asyncio
import logging
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from plainloop.core.text import Json
from plainloop.core.values import Event, Result
from plainloop.errors import ModelError, PlainloopError, SessionBusy, StoreError
from plainloop.runtime.active import Caller
from plainloop.runtime.runs import RunOptions, take_up_run
from plainloop.runtime.uninterrupted import uninterrupted
from plainloop.service import quota
from plainloop.service.jobs import Job
from plainloop.service.metrics import Metrics
from plainloop.service.runs import Runs, as_json
from plainloop.service.user_code import value_of
from plainloop.stores import spending
from plainloop.stores.accepted import RETRY_SECONDS
from plainloop.stores.base import Damaged
from plainloop.stores.holders import new_holder, retire

log = logging.getLogger("plainloop.service")

_BATCH = 25  # jobs taken at once, so that a burst is shared with other workers
_COUNT_SECONDS = 5
_LAST_CALLS = 120  # seconds that a drain gives to calls which are not safe to repeat


@dataclass(eq=False)
class _Attempt:
    job: Job
    account: quota.Account
    opened: bool = False  # what comes before belongs to the run that it replaces
    effects: set[str] = field(default_factory=set)  # calls under way that are not safe to repeat
    end: Event | None = None


class Worker:
    def __init__(
        self, runs: Runs, slots: int, metrics: Metrics, publish: Callable[[str, Event], None]
    ) -> None:
        self._runs, self._jobs, self._slots = runs, runs.jobs, slots
        self._metrics, self._publish = metrics, publish
        self.holder, self.taking = new_holder(), True
        self._active: dict[_Attempt, asyncio.Task[None]] = {}
        self._bell, self._counted, self._claiming = asyncio.Event(), 0.0, False

    def wake(self) -> None:
        self._bell.set()

    @property
    def has_room(self) -> bool:
        return self.taking and len(self._active) < self._slots

    async def take_jobs(self) -> None:
        await self._bell.wait()
        self._bell.clear()
        while self.has_room:
            room = min(_BATCH, self._slots - len(self._active))
            self._claiming = True
            try:
                taken = await self._jobs.claim(self.holder, list(self._runs.runners), room)
            finally:
                self._claiming = False
            for job, message, limited in taken:
                db = self._runs.store.db
                attempt = _Attempt(
                    job, quota.Account(db, job.user, job.id, job.attempt, limited=limited)
                )
                self._active[attempt] = asyncio.create_task(self._work(attempt, message))
            if len(taken) < room:
                return
            await asyncio.sleep(0)

    async def beat(self) -> None:
        if self._active:
            await self._jobs.renew(self.holder, [attempt.job.id for attempt in self._active])

    async def keep_house(self) -> None:
        if time.monotonic() > self._counted + _COUNT_SECONDS:
            self._counted = time.monotonic()
            # Some runs reserve nothing, such as those that the library carries on.
            await spending.catch_up(self._runs.store.db, quotas_only=True)
        if rescued := await self._jobs.rescue():
            log.warning("runs rescued from a lost worker", extra={"fields": {"count": rescued}})
            await quota.forget_lapsed(self._runs.store.db)
            self._runs.wake()

    async def drain(self, seconds: float, hurry: Callable[[], bool]) -> None:
        """Let runs finish. After that long, hand each over at a moment when that is safe."""
        self.taking, began, asked = False, time.monotonic(), set[_Attempt]()
        # A claim that is under way brings more. A task that is cancelled unstarted stays listed.
        while (self._claiming and not hurry()) or not all(t.done() for t in self._active.values()):
            late = time.monotonic() - began - seconds
            for attempt, task in self._active.items():
                safe = late > (_LAST_CALLS if attempt.effects else 0)
                if (safe or hurry()) and attempt not in asked:
                    asked.add(attempt)
                    task.cancel()
            await asyncio.sleep(0.02)
        retire(self.holder)

    async def _work(self, attempt: _Attempt, message: Json) -> None:
        began = time.monotonic()
        try:
            status, error, delay = await self._perform(attempt, message)
            await uninterrupted(self._finish(attempt, status, error, delay, began))
        except StoreError as failure:  # its heartbeat stops, and so it is rescued
            log.error(str(failure), extra={"fields": {"run": attempt.job.id}})
        finally:
            if len(self._active) >= self._slots:
                self.wake()
            del self._active[attempt]

    async def _finish(
        self, attempt: _Attempt, status: str, error: str | None, delay: float, began: float
    ) -> None:
        job = attempt.job
        await attempt.account.settle_summaries()
        if await self._jobs.finish(job, status, error, delay):
            await self._announce(attempt, error)
            self._metrics.ended(job.agent, status, time.monotonic() - began)
            self._log(attempt, status, error, time.monotonic() - began)
        elif not delay:
            self._runs.wake()

    async def _perform(self, attempt: _Attempt, message: Json) -> tuple[str, str | None, float]:
        """The job's next status, any error that the journal lacks, and a delay if it is queued."""
        job, runs = attempt.job, self._runs

        def emit(event: Event) -> None:
            self._hear(attempt, event)

        try:
            caller = Caller(await value_of(runs.deps, job.user), meters=(attempt.account,))
            runner = runs.runners[job.agent]
            options = RunOptions(runner, runs.store, caller, emit, job.user, queued=True)
            result = await take_up_run(options, message, job.session, job.key, job.reopen)
            return result.status, None, 0
        except ModelError:
            return "failed", None, 0
        except Damaged as error:  # which no further try would mend
            return "failed", str(error), 0
        except (SessionBusy, StoreError):
            return "queued", None, RETRY_SECONDS
        except asyncio.CancelledError:
            return "queued", None, 0
        except PlainloopError as error:
            self._metrics.error(job.agent, "usage")
            return "failed", str(error), 0
        except (
            Exception,
            SystemExit,
            BaseExceptionGroup,
        ) as error:  # its text is left out, since it can hold a secret
            self._metrics.error(job.agent, "internal")
            stack = "".join(traceback.format_tb(error.__traceback__))
            log.error(type(error).__name__, extra={"fields": {"run": job.id, "stack": stack}})
            return "failed", f"The agent's code raised {type(error).__name__}. See the log.", 0

    def _hear(self, attempt: _Attempt, event: Event) -> None:
        if event.type == "end":  # held back until the session can take another message
            attempt.end = event
            return
        attempt.opened |= event.type in ("start", "resume")
        if not attempt.opened:
            return
        if event.type == "result" or (event.type == "call" and not event.data["repeatable"]):
            change = attempt.effects.add if event.type == "call" else attempt.effects.discard
            change(f"{event.data.get('in')} {event.data['id']}")
        if event.id:
            self._metrics.count(attempt.job.agent, event)
        self._publish(attempt.job.id, event)

    async def _announce(self, attempt: _Attempt, error: str | None) -> None:
        job, end = attempt.job, attempt.end
        if end and not error:
            self._publish(job.id, Event("end", end.id, end.agent, as_json(job, end.data)))
        else:
            with suppress(PlainloopError):
                result, seq = await self._runs.describe(await self._runs.job(job.id))
                self._publish(job.id, Event("end", seq, job.agent, result))

    def _log(self, attempt: _Attempt, status: str, error: str | None, seconds: float) -> None:
        job, fields = attempt.job, {"status": status, "seconds": round(seconds, 3), "error": error}
        if attempt.end:
            result: Result[object] = attempt.end.data
            fields |= {"reason": result.reason, **vars(result.usage)}
            fields["error"] = result.detail if result.reason == "model_error" else error
        names = {"run": job.id, "user": job.user, "agent": job.agent, "session": job.session}
        log.info("run ended", extra={"fields": names | fields})
