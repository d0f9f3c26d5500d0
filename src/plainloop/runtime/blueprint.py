"""An agent as the driver needs it: everything that stays the same from run to run."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from plainloop.core import json_steps, prompts
from plainloop.core.budget import Rates
from plainloop.core.calls import public_calls
from plainloop.core.decide import Action, Finish, correct, decide
from plainloop.core.run import Run
from plainloop.core.state import State
from plainloop.core.text import Json, clean, dumps
from plainloop.core.values import Cut, History, Limits, Progress
from plainloop.providers.model import Model
from plainloop.runtime.toolbox import Toolbox
from plainloop.tool import definition
from plainloop.typed.output import Output

Picker = Callable[[Progress], Model | str | tuple[Model | str, str]]
ModelLike = Model | str | Picker
Policy = Literal["summary", "rule", "window"] | Callable[[History], Cut | Awaitable[Cut]]


@dataclass
class Blueprint:
    model: Model | Picker
    instructions: str
    output: Output
    skip_after_error: bool
    limits: Limits
    name: str | None
    compaction: Policy
    summary_model: Model | None
    toolbox: Toolbox
    flags: Json = field(default_factory=dict)  # set by the command line
    _setups: dict[tuple[object, ...], Json] = field(default_factory=dict, init=False)

    def for_session(self, state: State) -> "Blueprint":
        """With the model and instructions that a fork was given, unless a flag replaces them."""
        changes = {name: value for name, value in state.overrides.items() if name not in self.flags}
        if "model" in changes:
            changes["model"] = Model(changes["model"])
        return replace(self, **changes) if changes else self

    def pick(self, run: Run) -> tuple[Model, str]:
        """The model for the next step, and any reason that was given for it."""
        if isinstance(self.model, Model):
            return self.model, ""
        picked = self.model(Progress(run.input, run.usage, public_calls(run), list(run.setbacks)))
        model, reason = picked if isinstance(picked, tuple) else (picked, "")
        return model if isinstance(model, Model) else Model(model), str(reason)

    def rates(self, state: State, model: Model) -> Rates:
        return model._rates if state.run.has_cost_limit else Rates()

    def decide(self, state: State, model: Model) -> Action:
        """What core decides, once any answer in it has been checked against the output type."""
        action = decide(state, self.rates(state, model))
        if isinstance(action, Finish) and action.output is not None:
            try:
                self.output.parse(action.output)
            except ValueError as error:
                if action.status == "done":
                    return correct(state, "output", str(error))
                return replace(action, output=None)
        return action

    def changes(self, state: State, model: Model) -> Json:
        """The `setup` record that brings the journal up to date with this code and model."""
        protocol, listed = model._settings.protocol, self.toolbox.listed(state).values()
        # The sets of tools that models define for themselves are too many to keep.
        made = {} if state.defined else self._setups
        if (key := (protocol, *listed)) not in made:
            made[key] = self._setup(protocol, [definition(tool) for tool in listed])
        setup = {**made[key], "model": model._record}
        if self.toolbox.holds_back or state.setup.get("holds_back"):
            setup["holds_back"] = self.toolbox.holds_back
        return {name: value for name, value in setup.items() if state.setup.get(name, ...) != value}

    def _setup(self, protocol: str, tools: list[Json]) -> Json:
        schema = self.output.schema
        parts = [
            prompts.RULES if tools else prompts.RULES_WITHOUT_TOOLS,
            self.instructions.strip(),
            json_steps.instructions(tools) if protocol == "json" else "",
            "" if schema is None else prompts.TYPED_ANSWER.format(schema=dumps(schema)),
        ]
        system = "\n\n".join(filter(None, parts))
        return dict(clean({"system": system, "tools": tools, "output": schema}))
