"""What agents and flows have in common, which is all that sessions and parents know of them."""

from collections.abc import Iterable
from typing import Any, Protocol

from plainloop.core.decide import Finish, as_record
from plainloop.core.run import Run
from plainloop.core.state import State
from plainloop.core.text import Json
from plainloop.core.values import Limits
from plainloop.errors import ModelError, UsageError
from plainloop.runtime import tracing
from plainloop.runtime.journal import Journal, new_id
from plainloop.runtime.meter import OverQuota
from plainloop.tool import Tool
from plainloop.typed.context import Context
from plainloop.typed.output import Output
from plainloop.typed.stored import Codec


class Runner(Protocol):
    name: str | None
    limits: Limits
    flags: Json  # set by the command line

    @property
    def is_flow(self) -> bool: ...

    @property
    def output(self) -> Output | Codec: ...

    @property
    def tools(self) -> list[Tool] | None:
        """All that it can call, or None if only running it would tell."""

    async def connect(self) -> None: ...

    def check_prices(self) -> None:
        """Refuse a model that a cost limit cannot bound."""

    def message(self, input: Any, require: Iterable[str]) -> Json:
        """The part of a `start` record that comes from the caller."""

    async def tools_for(self, state: State, context: Context) -> dict[str, Tool]:
        """The tools that its open calls would run. Nothing is run or recorded."""

    async def work(self, journal: Journal, deps: Any) -> None:
        """Carry the journal's last run on to an `end` record."""

    def answer(self, text: str) -> Any:
        """A stored output as a value, or a ValueError."""


def opening(name: str | None, key: str | None = None) -> Json:
    return {"run": new_id() + new_id(), "key": key, "agent": name}


def check_kind(runner: Runner, run: Run) -> None:
    if runner.is_flow != run.is_flow:
        kind = "a flow" if run.is_flow else "an agent"
        raise UsageError(f"This run was begun by {kind}. Carry it on with the one that began it.")


async def perform(runner: Runner, journal: Journal, deps: Any) -> None:
    """An error that goes on up to the caller ends each run on its way, ready to be resumed."""
    run, kind = journal.state.run, "workflow" if runner.is_flow else "agent"
    with tracing.span(f"invoke_{kind}", journal.name) as span:
        if span:
            tracing.note(span, {f"{kind}.name": journal.name, "conversation.id": journal.session})
        try:
            await runner.work(journal, deps)
        except OverQuota as error:
            await journal.append("end", as_record(Finish("stopped", "quota", str(error))))
            if run.parent:
                raise
        except (ModelError, UsageError) as error:
            reason = "model_error" if isinstance(error, ModelError) else "usage_error"
            failure = Finish("failed", reason, journal.redact(str(error)))
            await journal.append("end", as_record(failure))
            raise
        if span and run.end and run.end["status"] == "failed":
            tracing.fail(span, run.end["reason"])
