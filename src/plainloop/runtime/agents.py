"""An agent as a Runner."""

from collections.abc import Iterable
from typing import Any

from plainloop.core.state import State
from plainloop.core.text import Json
from plainloop.errors import UsageError
from plainloop.providers.model import Model
from plainloop.runtime.blueprint import Blueprint
from plainloop.runtime.driver import Driver
from plainloop.runtime.journal import Journal
from plainloop.tool import Tool
from plainloop.typed.content import TooLarge, is_image, to_content
from plainloop.typed.context import Context


class AgentProgram(Blueprint):
    is_flow = False

    @property
    def tools(self) -> list[Tool] | None:
        return list(self.toolbox.tools.values()) if self.toolbox.connected else None

    async def connect(self) -> None:
        await self.toolbox.connect()

    def check_prices(self) -> None:
        for given in (self.model, self.summary_model):
            for model in given._with_fallbacks if isinstance(given, Model) else ():
                _ = model._rates

    def message(self, input: Any, require: Iterable[str]) -> Json:
        parts = input if isinstance(input, list) else [input]
        if not all(isinstance(p, str) or (isinstance(p, bytes) and is_image(p)) for p in parts):
            raise UsageError("The input must be text, an image's bytes, or a list of those.")
        try:
            whole = to_content(*parts)
        except TooLarge as error:
            raise UsageError(f"The input is too large: {error}.") from None
        if not whole.text.strip():
            raise UsageError("The input is empty. Say what the agent should do.")
        names = [require] if isinstance(require, str) else list(require)
        if unknown := [str(name) for name in names if name not in self.toolbox.tools]:
            raise UsageError(
                f"require takes tools' names, and this agent lacks: {', '.join(unknown)}."
            )
        return {"text": whole.text, "images": whole.images, "require": names}

    async def tools_for(self, state: State, context: Context) -> dict[str, Tool]:
        await self.connect()
        return self.toolbox.callable(state)

    async def work(self, journal: Journal, deps: Any) -> None:
        await Driver(self.for_session(journal.state), journal, deps).drive()

    def answer(self, text: str) -> Any:
        return self.output.parse(text)
