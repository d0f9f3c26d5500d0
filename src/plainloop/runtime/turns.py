"""How a run is opened, by a new message or a resume, and how its Result is read back."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from plainloop.connections import for_this_loop
from plainloop.core.calls import public_calls, public_pending, replacing
from plainloop.core.run import Run
from plainloop.core.text import Json, clean
from plainloop.core.values import Event, Limits, Result, check_limits
from plainloop.errors import ModelError, UsageError
from plainloop.runtime import inbox
from plainloop.runtime.cancelling import record_cancel, until_cancelled
from plainloop.runtime.children import family
from plainloop.runtime.journal import Emit, Journal, check_names, hold, new_id
from plainloop.runtime.meter import Meter
from plainloop.runtime.runner import Runner, check_kind, opening, perform
from plainloop.stores.base import no_session
from plainloop.stores.store import Store
from plainloop.typed.context import Context

_AT_A_TIME = 24  # with fewer, the last of a burst starts late, behind the replies to the first


@dataclass
class Turn:
    """One call of `run` or `resume`."""

    agent: Runner
    store: Store
    emit: Emit | None
    user: str | None = None
    deps: Any = None
    limits: Limits | None = None
    meter: Meter | None = None
    _queued: bool = False  # so it outlives this task, and this process

    async def start(
        self, input: Any, session: str | None, key: str | None, require: Iterable[str]
    ) -> Result[Any]:
        session = new_id() if session is None else session
        check_names(session=session, key=key, user=self.user)
        await _stagger()
        await self.agent.connect()
        start = opening(self.agent.name, key) | self.agent.message(input, require)
        start |= self._settings(None)
        async with self._hold_for_message(session, key) as journal:
            runs = journal.state.runs
            if same := next((run for run in runs if key is not None and run.key == key), None):
                if same.was_cut_short and same is runs[-1]:
                    return await self._carry_on(journal)
                return self._result(journal, same)
            return await self._begin(journal, start)

    async def take_up(self, message: Json, session: str, key: str, reopen: int) -> Result[Any]:
        """For a queue, which may deliver a run twice. It is resumed from one end only: `reopen`."""
        self._queued = True
        await self.agent.connect()
        async with hold(self.store, self.user, session, create=bool(message)) as journal:
            runs = journal.state.runs
            if not (run := next((run for run in runs if run.key == key), None)):
                start = opening(self.agent.name, key) | message | self._settings(None)
                return await self._begin(journal, start)
            await record_cancel(journal)
            if run is runs[-1] and (run.is_unfinished or run.end_seq == reopen):
                return await self._carry_on(journal)
            return self._result(journal, run)

    async def _begin(self, journal: Journal, start: Json) -> Result[Any]:
        for last in journal.state.runs[-1:]:
            self._listen_to(journal)  # so that the caller sees what its message voided
            await inbox.record_decisions(journal)
            for record in replacing(last):
                await journal.append(*record)
        return await self._drive(journal, "start", start)

    @asynccontextmanager
    async def _hold_for_message(self, session: str, key: str | None) -> AsyncIterator[Journal]:
        """A key that is already known leads to its own session, and waits for its own run."""
        if key is not None:
            session = await self.store.claim_key(self.user or "", key, session)
        async with hold(self.store, self.user, session, create=True) as journal:
            yield journal

    async def resume(self, session: str, decisions: dict[str, Json]) -> Result[Any]:
        await self.agent.connect()
        if decisions:
            caller = Context(session, self.user, self.deps, "")
            self.user, waiting = await inbox.check(self.store, self.agent, caller, decisions)
            self._settings(waiting)  # whatever can be refused is, before the approval is spent
            if not await self.store.post(self.user or "", session, decisions):
                raise inbox.not_pending(" or ".join(decisions))
        async with hold(self.store, self.user, session, wait=bool(decisions)) as journal:
            if not (runs := journal.state.runs):
                raise no_session(session)
            await record_cancel(journal)
            if not decisions or decisions.keys() & runs[-1].undecided.keys():
                return await self._carry_on(journal)
            # Another process held the session first. It acted on the decisions, or voided them.
            if not (run := next((r for r in runs if decisions.keys() <= r.decided), None)):
                raise inbox.not_pending(" or ".join(decisions))
            return self._result(journal, run) if run.end else await self._carry_on(journal)

    async def _carry_on(self, journal: Journal) -> Result[Any]:
        run = journal.state.run
        check_kind(self.agent, run)
        settings, status = self._settings(run), (run.end or {}).get("status")
        waiting = status == "waiting" and run.undecided
        if (
            status == "done"
            or (waiting and not await journal.inbox(list(run.undecided)))
            or run.is_at(settings["limits"])
        ):
            return self._result(journal, run)
        return await self._drive(journal, "resume", settings)

    def _listen_to(self, journal: Journal) -> None:
        journal.emit, journal.name = self.emit, self.agent.name

    async def _drive(self, journal: Journal, kind: str, record: Json) -> Result[Any]:
        async def work() -> None:
            await inbox.record_decisions(journal)
            await perform(self.agent, journal, self.deps)

        self._listen_to(journal)
        journal.meter = self.meter or journal.meter
        await journal.append(kind, record)
        run = journal.state.run
        try:
            await until_cancelled(journal, work(), hand_over=self._queued)
        except (ModelError, asyncio.CancelledError) as error:
            if run.end:  # listeners learn how it ended, although the caller gets an exception
                error.result = self._result(journal, run)  # type: ignore[union-attr]
            raise
        return self._result(journal, run)

    def _result(self, journal: Journal, run: Run) -> Result[Any]:
        """The Result of a run that has ended, which is also the last event of a stream."""
        result = result_of(self.agent, run, journal.session, journal.user)
        self._listen_to(journal)
        journal.tell("end", result, run.end_seq)
        return result

    def _settings(self, resumed: Run | None) -> Json:
        """Limits that were given for a run stay with it. Otherwise it follows the agent's."""
        own = self.limits or (resumed.limits if resumed and resumed.own_limits else None)
        limits = own or self.agent.limits
        check_limits(limits)
        for member in family(self.agent) if limits.cost else ():
            member.check_prices()  # before anything is stored
        flags = {"flags": self.agent.flags} if self.agent.flags else {}
        return {"limits": vars(limits), "own": own is not None, **flags}


async def _stagger() -> None:
    """Let a burst of runs in a few at a time.

    A loop takes all its tasks one stage on before the next. Without this, no run would send a
    request until all were about to, and then all would wait for the model together.
    """
    async with await for_this_loop("starts", lambda: nullcontext(asyncio.Semaphore(_AT_A_TIME))):
        await asyncio.sleep(0)


def result_of(runner: Runner | None, run: Run, session: str, user: str | None) -> Result[Any]:
    """With no runner, the output stays as its text."""
    end = run.end or {}
    try:
        output = runner.answer(end["output"]) if runner and "output" in end else end.get("output")
    except ValueError as error:
        raise UsageError(f"The stored answer does not fit today's output type: {error}") from None
    return Result(
        end.get("status", "running"),
        output,
        session,
        run.usage,
        public_calls(run),
        public_pending(run, session, user),
        end.get("reason"),
        end.get("detail"),
        list(run.warnings),
    )


async def events_of(work: Callable[[Emit], Awaitable[object]]) -> AsyncGenerator[Event]:
    """Run the work and yield what it emits. Closing the generator cancels the work."""
    events: asyncio.Queue[Event | None] = asyncio.Queue()

    def emit(event: Event) -> None:
        # A copy, because the state shares a record's values, and the caller may change these.
        shared = event.id and event.type != "end"
        events.put_nowait(replace(event, data=clean(event.data)) if shared else event)

    task = asyncio.ensure_future(work(emit))
    task.add_done_callback(lambda _: events.put_nowait(None))
    try:
        while event := await events.get():
            if event.type == "end":
                await asyncio.wait([task])  # so the session is free by the time its end is seen
            yield event
        task.result()
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
