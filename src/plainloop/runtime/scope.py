"""How plainloop's own tools reach the run that calls them. A user's tools get a Context."""

from contextvars import ContextVar
from dataclasses import dataclass

from plainloop.core.conversation import CallState
from plainloop.errors import UsageError
from plainloop.runtime.active import ActiveRun
from plainloop.runtime.journal import Journal
from plainloop.typed.content import MAX_TEXT


@dataclass
class CallScope:
    active: ActiveRun
    call: CallState

    def __enter__(self) -> None:
        self._outer = current.set(self)

    def __exit__(self, *_: object) -> None:
        current.reset(self._outer)

    @property
    def journal(self) -> Journal:
        return self.active.journal

    @property
    def result_limit(self) -> int:
        """In tokens. Code can take more than a model."""
        limiting = self.active.chain.having["_result_limit"]
        if limiting and self.call.by_model:
            return limiting[0]._result_limit(self.active)
        return MAX_TEXT


current: ContextVar[CallScope] = ContextVar("plainloop.scope")


def scope() -> CallScope:
    found = current.get(None)
    if not found:
        raise UsageError("This tool works only when an agent calls it.")
    return found
