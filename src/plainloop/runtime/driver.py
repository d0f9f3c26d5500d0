"""The loop. It does what `decide` says and appends what happened, until the run has an end.

A new run and a resumed one are the same loop: they differ only in what the journal holds.
"""

import asyncio
import math
from contextlib import suppress
from typing import Any

from plainloop.core.calls import abandoned
from plainloop.core.decide import Ask, Finish, Note, RunCalls, as_record
from plainloop.core.fitting import Compact
from plainloop.core.text import Json
from plainloop.errors import ModelError, PlainloopError
from plainloop.providers.model import Model
from plainloop.providers.request import Requests
from plainloop.providers.wire import Listener
from plainloop.runtime.asking import ask
from plainloop.runtime.blueprint import Blueprint
from plainloop.runtime.calls import Calls
from plainloop.runtime.compacting import Compaction
from plainloop.runtime.inbox import Cancel, cancelled, record_decisions, watch_for_cancel
from plainloop.runtime.journal import Journal
from plainloop.runtime.steering import SetUp, Steering


class Driver:
    def __init__(
        self, agent: Blueprint, journal: Journal, deps: Any, listen: Listener | None
    ) -> None:
        self.agent, self.journal, self.deps, self.listen = agent, journal, deps, listen
        self.state, self.requests = journal.state, Requests()

    async def drive(self) -> None:
        """Run the loop until it ends, or until this task or another process cancels it."""
        loop = asyncio.create_task(self._loop())
        watch = asyncio.create_task(watch_for_cancel(self.journal))
        try:
            await asyncio.wait([loop, watch], return_when=asyncio.FIRST_COMPLETED)
            (loop if loop.done() else watch).result()
        except Cancel as asked:
            await self._stop(loop, *asked.args)
        except asyncio.CancelledError:
            with suppress(PlainloopError):  # a cancelled task must raise that, and nothing else
                await self._stop(loop, {})
            raise
        finally:
            watch.cancel()
            loop.cancel()

    async def _stop(self, loop: asyncio.Task[None], signature: Json) -> None:
        """Open calls stay open, as after a crash: the next resume or message settles them."""
        loop.cancel()
        await asyncio.gather(loop, return_exceptions=True)
        if not self.state.run.end:
            await self.journal.append("end", cancelled(signature))

    async def _loop(self) -> None:
        journal, state, run = self.journal, self.state, self.state.run
        await record_decisions(journal)
        steering = Steering(self.agent, state)
        if changes := self.agent.changes(state, steering.model):
            await journal.append("setup", changes)
        await self._recall()
        while not run.end:
            action, model = steering.next(), steering.model
            match action:
                case SetUp(changes):
                    await journal.append("setup", changes)
                case _ if (model._stated_window or math.inf) < (state.learned_window or math.inf):
                    await journal.append("window", {"tokens": model._stated_window})
                case Ask():
                    await self._ask(model, action)
                case RunCalls(calls) if run.stopping:
                    await journal.append("result", abandoned(calls[0]))
                case RunCalls(calls):
                    await Calls(journal, self.agent, model, self.deps).run(calls)
                    if run.undecided:
                        await journal.append("end", as_record(Finish("waiting")))
                case Compact():
                    await Compaction(journal, self.agent, model, action).run()
                case Note():
                    await journal.append("note", as_record(action))
                case Finish():
                    await journal.append("end", as_record(action))

    async def _ask(self, model: Model, action: Ask) -> None:
        try:
            await ask(self.journal, model, self.requests, action, self.listen)
        except ModelError as error:
            await self.journal.append("end", as_record(Finish("failed", "model_error", str(error))))
            raise

    async def _recall(self) -> None:
        """Memories follow the user's message, where they leave the cached prefix alone."""
        if len(self.state.history) == self.state.run.at + 1:
            for toolkit in self.agent.toolbox.toolkits:
                if text := await toolkit._recall(self.journal):
                    await self.journal.append("note", as_record(Note("memory", text)))
