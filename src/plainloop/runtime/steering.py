"""The next action of a run, with its model picked and the journal's setup brought up to date."""

from dataclasses import dataclass

from plainloop.core.decide import Action, Ask
from plainloop.core.fitting import Compact
from plainloop.core.state import State
from plainloop.core.text import Json
from plainloop.runtime.blueprint import Blueprint


@dataclass(frozen=True)
class SetUp:
    changes: Json


class Steering:
    """It does no I/O, so a replay takes the same turns as the driver."""

    def __init__(self, agent: Blueprint, state: State) -> None:
        self.agent, self.state = agent, state
        self._set_up_for: object = None
        self._pick()

    def next(self) -> Action | SetUp:
        state = self.state
        if self._set_up_for != (basis := (self.model, state.stored, state.defined)):
            self._set_up_for = basis
            if changes := self.agent.changes(state, self.model):
                return SetUp(changes)
        action = self.agent.decide(state, self.model)
        if isinstance(action, Ask | Compact) and self._picked_at != state.run.usage.steps:
            self._pick()
            return self.next()  # the window or the price may differ
        return action

    def _pick(self) -> None:
        self.model, self._picked_at = self.agent.pick(self.state.run), self.state.run.usage.steps
