"""The next action of a run, with its model picked and the journal's setup brought up to date."""

from dataclasses import dataclass

from plainloop.core.decide import Action, Ask
from plainloop.core.fitting import Compact
from plainloop.core.state import State
from plainloop.core.text import Json
from plainloop.errors import ModelError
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
        if isinstance(action, Ask | Compact) and self._picked_at != self._moment:
            self._pick()
            return self.next()  # the window or the price may differ
        return action

    def switch(self) -> Json | None:
        """The record that says why the model is not the last one, unless `fall_back` has."""
        was, now = self.state.model.spec, self.model._settings.spec
        if was == now or self.model is not self.first or not (was or self._reason):
            return None
        return {"from": was or None, "to": now, "reason": self._reason or "The agent chose it."}

    def fall_back(self, error: ModelError) -> Json | None:
        """The record that moves the run to the next provider, if this one is down."""
        if not (self.model._fallback and (error.retryable or error.kind == "quota")):
            return None
        was, now = self.model._settings.spec, self.model._fallback._settings.spec
        return {"from": was, "to": now, "reason": str(error), "down": self.first.spec}

    @property
    def _moment(self) -> tuple[int, int]:
        return self.state.run.usage.steps, self.state.run.outages.total()

    def _pick(self) -> None:
        self.first, self._reason = self.agent.pick(self.state.run)
        models = self.first._with_fallbacks
        self.model = models[min(self.state.run.outages[self.first.spec], len(models) - 1)]
        self._picked_at = self._moment
