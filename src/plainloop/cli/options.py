"""The flags that choose an agent, and the agent that they make."""

import copy
import dataclasses
import logging
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from plainloop.agent import Agent
from plainloop.cli.agent_file import load_agent
from plainloop.cli.environment import data_folder, default_model
from plainloop.cli.terminal import say
from plainloop.core.values import Limits
from plainloop.errors import UsageError
from plainloop.providers.model import Model
from plainloop.stores import open_store


@Parameter(name="*", negative="")
@dataclass(frozen=True, kw_only=True)
class Options:
    model: Annotated[str | None, Parameter(alias="-m")] = None
    """VENDOR:MODEL, or local. By default PLAINLOOP_MODEL, then the first key found, then local."""
    agent: str | None = None
    """FILE.py or FILE.py:NAME that defines the agent. By default, one with the built-in tools."""
    store: str | None = None
    """The SQLite file for sessions. By default the agent's own, or one in your data folder."""
    instructions: str | None = None
    """Instructions, in place of the agent's own."""
    base_url: str | None = None
    """Where the model is served."""
    protocol: Literal["native", "json"] | None = None
    """Use json for a model that is weak at native tool calls."""
    window: int | None = None
    """The model's context size, in tokens."""
    steps: int | None = None
    """Stop after this many model turns."""
    tokens: int | None = None
    """Stay within this many tokens."""
    cost: float | None = None
    """Stay within this many US dollars."""
    seconds: float | None = None
    """Stop after this long."""
    debug: bool = False
    """Show each raw request and reply."""

    def load(self) -> Agent[Any]:
        logger = logging.getLogger("plainloop")
        logger.handlers, logger.propagate = [_DebugHandler()], False
        logger.setLevel(logging.DEBUG if self.debug else logging.WARNING)
        if self.agent:
            agent = copy.copy(load_agent(self.agent))
            if not self.model and (self.base_url or self.protocol or self.window):
                raise UsageError(
                    "With --agent, the flags --base-url, --protocol and --window need -m."
                )
        else:
            from plainloop.tools import calculate, get_current_time, get_weather

            agent = Agent(self.chosen_model(), tools=[calculate, get_current_time, get_weather])
        changes: dict[str, Any] = (
            {"model": self.chosen_model()} if self.agent and self.model else {}
        )
        if self.instructions is not None:
            changes["instructions"] = self.instructions
        agent._blueprint = dataclasses.replace(agent._blueprint, **changes)
        if self.store or not agent._store.location:
            agent._store = open_store(self.store or data_folder() / "sessions.db")
        return agent

    def chosen_model(self) -> Model:
        spec = self.model or default_model()
        return Model(spec, base_url=self.base_url, protocol=self.protocol, window=self.window)

    def limits(self, others: Limits) -> Limits | None:
        given = {name: getattr(self, name) for name in ("steps", "tokens", "cost", "seconds")}
        given = {name: value for name, value in given.items() if value is not None}
        return dataclasses.replace(others, **given) if given else None


class _DebugHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.DEBUG:  # a warning is shown from its event
            say(self.format(record), "dim")
