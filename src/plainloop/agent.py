"""The Agent: a model, its tools and its limits. Every way to run one goes through one driver."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, cast

from typing_extensions import TypeForm, TypeVar

from plainloop.core.values import Limits
from plainloop.errors import UsageError
from plainloop.providers.model import Model
from plainloop.runnable import Runnable
from plainloop.runtime.agents import AgentProgram
from plainloop.runtime.blueprint import ModelLike, Policy
from plainloop.runtime.toolbox import Toolbox
from plainloop.stores import open_store
from plainloop.tool import ToolLike
from plainloop.typed.output import Output

T = TypeVar("T", default=str)


class Agent(Runnable[str | bytes | list[str | bytes], T]):
    """An agent holds no run state, so one object serves any number of runs at once.

    Args:
        model: A spec, a Model, or a function that picks one for each step from the Progress.
        instructions: Added to the system prompt.
        tools: Functions, Tools and toolkits.
        store: A SQLite path or a postgresql:// URL. With None, sessions last as long as the agent.
        limits: The bounds on each run.
        output: The type of the answer: anything that pydantic validates.
        name: Labels this agent's events.
        skip_after_error: Once a call fails, leave the later calls of the same reply unrun.
        compaction: How a long history is shrunk: summary, rule, window, or a function of History.
        summary_model: The model that writes summaries. By default the agent's own.
        max_tools: With more tools than this, they are held back behind a search tool.
    """

    _runner: AgentProgram

    def __init__(
        self,
        model: ModelLike,
        *,
        instructions: str = "",
        tools: Iterable[ToolLike] = (),
        store: str | os.PathLike[str] | None = None,
        limits: Limits = Limits(),
        output: TypeForm[T] = cast(Any, str),
        name: str | None = None,
        skip_after_error: bool = False,
        compaction: Policy = "summary",
        summary_model: Model | str | None = None,
        max_tools: int | None = 50,
    ) -> None:
        if not isinstance(instructions, str):
            raise UsageError(f"instructions must be text, not {type(instructions).__name__}.")
        if not callable(compaction) and compaction not in ("summary", "rule", "window"):
            raise UsageError(
                f'compaction must be "summary", "rule", "window" or a function, not {compaction!r}.'
            )
        if max_tools is not None and not (isinstance(max_tools, int) and max_tools >= 0):
            raise UsageError(f"max_tools must be a whole number or None, not {max_tools!r}.")
        self._runner = AgentProgram(
            model if isinstance(model, Model) or callable(model) else Model(model),
            instructions,
            Output(output),
            skip_after_error,
            limits,
            name,
            compaction,
            summary_model if isinstance(summary_model, Model | None) else Model(summary_model),
            Toolbox(max_tools).adding(tools),
        )
        self._store = open_store(store)

    def add_tools(self, *tools: ToolLike) -> None:
        """From the next `run` or `resume` on, in every session."""
        self._runner = replace(self._runner, toolbox=self._runner.toolbox.adding(tools))

    def remove_tools(self, *tools: str | ToolLike) -> None:
        """By name, or as they were given. A run that is under way keeps its tools."""
        self._runner = replace(self._runner, toolbox=self._runner.toolbox.without(tools))
