"""A run that this process is working on: the journal's facts, joined to today's code.

Nothing here outlives the process. What must survive a crash goes into the journal.

In the runtime, `active` is one of these, and `run` is what its records say. Extensions get
neither: their `run` is a RunView.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from plainloop.core.conversation import CallState
from plainloop.core.decide import Compact
from plainloop.core.state import Run
from plainloop.providers.model import Model
from plainloop.providers.request import Requests
from plainloop.runtime.extension import Chain, Extension, Setup
from plainloop.runtime.journal import Journal
from plainloop.runtime.run_view import RunView
from plainloop.tool import Tool
from plainloop.typed.answer_schema import misfit
from plainloop.typed.context import Context

if TYPE_CHECKING:
    from plainloop.runtime.config import AgentConfig


@dataclass(frozen=True)
class Caller:
    """What a run gets from whoever started it: the user's code, or a call in another run."""

    deps: Any = None
    meters: tuple[Extension, ...] = ()  # around every request of the whole tree, such as a quota
    parent: "ActiveRun | None" = None


class ActiveRun:
    """An agent's run or a flow's."""

    model: Model  # of an agent's next request, once `set_up` has chosen it

    def __init__(self, journal: Journal, caller: Caller, chain: Chain) -> None:
        self.journal = journal
        self.state = journal.state
        self.caller = caller
        self.chain = chain
        self.tools: dict[str, Tool] = {}  # that its open calls can reach
        self.skip_after_error = False

    @property
    def run(self) -> Run:
        return self.state.run

    def context(self, call: CallState | None = None) -> Context:
        key = self.run.key_of(call) if call else self.run.key_prefix
        return Context(self.journal.session, self.journal.user, self.caller.deps, key)

    def with_tool(self, tool: Tool) -> "ActiveRun":
        """For a flow's step, which brings its own tool."""
        active = ActiveRun(self.journal, self.caller, self.chain)
        active.tools = {tool.name: tool}
        return active

    def as_caller(self) -> Caller:
        return Caller(self.caller.deps, self.caller.meters, parent=self)

    def watchers(self, hook: str) -> list[tuple[Extension, "ActiveRun"]]:
        """Each extension with that text or call hook, and the run that it was given to.

        This run's own come first, and the top run's last, so the top has the last word.
        """
        above = self.caller.parent.watchers(hook) if self.caller.parent else []
        if not self.chain.having[hook]:
            return above
        own = [
            (extension, self)
            for extension in self.chain.having[hook]
            if not any(extension is other for other, _ in above)
        ]
        return own + above


class AgentRun(ActiveRun):
    def __init__(self, journal: Journal, caller: Caller, agent: "AgentConfig") -> None:
        super().__init__(journal, caller, agent.chain)
        self.agent = agent
        self.skip_after_error = agent.skip_after_error
        self.setup: Setup | None = None  # the last that was journalled
        self.has_earlier_tools = False  # `tools` are those of a reply from before a resume
        self.requests = Requests()
        self.preparers = self._with_views("prepare")
        self.deciders = self._with_views("decide")

    def _with_views(self, hook: str) -> list[tuple[Extension, RunView]]:
        chain = self.chain
        return [(one, RunView(self, chain.name_of(one))) for one in chain.having[hook]]

    def close(self) -> None:
        """Undo the reference cycles, so that a long history is freed at once."""
        self.preparers = self.deciders = []
        self.run.forget_tallies()

    async def begin(self) -> None:
        """plainloop's own extensions may have work to do first, such as recalling memories."""
        if not self.run.stopped:
            for extension in self.chain.having["_begin"]:
                await extension._begin(self)

    async def compact(self, action: Compact) -> None:
        """The kernel never asks for one. The extension that did carries it out."""
        for extension in self.chain.having["_compact"]:
            await extension._compact(self, action)

    def answer_problem(self, text: str) -> str | None:
        """What to change in an answer that does not fit the output type, or the run's schema."""
        output, schema = self.agent.output, self.run.answer_schema
        problem = output.problem(text)
        if problem is not None or schema is None:
            return problem
        return misfit(schema, output.as_given_out(text))

    @property
    def listed(self) -> list[str]:
        """The names of the tools that its next request lists."""
        return [tool.name for tool in self.setup.tools] if self.setup else []
