"""One run, as the journal has it so far. Runs form a tree: a call may hold a child's run."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from plainloop.core.events import CallState, Content, Reply
from plainloop.core.text import Json
from plainloop.core.values import Limits, Usage
from plainloop.core.visible import Visible

# Reasons for an end that do not follow from anything in the run.
OUTSIDE_CAUSES = "model_error", "usage_error", "quota"


class Share(NamedTuple):
    """A part of the limits that is spoken for."""

    steps: float = 0
    tokens: float = 0
    cost: float = 0


@dataclass(eq=False)
class Run:
    """One message from the user and everything that follows from it."""

    id: str
    key: str | None
    agent: str | None
    input: str
    require: list[str]
    limits: Limits
    own_limits: bool  # given for this run, as opposed to the agent's defaults
    opened: int  # the position of its start, or of its latest resume
    at: int  # the position of its message in the history
    is_flow: bool = False
    parent: "Run | None" = field(default=None, repr=False)
    holder: CallState | None = field(default=None, repr=False)  # the parent's call that made it
    path: tuple[str, ...] = ()  # of its State, from the session's own
    usage: Usage = field(default_factory=Usage)  # with its children's
    steps: int = 0  # replies, with its children's, but without its own wrap-ups
    seconds: float = 0.0
    calls: list[CallState] = field(default_factory=list)
    open_inner: dict[str, CallState] = field(default_factory=dict)  # inside the open calls
    named: dict[str, CallState] = field(default_factory=dict)  # a flow's steps
    open_steps: dict[str, CallState] = field(default_factory=dict)
    ended_steps: dict[str, None] = field(default_factory=dict)  # names, in the order of ending
    last_failures: list[CallState] = field(default_factory=list)  # that no step has followed
    warnings: list[str] = field(default_factory=list)
    told: set[str] = field(default_factory=set)  # the kinds of its notes and warnings
    setbacks: list[str] = field(default_factory=list)  # the kinds of its corrections and hints
    outages: Counter[str] = field(default_factory=Counter)  # fallbacks taken, by first choice
    too_deep: int = 0  # delegations that were refused
    sizes: list[int] = field(default_factory=list)  # of its requests, since any compaction
    slowest_reply: float = 0.0
    asked: tuple[int, float] = (0, 0.0)  # the latest request's max_tokens, and its time
    overflows: int = 0  # in a row
    refused_room: int = 0  # the max_tokens of a request that overflowed, until that is dealt with
    doubted: bool = False  # a request failed with no cause, and a smaller one is being tried
    before_overflow: Visible | None = None  # comes back if no smaller request is taken either
    before_budget: Visible | None = None  # comes back when the run, and so its budget, is over
    reply: Reply | None = None  # the latest, until a note answers it
    faults: int = 0  # replies in a row that made no usable call
    repeats: int = 0  # steps in a row that learned nothing
    last_results: dict[str, Content] = field(default_factory=dict)
    # The root's alone: who asked for each approval in the tree, by its id.
    questions: dict[str, tuple["Run", CallState]] = field(default_factory=dict, repr=False)
    decided: set[str] = field(default_factory=set)  # approval ids
    refused: set[str] = field(default_factory=set)  # calls that a person denied or changed
    denials: Counter[str] = field(default_factory=Counter)  # in a row, by tool
    stopping: str | None = None  # the limit that the wrap-up was asked for
    gave_up: bool = False  # the wrap-up itself ran out of time
    reopened: bool = False  # the model thinks that the run is over, and it is not
    end: Json | None = None
    end_seq: int = 0
    tried_again: bool = False  # a child that has failed, and whose step is open once more
    # These two are about work that is under way, so the driver sets them, and no record does.
    kept: Share = field(default_factory=Share)  # from its children, for its own last answer
    held: list[Share] = field(default_factory=list)  # by its children's requests

    @property
    def chain(self) -> tuple["Run", ...]:
        """Itself, its parent, and so on up."""
        return (self, *self.parent.chain) if self.parent else (self,)

    @property
    def key_prefix(self) -> str:
        """Of its calls' idempotency keys. It begins with the root's id, which a fork changes."""
        return (
            f"{self.parent.key_prefix}-{self.holder.id}" if self.parent and self.holder else self.id
        )

    @property
    def is_step(self) -> bool:
        return bool(self.holder and self.holder.step)

    @property
    def has_cost_limit(self) -> bool:
        return bool(self.limits.cost or (self.parent and self.parent.has_cost_limit))

    @property
    def deadline(self) -> float:
        """When ordinary work ends: early enough for a reply that is under way, and the wrap-up."""
        seconds = self.limits.seconds or math.inf
        return seconds - min(2 * self.slowest_reply, seconds / 2)

    @property
    def open_calls(self) -> list[CallState]:
        calls = self.reply.calls if self.reply else self.open_steps.values()
        return [call for call in calls if call.status is None]

    def open_call(self, id: str) -> CallState:
        known = self.open_inner.get(id) or self.open_steps.get(id)
        return known or next(call for call in self.open_calls if call.id == id)

    def still_open(
        self, calls: Iterable[CallState] | None = None
    ) -> Iterator[tuple["Run", CallState]]:
        """The open calls, or those of them given, and all that are open inside them."""
        for call in self.open_calls if calls is None else calls:
            if call.status is None:
                yield self, call
                yield from self.still_open(call.inner) if call.inner else ()
                yield from call.child.still_open() if call.child else ()

    def waits_in(self, call: CallState) -> bool:
        return any(one.waits for _, one in self.still_open([call]))

    @property
    def undecided(self) -> dict[str, CallState]:
        """The calls that wait for a person, its children's included, by approval id."""
        return {c.approval.id: c for _, c in self.still_open() if c.approval and c.waits}

    def is_at(self, limits: Json) -> bool:
        """Whether it has stopped at one of these limits, so that resuming it is pointless."""
        end = self.end or {}
        own = end.get("reason") in ("steps", "tokens", "cost", "time") and not end.get("shared")
        return own and limits == vars(self.limits)

    @property
    def was_cut_short(self) -> bool:
        """By a crash or an exception, and not by anything that it did itself."""
        return not self.end or self.end.get("reason") in OUTSIDE_CAUSES

    @property
    def is_unfinished(self) -> bool:
        return not self.end or self.end["status"] == "waiting"
