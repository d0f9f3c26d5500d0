"""The loop. It does what `decide` says and appends what happened, until the run has an end.

A new run and a resumed one are the same loop: they differ only in what the journal holds.
"""

import asyncio
from contextlib import suppress
from typing import Any

from plainloop.core.budget import Rates
from plainloop.core.decide import Action, Ask, Finish, Note, RunCalls, correct, decide
from plainloop.core.events import CallState
from plainloop.core.values import Progress
from plainloop.errors import ModelError, PlainloopError
from plainloop.providers.request import Requests
from plainloop.providers.wire import Listener
from plainloop.runtime.asking import ask
from plainloop.runtime.blueprint import Blueprint
from plainloop.runtime.calls import Calls, abandon
from plainloop.runtime.journal import Journal
from plainloop.typed.context import Context


class Driver:
    def __init__(
        self,
        agent: Blueprint,
        journal: Journal,
        session: str,
        user: str | None,
        deps: Any,
        listen: Listener | None,
    ) -> None:
        self.agent, self.journal, self.state, self.listen = agent, journal, journal.state, listen
        self.session, self.user, self.deps = session, user, deps
        self.requests = Requests()

    async def drive(self) -> None:
        try:
            await self._choose_model()
            while not self.state.run.end:
                await self._perform(decide(self.state, self._rates()))
        except asyncio.CancelledError:
            # Open calls stay open, just as after a crash: the next resume or message settles them.
            with suppress(PlainloopError):
                await self._end(Finish("cancelled", "cancelled", "The run was cancelled."))
            raise
        except ModelError as error:
            await self._end(Finish("failed", "model_error", str(error)))
            raise

    async def _perform(self, action: Action) -> None:
        match action:
            case Ask() if self.chosen_at != self.state.run.usage.steps:
                await self._choose_model()  # and decide again: the window or price may differ
            case Ask():
                await ask(self.journal, self.model, self.requests, action, self.listen)
            case RunCalls(calls) if self.state.run.stopping:
                for call in calls:
                    await abandon(self.journal, call)
            case RunCalls(calls):
                tools, skip = self.agent.tools, self.agent.skip_after_error
                await Calls(self.journal, tools, self._context, self.model._redact, skip).run(calls)
            case Note():
                await self.journal.append("note", _present(action))
            case Finish(output=str(answer)) if problem := self._invalid(answer):
                if action.status == "done":
                    await self._perform(correct(self.state, "output", problem))
                else:
                    await self._end(Finish(action.status, action.reason, action.detail))
            case Finish():
                await self._end(action)

    async def _choose_model(self) -> None:
        """Pick this step's model, and journal whatever that or new code changes in the request."""
        run = self.state.run
        self.model = self.agent.pick(lambda: Progress(run.input, run.usage, run.public_calls()))
        self.chosen_at = run.usage.steps
        setup = self.agent.setup(self.model).items()
        if changes := {name: new for name, new in setup if self.state.setup.get(name, ...) != new}:
            await self.journal.append("setup", changes)

    def _rates(self) -> Rates:
        return self.model._rates if self.state.run.limits.cost else Rates()

    def _context(self, call: CallState) -> Context:
        return Context(self.session, self.user, self.deps, f"{self.state.run.id}-{call.id}")

    def _invalid(self, answer: str) -> str | None:
        try:
            self.agent.output.parse(answer)
        except ValueError as error:
            return str(error)
        return None

    async def _end(self, finish: Finish) -> None:
        await self.journal.append("end", _present(finish))


def _present(action: Note | Finish) -> dict[str, Any]:
    return {name: value for name, value in vars(action).items() if value is not None}
