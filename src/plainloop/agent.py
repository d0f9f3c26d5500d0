"""The Agent: a model, its tools and its limits. Every way to run one goes through one driver."""

import os
from collections.abc import AsyncGenerator, Iterable, Mapping
from dataclasses import replace
from typing import Any, Generic, TypedDict, Unpack, cast

from typing_extensions import TypeForm, TypeVar

from plainloop.core.values import Event, Limits, Result
from plainloop.errors import UsageError
from plainloop.memory.memories import Memories
from plainloop.providers.model import Model
from plainloop.runtime.blocking import block_on
from plainloop.runtime.blueprint import Blueprint, ModelLike, Policy
from plainloop.runtime.inbox import cancel, decisions
from plainloop.runtime.toolbox import Toolbox
from plainloop.runtime.turns import Emit, Input, Turn, events_of
from plainloop.sessions import Sessions
from plainloop.stores import open_store
from plainloop.tool import ToolLike
from plainloop.typed.output import Output

T = TypeVar("T", default=str)


class _Caller(TypedDict, total=False):
    user: str | None  # session ids and keys are unique within a user
    deps: Any  # the caller's own objects, for tools; never stored
    limits: Limits | None  # in place of the agent's


class _Message(_Caller, total=False):
    session: str | None  # the conversation to add to; a new one by default
    key: str | None  # the same key twice is the same run
    require: Iterable[str]  # tools that must have succeeded before the run counts as done


class _Resumption(_Caller, total=False):
    approve: Iterable[str]  # ids from `Result.pending`
    deny: Mapping[str, str]  # id -> the reason, which the model is told
    edit: Mapping[str, Mapping[str, Any]]  # id -> the arguments to approve in place of the model's
    reason: str | None  # for an approval or an edit
    by: str | None  # who decided, for the audit log; by default the login name


class Agent(Generic[T]):
    """An agent holds no run state, so one object serves any number of runs at once.

    Args:
        model: A spec, a Model, or a function that picks one for each step from the Progress.
        instructions: Added to the system prompt.
        tools: Functions, Tools and toolkits.
        store: The path of a SQLite file. With None, sessions last as long as this object.
        limits: The bounds on each run.
        output: The type of the answer: anything that pydantic validates.
        name: Labels this agent's events.
        skip_after_error: Once a call fails, leave the later calls of the same reply unrun.
        compaction: How a long history is shrunk: summary, rule, window, or a function of History.
        summary_model: The model that writes summaries. By default the agent's own.
        max_tools: With more tools than this, they are held back behind a search tool.
    """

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
        self._blueprint = Blueprint(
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

    @property
    def name(self) -> str | None:
        return self._blueprint.name

    @property
    def sessions(self) -> Sessions:
        """The sessions in this agent's store, to list, inspect, fork and export."""
        return Sessions._of(self._store)

    @property
    def memories(self) -> Memories:
        """What is remembered in this agent's store, to list, search, edit and delete."""
        return Memories._of(self._store)

    def add_tools(self, *tools: ToolLike) -> None:
        """From the next `run` or `resume` on, in every session."""
        self._blueprint = replace(self._blueprint, toolbox=self._blueprint.toolbox.adding(tools))

    def remove_tools(self, *tools: str | ToolLike) -> None:
        """By name, or as they were given. A run that is under way keeps its tools."""
        self._blueprint = replace(self._blueprint, toolbox=self._blueprint.toolbox.without(tools))

    async def run(self, input: Input, **options: Unpack[_Message]) -> Result[T]:
        """Send a message, and work until there is an answer or a reason to stop."""
        return await self._start(None, input, **options)

    def run_sync(self, input: Input, **options: Unpack[_Message]) -> Result[T]:
        return block_on(self.run(input, **options))

    def stream(self, input: Input, **options: Unpack[_Message]) -> AsyncGenerator[Event]:
        """Like `run`, as events. The last is `end`, whose data is the Result."""
        return events_of(lambda emit: self._start(emit, input, **options))

    async def resume(self, session: str, **options: Unpack[_Resumption]) -> Result[T]:
        """Record any decisions, and carry on the session's last run.

        With no decisions, a run that is waiting or done is returned as it is.
        """
        return await self._resume(None, session, **options)

    def resume_sync(self, session: str, **options: Unpack[_Resumption]) -> Result[T]:
        return block_on(self.resume(session, **options))

    async def cancel(self, session: str, *, user: str | None = None, by: str | None = None) -> bool:
        """Stop the session's run, in whichever process it is. False if it had already ended."""
        return await cancel(self._store, user, session, by)

    def cancel_sync(self, session: str, *, user: str | None = None, by: str | None = None) -> bool:
        return block_on(self.cancel(session, user=user, by=by))

    async def _start(
        self,
        emit: Emit | None,
        input: Input,
        session: str | None = None,
        key: str | None = None,
        require: Iterable[str] = (),
        **caller: Unpack[_Caller],
    ) -> Result[T]:
        turn = Turn(self._blueprint, self._store, emit, **caller)
        return await turn.start(input, session, key, require)

    async def _resume(
        self,
        emit: Emit | None,
        session: str,
        user: str | None = None,
        deps: Any = None,
        limits: Limits | None = None,
        **choices: Any,
    ) -> Result[T]:
        turn = Turn(self._blueprint, self._store, emit, user, deps, limits)
        return await turn.resume(session, decisions(**choices))
