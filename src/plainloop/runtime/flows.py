"""A flow as a Runner."""

import traceback
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field, replace
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from plainloop.core.budget import is_shared
from plainloop.core.decide import Finish, as_record, stop
from plainloop.core.state import State
from plainloop.core.text import Json, shorten
from plainloop.core.values import Limits
from plainloop.errors import StepFailed, UsageError
from plainloop.runtime.conductor import FlowPass
from plainloop.runtime.invoke import describe
from plainloop.runtime.journal import Journal
from plainloop.tool import Tool
from plainloop.typed.context import Context
from plainloop.typed.parameters import explain
from plainloop.typed.stored import Codec


@dataclass
class FlowRunner:
    code: Callable[[FlowPass, Any], Awaitable[Any]]
    input: Codec
    output: Codec
    name: str | None
    limits: Limits
    default_input: Any  # for a step that gives it none
    flags: Json = field(default_factory=dict)

    is_flow = True
    tools = None

    async def connect(self) -> None:
        """Each of its agents connects when its step is reached."""

    def check_prices(self) -> None:
        """Each agent's price is checked when its step is reached."""

    def message(self, input: Any, require: Iterable[str]) -> Json:
        if require:
            raise UsageError("require is for agents. In a flow, give it to the agent's step.")
        try:
            if isinstance(input, str) and self.input.kind not in (str, Any):
                input = self._from_text(input)
            return {"text": self.input.dump(input), "require": [], "flow": True}
        except ValueError as error:
            raise UsageError(f"The flow cannot take this input: {explain(error)}") from None

    def _from_text(self, text: str) -> Any:
        """A terminal or a model can only give text: JSON, or a value without its quotes."""
        if self.input.kind is bytes:
            return text.encode()
        try:
            return self.input.parse(text)
        except ValueError:
            if text.lstrip().startswith(("{", "[")) and not self._takes_text:
                raise
            return text

    @property
    def _takes_text(self) -> bool:
        kind = self.input.kind
        return get_origin(kind) in (Union, UnionType, Annotated) and str in get_args(kind)

    async def tools_for(self, state: State, context: Context) -> dict[str, Tool]:
        conductor = await self._pass(state, context, None)
        if conductor.error:
            raise UsageError(f"The flow fails before it gets there. {_explain(conductor.error)}")
        return conductor.tools

    async def work(self, journal: Journal, deps: Any) -> None:
        context = Context(journal.session, journal.user, deps, journal.state.run.key_prefix)
        end = as_record(self._end(await self._pass(journal.state, context, journal)))
        if "detail" in end:
            end["detail"] = shorten(journal.redact(end["detail"]), 2000)
        await journal.append("end", end)

    async def _pass(self, state: State, context: Context, journal: Journal | None) -> FlowPass:
        conductor = FlowPass(state, context, journal)
        await conductor.conduct(lambda: self.code(conductor, self.input.load(state.run.input)))
        return conductor

    def _end(self, conductor: FlowPass) -> Finish:
        if error := conductor.error:
            return Finish("failed", "step" if _step_failure(error) else "error", _explain(error))
        if conductor.ended:
            try:
                return Finish("done", output=self.output.dump(conductor.value))
            except ValueError as error:
                return Finish("failed", "output", f"The flow's result cannot be stored: {error}")
        if limit := conductor.limit:
            return replace(stop(limit), shared=is_shared(conductor.run, limit) or None)
        return Finish("waiting")

    def answer(self, text: str) -> Any:
        return self.output.load(text)


def _step_failure(error: BaseException | None) -> StepFailed | None:
    if isinstance(error, BaseExceptionGroup):  # from a TaskGroup
        return _step_failure(error.exceptions[0])
    return error if isinstance(error, StepFailed) else None


def _explain(error: BaseException) -> str:
    if failure := _step_failure(error):
        return str(failure)
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{describe(error)} ({place.name}, line {place.lineno})"
