"""The loop. It does what `decide` says and appends what happened, until the run has an end.

A new run and a resumed one are the same loop: they differ only in what the journal holds.
"""

import math
from functools import partial
from typing import Any

from plainloop.core.budget import has_room, last_share, result_limit, share_of
from plainloop.core.calls import abandoned
from plainloop.core.decide import Ask, Finish, Note, RunCalls, as_record
from plainloop.core.fitting import Compact
from plainloop.core.run import Share
from plainloop.core.text import Json
from plainloop.errors import ModelError
from plainloop.providers.request import Requests
from plainloop.runtime.asking import ask
from plainloop.runtime.blueprint import Blueprint
from plainloop.runtime.calls import Calls
from plainloop.runtime.compacting import Compaction
from plainloop.runtime.journal import Journal
from plainloop.runtime.steering import SetUp, Steering


class Driver:
    def __init__(self, agent: Blueprint, journal: Journal, deps: Any) -> None:
        self.agent, self.journal, self.deps = agent, journal, deps
        self.state, self.requests = journal.state, Requests()
        self.steering = Steering(agent, journal.state)

    async def drive(self) -> None:
        journal, state, run = self.journal, self.state, self.state.run
        self._set_up(self.agent.changes(state, self.steering.model))
        await self._recall()
        while not run.end:
            action, model = self.steering.next(), self.steering.model
            match action:
                case SetUp(changes):
                    self._set_up(changes)
                case _ if (model._stated_window or math.inf) < (state.learned_window or math.inf):
                    journal.add("window", {"tokens": model._stated_window})
                case Ask() | Compact():
                    await self._spend(action)
                case RunCalls(calls) if run.stopping:
                    journal.add("result", abandoned(calls[0]))
                case RunCalls(calls):
                    await self._calls().run(calls)
                    if run.undecided:
                        await journal.append("end", as_record(Finish("waiting")))
                case Note():
                    journal.add("note", as_record(action))
                case Finish():
                    await journal.append("end", as_record(action))

    def _set_up(self, changes: Json) -> None:
        if switch := self.steering.switch():
            self.journal.add("switch", switch)
        if changes:
            self.journal.add("setup", changes)

    def _calls(self) -> Calls:
        agent, state = self.agent, self.state
        self.journal.secrets.update(*(m._secrets for m in self.steering.first._with_fallbacks))
        rates = agent.rates(state, self.steering.model)
        if state.run.parent or state.run.limits.tokens or state.run.limits.cost:
            state.run.kept = last_share(state, rates)
        room = partial(result_limit, state, rates)
        return Calls(self.journal, agent.toolbox, self.deps, room, agent.skip_after_error)

    async def _spend(self, action: Ask | Compact) -> None:
        """Children that run side by side each hold the most that their request can take."""
        journal, state, model = self.journal, self.state, self.steering.model
        share = Share(0, math.inf, math.inf)  # a summary's size is not known yet
        if isinstance(action, Ask):
            share = share_of(state, self.agent.rates(state, model), action.max_tokens)
        if not has_room(state.run, share):
            await journal.replied.wait()
            return  # to decide afresh
        for above in state.run.chain[1:]:
            above.held.append(share)
        try:
            if isinstance(action, Ask):
                await ask(journal, model, self.requests, action)
            else:
                await Compaction(journal, self.agent, model, action).run()
        except ModelError as error:
            if not (switch := self.steering.fall_back(error)):
                raise
            journal.add("switch", switch)
        finally:
            for above in state.run.chain[1:]:
                above.held.remove(share)
                journal.replied.set()
                journal.replied.clear()

    async def _recall(self) -> None:
        """Memories follow the user's message, where they leave the cached prefix alone."""
        if len(self.state.history) == self.state.run.at + 1:
            for toolkit in self.agent.toolbox.toolkits:
                if text := await toolkit._recall(self.journal):
                    self.journal.add("note", as_record(Note("memory", text)))
