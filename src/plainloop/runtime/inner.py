"""The calls that one call makes: journalled, gated and run as the model's own are.

A call that holds others starts again from its beginning after a crash or an approval. Each call
that it has already finished is then answered from the journal.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from plainloop.core.calls import with_inner
from plainloop.core.events import CallState
from plainloop.core.text import Json
from plainloop.runtime.invoke import Failure, Unwind
from plainloop.runtime.journal import Journal

MAX_DEPTH = 8
MAX_CALLS = 1000  # inside one of the model's calls, at any depth


@dataclass
class Inner:
    journal: Journal
    holder: CallState
    run: Callable[[list[CallState]], Awaitable[None]]
    made: int = 0

    async def call(self, name: str, arguments: Json) -> CallState:
        """The finished call. If it has to wait for a person, the holder is left, still open."""
        holder, self.made = self.holder, self.made + 1
        if is_new := self.made > len(holder.inner):
            self._check_limits()
        elif (known := holder.inner[self.made - 1]).name != name or known.proposed != arguments:
            raise Failure("Stopped: on being resumed, it made other calls than before.", "unknown")
        try:
            if is_new:
                record = {"id": f"{holder.id}.{self.made}", "parent": holder.id, "name": name}
                await self.journal.append("inner", {**record, "arguments": arguments})
            if not (call := holder.inner[self.made - 1]).status:
                await self.run([call])
        except Exception as error:  # the store's failure, or a cancel, is not the tool's
            raise Unwind(error) from None
        if not call.status:
            raise Unwind
        return call

    def _check_limits(self) -> None:
        root_id, *steps = self.holder.id.split(".")
        root = next(call for call in self.journal.state.run.open_calls if call.id == root_id)
        if len(steps) >= MAX_DEPTH:
            raise Failure(f"Stopped: tools may call one another only {MAX_DEPTH} deep.")
        if len(with_inner(root.inner)) >= MAX_CALLS:
            raise Failure(f"Stopped: one call may make only {MAX_CALLS:,} others.")
