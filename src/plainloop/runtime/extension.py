"""The one seam. Extensions decide, only the journal remembers, and only the core renders.

- An extension returns a value, and the loop records what comes of it. It never sees a request's
  bytes, so every request can be rebuilt without it.
- `prepare` and `decide` steer one agent. Resume and replay call them again, so they do no I/O.
- The text and call hooks may do I/O, and cover every run below theirs too. See hooks.py.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from plainloop.core.conversation import CallState
from plainloop.core.decide import Action, Ask, Compact, Finish, WrapUp
from plainloop.core.records import ReplyData
from plainloop.core.values import Call
from plainloop.providers.model import Model
from plainloop.tool import Tool, collect

if TYPE_CHECKING:
    from plainloop.runtime.active import ActiveRun, AgentRun
    from plainloop.runtime.ask import Request
    from plainloop.runtime.run_view import RunView


class Stop(Exception):
    """Raise it in an extension or a tool. The run ends as `stopped`, for good.

    A run that has only stopped at a limit has the same status, but can be resumed.
    """

    def __init__(self, detail: str = "The run was stopped.") -> None:
        super().__init__(detail)
        self.detail = str(detail)


def stop_in(error: object) -> Stop | None:
    """The error if it is a Stop, or one that a TaskGroup has gathered."""
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(stop_in, error.exceptions)), None)
    return error if isinstance(error, Stop) else None


@dataclass(frozen=True)
class Deny:
    """The call does not run. The model is told the reason."""

    reason: str


@dataclass(frozen=True)
class Confirm:
    """The call waits for a person, who is shown the reason."""

    reason: str


@dataclass(frozen=True)
class Setup:
    """What the next request is made with. Change it with `dataclasses.replace`."""

    model: Model
    instructions: str
    tools: Sequence[Tool]
    held_back: Sequence[Tool] = ()  # not listed in the request, but open to `call_tool`
    reason: str = ""  # why this model, for the journal

    def __post_init__(self) -> None:
        if isinstance(self.model, str):
            object.__setattr__(self, "model", Model(self.model))
        tools = tuple(self.tools)
        if not all(isinstance(tool, Tool) for tool in tools):
            tools = tuple(collect(tools).values())
        object.__setattr__(self, "tools", tools)


NewText = str | Awaitable[str | None] | None
Objection = dict[str, Any] | Deny | Confirm | None
Proceed = Callable[["Request"], Awaitable[ReplyData | None]]


class Extension:
    """Override what you need. Returning None leaves things as they are.

    One object serves every run, so it keeps no run's state. The text and call hooks can set
    `run.facts`, which last for the whole session, and any hook can read them.
    """

    timeout: float | None = 30  # seconds for each text or call hook

    @property
    def name(self) -> str:
        """By which the journal knows it. Set it, to rename the class without stranding runs."""
        return str(vars(self).get("name") or type(self).__name__)

    @name.setter
    def name(self, name: str) -> None:
        vars(self)["name"] = name

    def prepare(self, run: "RunView", setup: Setup) -> Setup | None:
        """The model, instructions and tools of the next request. A change is journalled."""
        return None

    def decide(self, run: "RunView", action: Ask | WrapUp | Finish) -> Action | None:
        """Another Ask, WrapUp or Finish in place of this one, or a Note to come first.

        An Ask in place of an answer becomes a Note to carry on. Once a run is wrapping up, only a
        Finish is heeded.
        """
        return None

    def on_message(self, run: "RunView", text: str) -> NewText:
        """New text for a message, before it is stored or sent."""
        return None

    def on_reply(self, run: "RunView", text: str) -> NewText:
        """New text for what a model has said or thought, before it is stored or streamed."""
        return None

    def on_result(self, run: "RunView", call: Call, text: str) -> NewText:
        """New text for a call's result or error, before it is stored or sent."""
        return None

    def before_call(self, run: "RunView", call: Call) -> Objection | Awaitable[Objection]:
        """New arguments, a Deny or a Confirm. Nothing here can waive an approval.

        It is called again after an approval, when only a Deny counts. It is not called for a call
        that runs again after a crash because that is safe.
        """
        return None

    # The rest are for plainloop's own extensions, and may change.

    async def _begin(self, active: "AgentRun") -> None:
        """At each start and resume, before the first action."""

    async def _around_request(
        self, active: "ActiveRun", request: "Request", proceed: Proceed
    ) -> ReplyData | None:
        """Proceed at most once. With None, the loop decides again, so something must be new."""
        return await proceed(request)

    async def _compact(self, active: "AgentRun", action: Compact) -> None:
        """Carry out the Compact that this extension's `decide` gave."""

    def _result_limit(self, active: "ActiveRun") -> int:
        """The most that one result may add to a request, in tokens."""
        raise NotImplementedError

    def _excerpt(self, active: "ActiveRun", call: CallState, text: str) -> str | None:
        """What the model is shown in place of a result that is over that limit."""
        return None

    async def _after_call(self, active: "ActiveRun", call: CallState) -> None:
        """When a call has succeeded, and its result is recorded."""


STEERING_HOOKS = "prepare", "decide"
TREE_HOOKS = "on_message", "on_reply", "on_result", "before_call"
_OWN_HOOKS = "_begin", "_around_request", "_compact", "_result_limit", "_excerpt", "_after_call"


def overrides(extension: Extension, hook: str) -> bool:
    is_inherited = getattr(type(extension), hook) is getattr(Extension, hook)
    return hook in vars(extension) or not is_inherited


class Chain:
    """Extensions in their order, sorted once by hook, so that a step calls only those in use."""

    def __init__(self, extensions: Iterable[Extension], guards: Iterable[Extension] = ()) -> None:
        """`guards` are another agent's. Only their text and call hooks count, and come last."""
        extensions = list(extensions)
        guards = list(guards)
        self._names: dict[int, str] = {}
        seen: Counter[str] = Counter()
        for extension in {id(one): one for one in (*guards, *extensions)}.values():
            seen[extension.name] += 1
            number = seen[extension.name]
            self._names[id(extension)] = extension.name + (f"#{number}" if number > 1 else "")
        self.having = {
            hook: [extension for extension in extensions if overrides(extension, hook)]
            for hook in (*STEERING_HOOKS, *TREE_HOOKS, *_OWN_HOOKS)
        }
        if guards:
            for hook in TREE_HOOKS:
                own = [one for one in self.having[hook] if one not in guards]
                self.having[hook] = own + [guard for guard in guards if overrides(guard, hook)]

    def name_of(self, extension: Extension) -> str:
        """Its name, with a number if an earlier one has the same."""
        return self._names[id(extension)]
