"""How plainloop's own tools reach the run that calls them. A user's tools get a Context."""

from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

from plainloop.core.events import CallState
from plainloop.core.state import State
from plainloop.errors import UsageError
from plainloop.runtime.inner import Inner
from plainloop.runtime.journal import Journal
from plainloop.tool import Tool


@dataclass(frozen=True)
class Scope:
    journal: Journal
    result_limit: int  # in tokens
    tools: dict[str, Tool]
    inner: Inner
    deps: Any


current: ContextVar[Scope] = ContextVar("plainloop.scope")


def scope() -> Scope:
    if not (found := current.get(None)):
        raise UsageError("This tool works only when an agent calls it.")
    return found


class Offer(NamedTuple):
    """A server's tool. Its name there may be one that no provider takes, or that is in use."""

    server: str
    name: str
    tool: Tool


class Toolkit:
    """Built-in tools that belong together, and that may take part in the run itself."""

    _tools: Sequence[Tool] = ()
    _remote = False  # its tools are known only once `_offers` has been asked

    def __iter__(self) -> Iterator[Tool]:
        return iter(self._tools)

    async def _offers(self) -> list[Offer]:
        return []

    def _defined(self, state: State) -> list[Tool]:
        """The tools that belong to this session alone."""
        return []

    async def _recall(self, journal: Journal) -> str | None:
        """What the model should be told after the user's message."""
        return None

    async def _observe(self, journal: Journal, call: CallState) -> None:
        """Called when any tool has succeeded."""
