"""The Agent: a model, its tools and its limits. Every way to run one goes through one loop."""

import inspect
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from typing_extensions import TypeForm, TypeVar

from plainloop.core.options import checked_options
from plainloop.core.prompts import Prompts
from plainloop.core.text import clean
from plainloop.core.values import Limits
from plainloop.errors import UsageError
from plainloop.extensions.defaults import chain_of, checked_extensions
from plainloop.extensions.models import ModelFunction
from plainloop.file import File
from plainloop.providers.model import Model
from plainloop.runnable import Runnable
from plainloop.runtime.config import AgentConfig, Instructions, ModelLike, Policy, ToolsFunction
from plainloop.runtime.extension import Extension
from plainloop.runtime.handoffs import handoff_tool
from plainloop.runtime.toolbox import Toolbox
from plainloop.stores import open_store
from plainloop.tool import Tool, ToolLike
from plainloop.typed.output import Output
from plainloop.typed.parameters import is_context

T = TypeVar("T", default=str)


@checked_options
class Agent(Runnable[str | bytes | File | Sequence[str | bytes | File], T]):
    """An agent holds no run state, so one object serves any number of runs at once.

    Args:
        model: A spec, a Model, or a function that picks one for each step from the Progress.
        instructions: Added to the system prompt. Text, or a function of the Context.
        tools: Functions, Tools and toolkits, or a function of the Context that gives them.
        store: A SQLite path or a postgresql:// URL. With None, sessions last as long as the agent.
        limits: The bounds on each run.
        output: The type of the answer: anything that pydantic validates.
        name: Labels this agent's events.
        skip_after_error: Once a call fails, leave the later calls of the same reply unrun.
        compaction: How a long history is shrunk: summary, rule, window, or a function of History.
        summary_model: The model that writes summaries. By default the agent's own.
        max_tools: With more tools than this, they are held back behind a search tool.
        prompts: Texts to say in place of the loop's own, by name.
        extensions: Hooks into the loop. One that has a default's class takes that one's place.
        without: The classes of default extensions to leave out.
    """

    _runner: AgentConfig

    def __init__(
        self,
        model: ModelLike,
        *,
        instructions: Instructions = "",
        tools: Iterable[ToolLike] | ToolsFunction = (),
        store: str | os.PathLike[str] | None = None,
        limits: Limits = Limits(),
        output: TypeForm[T] = cast(Any, str),
        name: str | None = None,
        skip_after_error: bool = False,
        compaction: Policy = "summary",
        summary_model: Model | str | None = None,
        max_tools: int | None = 50,
        prompts: Mapping[str, str] = {},
        extensions: Iterable[Extension] = (),
        without: Iterable[type[Extension]] = (),
    ) -> None:
        if not (isinstance(instructions, str) or _takes_only_context(instructions)):
            raise UsageError(
                "instructions must be text, or a function of the Context, "
                f"not {type(instructions).__name__}."
            )
        if not callable(compaction) and compaction not in ("summary", "rule", "window"):
            raise UsageError(
                f'compaction must be "summary", "rule", "window" or a function, not {compaction!r}.'
            )
        if max_tools is not None and not (isinstance(max_tools, int) and max_tools >= 0):
            raise UsageError(f"max_tools must be a whole number or None, not {max_tools!r}.")
        Prompts(prompts)  # which refuses a wrong name or placeholder
        given = checked_extensions(extensions)
        chain_start, chain_end = chain_of(given, without)
        if callable(model):  # it comes first, so that all the others see a model
            chain_start = ModelFunction(), *chain_start
        tools_function = cast(ToolsFunction, tools) if _takes_only_context(tools) else None
        self._runner = AgentConfig(
            name=name,
            model=model if callable(model) else _as_model(model),
            instructions=instructions,
            toolbox=Toolbox().adding(() if tools_function else cast(Iterable[ToolLike], tools)),
            tools_function=tools_function,
            prompts=clean(dict(prompts)),
            output=Output(output),
            limits=limits,
            skip_after_error=skip_after_error,
            extensions=given,
            chain_start=chain_start,
            chain_end=chain_end,
            compaction=compaction,
            summary_model=None if summary_model is None else _as_model(summary_model),
            max_tools=max_tools,
        )
        self._store = open_store(store)

    @checked_options
    def as_handoff(self, name: str, description: str) -> Tool:
        """A tool that gives this agent the whole conversation, for this run and later messages."""
        if not self.name:
            raise UsageError("An agent that takes a conversation over needs a name.")
        return handoff_tool(name, description, lambda: self._runner)

    def add_tools(self, *tools: ToolLike) -> None:
        """From the next `run` or `resume` on, in every session."""
        self._runner = replace(self._runner, toolbox=self._runner.toolbox.adding(tools))

    def remove_tools(self, *tools: str | ToolLike) -> None:
        """By name, or as they were given. A run that is under way keeps its tools."""
        self._runner = replace(self._runner, toolbox=self._runner.toolbox.without(tools))


def _as_model(model: Model | str) -> Model:
    return model if isinstance(model, Model) else Model(model)


def _takes_only_context(function: object) -> bool:
    """Tells a function of the Context from a tool that was given without its list."""
    if not callable(function) or isinstance(function, Tool | type | Iterable):
        return False
    signature = inspect.signature(function)
    try:
        signature.bind("context")
    except TypeError:
        return False
    first = next(iter(signature.parameters.values()))
    return first.annotation in (first.empty, Any) or is_context(function, first)
