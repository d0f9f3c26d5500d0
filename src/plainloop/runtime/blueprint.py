"""An agent as the driver needs it: everything that stays the same from run to run."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from plainloop.core import prompts, steps
from plainloop.core.budget import Rates
from plainloop.core.calls import public_calls
from plainloop.core.decide import Action, Finish, correct, decide
from plainloop.core.state import Run, State
from plainloop.core.text import Json, clean, dumps
from plainloop.core.values import Cut, History, Limits, Progress
from plainloop.providers.model import Model
from plainloop.runtime.reader import reader
from plainloop.runtime.scope import Toolkit
from plainloop.tool import Tool, ToolLike, collect, definition
from plainloop.typed.output import Output

ModelLike = Model | str | Callable[[Progress], Model | str]
Policy = Literal["summary", "rule", "window"] | Callable[[History], Cut | Awaitable[Cut]]


@dataclass
class Blueprint:
    model: Model | Callable[[Progress], Model | str]
    instructions: str
    output: Output
    skip_after_error: bool
    limits: Limits
    name: str | None
    compaction: Policy
    summary_model: Model | None
    tools: dict[str, Tool] = field(default_factory=dict)
    toolkits: list[Toolkit] = field(default_factory=list)
    flags: Json = field(default_factory=dict)  # set by the command line
    _setups: dict[tuple[str, int], Json] = field(default_factory=dict, init=False)

    def adding(self, given: list[ToolLike]) -> "Blueprint":
        kits = [*self.toolkits, *(item for item in given if isinstance(item, Toolkit))]
        return replace(self, tools=collect([*self.tools.values(), *given]), toolkits=kits)

    def for_session(self, state: State) -> "Blueprint":
        """With the model and instructions that a fork was given, unless a flag replaces them."""
        changes = {name: value for name, value in state.overrides.items() if name not in self.flags}
        if "model" in changes:
            changes["model"] = Model(changes["model"])
        return replace(self, **changes) if changes else self

    def pick(self, run: Run) -> Model:
        if isinstance(self.model, Model):
            return self.model
        picked = self.model(Progress(run.input, run.usage, public_calls(run)))
        return picked if isinstance(picked, Model) else Model(picked)

    def tools_for(self, state: State) -> dict[str, Tool]:
        """An agent with no tools gets no reader either: its model may not take any."""
        if not (state.stored and self.tools) or prompts.READER in self.tools:
            return self.tools
        return {**self.tools, prompts.READER: reader()}

    def rates(self, state: State, model: Model) -> Rates:
        return model._rates if state.run.limits.cost else Rates()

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
        setup = self._setup(model, self.tools_for(state)).items()
        return {name: value for name, value in setup if state.setup.get(name, ...) != value}

    def _setup(self, model: Model, offered: dict[str, Tool]) -> Json:
        protocol = model._settings.protocol
        if (key := (protocol, len(offered))) not in self._setups:
            tools, schema = [definition(tool) for tool in offered.values()], self.output.schema
            parts = [
                prompts.RULES if tools else prompts.RULES_WITHOUT_TOOLS,
                self.instructions.strip(),
                steps.instructions(tools) if protocol == "json" else "",
                "" if schema is None else prompts.TYPED_ANSWER.format(schema=dumps(schema)),
            ]
            system = "\n\n".join(filter(None, parts))
            self._setups[key] = clean({"system": system, "tools": tools, "output": schema})
        return {**self._setups[key], "model": model._record}
