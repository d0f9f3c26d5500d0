"""The calls that one call makes: journalled, gated and run as the model's own are.

A call that holds others starts again from its beginning after a crash or an approval. Each call
that it has already finished is then answered from the journal.
"""

from plainloop.core.conversation import CallState
from plainloop.core.records import SubcallData
from plainloop.core.results import with_subcalls
from plainloop.core.text import Json
from plainloop.runtime.calls import run_calls
from plainloop.runtime.invoke import Failure, Unwind
from plainloop.runtime.scope import CallScope

MAX_DEPTH = 8
MAX_CALLS = 1000  # inside one of the model's calls, at any depth


class Subcalls:
    def __init__(self, scope: CallScope) -> None:
        self._active = scope.active
        self._parent = scope.call
        self._made = 0

    async def call(self, name: str, arguments: Json) -> CallState:
        """The finished call. If it has to wait for a person, the parent is left, still open."""
        call = await self._next(name, arguments)
        try:
            if not call.status:
                await run_calls(self._active, [call])
        except Exception as error:  # the store's failure, or a cancel, is not the tool's
            raise Unwind(error) from None
        if self._active.run.stopped:
            raise Failure("Stopped, because the run was.")
        if not call.status:
            raise Unwind
        return call

    async def _next(self, name: str, arguments: Json) -> CallState:
        parent = self._parent
        self._made += 1
        if self._made <= len(parent.subcalls):
            known = parent.subcalls[self._made - 1]
            if known.name != name or known.proposed != arguments:
                text = "Stopped: on being resumed, it made other calls than before."
                raise Failure(text, "unknown")
            return known

        self._check_limits()
        id = f"{parent.id}.{self._made}"
        record = SubcallData(id=id, parent=parent.id, name=name, arguments=arguments)
        try:
            await self._active.journal.append("inner", record)
        except Exception as error:
            raise Unwind(error) from None
        return parent.subcalls[-1]

    def _check_limits(self) -> None:
        top_id, *levels = self._parent.id.split(".")
        top = self._active.run.open_call(top_id)
        if len(levels) >= MAX_DEPTH:
            raise Failure(f"Stopped: tools may call one another only {MAX_DEPTH} deep.")
        if len(with_subcalls(top.subcalls)) >= MAX_CALLS:
            raise Failure(f"Stopped: one call may make only {MAX_CALLS:,} others.")
