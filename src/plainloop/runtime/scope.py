"""How plainloop's own tools reach the run that calls them. A user's tools get a Context."""

from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass

from plainloop.core.events import CallState
from plainloop.errors import UsageError
from plainloop.runtime.journal import Journal
from plainloop.tool import Tool


@dataclass(frozen=True)
class Scope:
    journal: Journal
    result_limit: int  # in tokens


current: ContextVar[Scope] = ContextVar("plainloop.scope")


def scope() -> Scope:
    if not (found := current.get(None)):
        raise UsageError("This tool works only when an agent calls it.")
    return found


class Toolkit:
    """Tools that also take part in the run itself."""

    def __iter__(self) -> Iterator[Tool]:
        raise NotImplementedError

    async def _recall(self, journal: Journal) -> str | None:
        """What the model should be told after the user's message."""
        return None

    async def _observe(self, journal: Journal, call: CallState) -> None:
        """Called when any tool has succeeded."""
