"""An agent as the driver needs it: everything that stays the same from run to run."""

from collections.abc import Callable
from dataclasses import dataclass, field

from plainloop.core import prompts, steps
from plainloop.core.text import Json, clean, dumps
from plainloop.core.values import Progress
from plainloop.providers.model import Model
from plainloop.tool import Tool, definition
from plainloop.typed.output import Output

ModelLike = Model | str | Callable[[Progress], Model | str]


@dataclass
class Blueprint:
    model: Model | Callable[[Progress], Model | str]
    instructions: str
    tools: dict[str, Tool]
    output: Output
    skip_after_error: bool
    _setups: dict[str, Json] = field(default_factory=dict, init=False)

    def pick(self, progress: Callable[[], Progress]) -> Model:
        picked = self.model if isinstance(self.model, Model) else self.model(progress())
        return picked if isinstance(picked, Model) else Model(picked)

    def setup(self, model: Model) -> Json:
        """All that a request needs besides the conversation, as it is journalled."""
        protocol = model._settings.protocol
        if protocol not in self._setups:
            tools, schema = [definition(tool) for tool in self.tools.values()], self.output.schema
            parts = [
                prompts.RULES if tools else prompts.RULES_WITHOUT_TOOLS,
                self.instructions.strip(),
                steps.instructions(tools) if protocol == "json" else "",
                "" if schema is None else prompts.TYPED_ANSWER.format(schema=dumps(schema)),
            ]
            system = "\n\n".join(filter(None, parts))
            self._setups[protocol] = clean(
                {
                    "instructions": self.instructions,
                    "system": system,
                    "tools": tools,
                    "output": schema,
                }
            )
        return {**self._setups[protocol], "model": dict(vars(model._settings))}
