"""How a run is opened, by a new message or a resume, and how its Result is read back."""

import asyncio
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any

from plainloop.core.events import Content, Record
from plainloop.core.state import Run
from plainloop.core.text import Json, clean_text
from plainloop.core.values import Event, Limits, Result
from plainloop.errors import ModelError, UsageError
from plainloop.providers.model import Model
from plainloop.runtime.blueprint import Blueprint
from plainloop.runtime.calls import abandon
from plainloop.runtime.driver import Driver
from plainloop.runtime.journal import Journal, hold
from plainloop.stores.base import Store
from plainloop.typed.content import TooLarge, to_content

MAX_NAME = 1000  # characters in a session id, a key or a user

Input = str | bytes | list[str | bytes]
Emit = Callable[[Event], None]


@dataclass
class Turn:
    """One call of `run` or `resume`."""

    agent: Blueprint
    store: Store
    name: str | None
    default_limits: Limits
    user: str | None
    deps: Any
    limits: Limits | None
    emit: Emit | None = None

    async def start(
        self, input: Input, session: str | None, key: str | None, require: Iterable[str]
    ) -> Result[Any]:
        check_names(session=session, key=key, user=self.user)
        content, limits = _message(input), self._checked(self.limits or self.default_limits)
        require = [require] if isinstance(require, str) else list(require)
        if unknown := set(require) - set(self.agent.tools):
            raise UsageError(
                f"require names tools that this agent lacks: {', '.join(sorted(unknown))}."
            )
        session = new_session_id() if session is None else session
        earlier = None if key is None else await self.store.claim_key(self.user or "", key, session)
        session = session if earlier is None else earlier

        async with hold(
            self.store, self.user or "", session, create=True, wait=earlier is not None
        ) as journal:
            runs = journal.state.runs
            if same := next((run for run in runs if key is not None and run.key == key), None):
                unfinished = not same.end or same.end.get("reason") in ("model_error", "cancelled")
                if unfinished and same is runs[-1]:
                    return await self._carry_on(journal, session)
                return self._result(same, session)
            if runs:
                await _settle(journal)
            start: Json = {
                "run": os.urandom(12).hex(),
                "key": key,
                "agent": self.name,
                **vars(content),
            }
            start |= {"require": require, "limits": vars(limits), "own": self.limits is not None}
            return await self._drive(journal, session, "start", start)

    async def resume(self, session: str) -> Result[Any]:
        check_names(session=session, user=self.user)
        async with hold(self.store, self.user or "", session, create=False) as journal:
            if not journal.state.runs:
                raise UsageError(f"Session {session!r} has no run to resume. Send it a message.")
            return await self._carry_on(journal, session)

    async def _carry_on(self, journal: Journal, session: str) -> Result[Any]:
        run = journal.state.run
        limits = self._checked(
            self.limits or (run.limits if run.own_limits else self.default_limits)
        )
        end = run.end or {}
        spent = end.get("reason") in ("steps", "tokens", "cost", "time") and limits == run.limits
        if end.get("status") == "done" or spent:
            return self._result(run, session)
        own = run.own_limits or self.limits is not None
        return await self._drive(journal, session, "resume", {"limits": vars(limits), "own": own})

    async def _drive(self, journal: Journal, session: str, kind: str, opening: Json) -> Result[Any]:
        def tell(kind: str, data: Any, seq: int | None = None) -> None:
            if self.emit:
                self.emit(Event(kind, seq, self.name, data))

        def journalled(record: Record) -> None:
            if record.type != "end":
                tell(record.type, record.data, record.seq)

        journal.listen = journalled if self.emit else None
        await journal.append(kind, opening)
        driver = Driver(
            self.agent, journal, session, self.user, self.deps, tell if self.emit else None
        )
        try:
            await driver.drive()
        except ModelError as error:
            error.result = self._result(journal.state.run, session)
            raise
        except asyncio.CancelledError:
            if journal.state.run.end:
                self._result(journal.state.run, session)  # for the listener
            raise
        return self._result(journal.state.run, session)

    def _result(self, run: Run, session: str) -> Result[Any]:
        """The Result of a run that has ended, which is also the last event of a stream."""
        end = run.end or {}
        try:
            output = self.agent.output.parse(end["output"]) if "output" in end else None
        except ValueError as error:
            raise UsageError(
                f"The stored answer does not fit this agent's output type: {error}"
            ) from None
        result = Result(
            end["status"],
            output,
            session,
            run.usage,
            run.public_calls(),
            reason=end.get("reason"),
            detail=end.get("detail"),
            warnings=list(run.warnings),
        )
        if self.emit:
            self.emit(Event("end", run.end_seq, self.name, result))
        return result

    def _checked(self, limits: Limits) -> Limits:
        if limits.cost and isinstance(self.agent.model, Model):
            self.agent.model._rates  # noqa: B018 - raises for an unknown price, before anything is stored
        return limits


async def events_of(work: Callable[[Emit], Awaitable[object]]) -> AsyncGenerator[Event]:
    """Run the work and yield what it emits. Closing the generator cancels the work."""
    events: asyncio.Queue[Event | None] = asyncio.Queue()
    task = asyncio.ensure_future(work(events.put_nowait))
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


async def _settle(journal: Journal) -> None:
    """Close whatever the last run left open, so that a new message can follow."""
    for call in journal.state.run.open_calls:
        await abandon(journal, call)
    if not journal.state.run.end:
        detail = "The run was interrupted, and a new message took its place."
        await journal.append("end", {"status": "cancelled", "reason": "replaced", "detail": detail})


def _message(input: Input) -> Content:
    parts = input if isinstance(input, list) else [input]
    if not all(isinstance(part, str | bytes) for part in parts):
        raise UsageError("The input must be text, an image's bytes, or a list of those.")
    try:
        whole = to_content(*parts)
    except TooLarge as error:
        raise UsageError(f"The input is too large: {error}.") from None
    if not whole.text.strip():
        raise UsageError("The input is empty. Say what the agent should do.")
    return whole


def new_session_id() -> str:
    return os.urandom(8).hex()


def check_names(**names: str | None) -> None:
    for what, name in names.items():
        if name is not None and not (
            isinstance(name, str) and len(name) <= MAX_NAME and clean_text(name) == name
        ):
            raise UsageError(
                f"{what} must be valid text of at most {MAX_NAME:,} characters, with no NUL."
            )
