"""The runs of `plainloop mcp`. Each outlasts the call that began it, and a later call joins it."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from plainloop.core.values import Limits, Result
from plainloop.errors import ModelError, SessionBusy
from plainloop.runnable import AnyRunnable
from plainloop.runtime.journal import new_id
from plainloop.runtime.uninterrupted import uninterrupted
from plainloop.typed.events import AnyEvent

PREFIX = "mcp-"  # a client reaches only the sessions that were begun here
HOW_TO_WAIT = "To wait for it, call again with the session and no task."

_REPORT_SECONDS = 1.0
_RETRY_SECONDS = 600.0  # for so long, a call that repeats an abandoned one is taken for its retry

Report = Callable[[int, str], Awaitable[None]]
_Events = AsyncGenerator[AnyEvent[Any]]


class BackgroundRun:
    def __init__(self, session: str, asked: tuple[str, str], events: _Events) -> None:
        self.session = session
        self._asked = asked  # the task and the session, as the client gave them
        self.doing = "Starting"
        self.abandoned_at: float | None = None
        self.work = asyncio.create_task(self._follow(events))

    async def _follow(self, events: _Events) -> Result[Any]:
        try:
            async for event in events:
                if event.type == "request":
                    self.doing = "Asking the model"
                elif event.type == "call":
                    self.doing = f"Calling {event.data['name']}"
                elif event.type == "end":
                    result = event.data
        except ModelError as error:
            if not error.result:
                raise
            result = error.result
        return result

    def is_retried_by(self, task: str, session: str) -> bool:
        if self.abandoned_at is None or time.monotonic() > self.abandoned_at + _RETRY_SECONDS:
            return False
        return (task, session) == self._asked

    @property
    def ended_waiting(self) -> bool:
        if not self.work.done() or self.work.cancelled() or self.work.exception():
            return False
        return self.work.result().status == "waiting"


class BackgroundRuns:
    def __init__(self, agent: AnyRunnable, user: str | None, limits: Limits | None) -> None:
        self._agent = agent
        self._user = user
        self._limits = limits
        self._untold: dict[str, BackgroundRun] = {}  # by session, until a client has its result

    def run_for(self, task: str, session: str) -> BackgroundRun:
        """The run that a call asks for, which is begun if it is a new one."""
        run = self._joined_by(task, session)
        # A person may have decided since, and a resume finds that out.
        if run and run.ended_waiting:
            return self._begin("", run.session)
        return run or self._begin(task, session)

    def _joined_by(self, task: str, session: str) -> BackgroundRun | None:
        if not task.strip():
            return self._untold.get(session)
        # A client that timed out has no session to name, and a second run would repeat effects.
        retried = (run for run in self._untold.values() if run.is_retried_by(task, session))
        return next(retried, None)

    def _begin(self, task: str, named_session: str) -> BackgroundRun:
        if (last := self._untold.get(named_session)) and not last.work.done():
            raise SessionBusy(f"That session's run is still going on. {HOW_TO_WAIT}")
        session = named_session or PREFIX + new_id() + new_id()
        if named_session and not task.strip():
            events = self._agent.stream_resume(session, user=self._user, limits=self._limits)
        else:
            events = self._agent.stream(task, session=session, user=self._user, limits=self._limits)
        self._untold[session] = BackgroundRun(session, (task, named_session), events)
        return self._untold[session]

    async def wait(self, run: BackgroundRun, seconds: float, report: Report) -> Result[Any] | None:
        """None if it is still running. A cancel, as a client's timeout is, ends only the wait."""
        run.abandoned_at = None
        deadline = time.monotonic() + seconds
        reports = 0
        try:
            while not run.work.done() and (left := deadline - time.monotonic()) > 0:
                reports += 1
                await report(reports, f"{run.doing}, session: {run.session}")
                await asyncio.wait([run.work], timeout=min(left, _REPORT_SECONDS))
        except asyncio.CancelledError:
            run.abandoned_at = time.monotonic()
            raise
        if not run.work.done():
            return None
        if self._untold.get(run.session) is run:
            del self._untold[run.session]
        return run.work.result()

    @asynccontextmanager
    async def lifespan(self, _: object) -> AsyncIterator[None]:
        """Runs that the server's exit cuts short are recorded as cancelled, and can be resumed."""
        try:
            yield
        finally:
            works = [run.work for run in self._untold.values()]
            for work in works:
                work.cancel()
            await uninterrupted(asyncio.gather(*works, return_exceptions=True))
