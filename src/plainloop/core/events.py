"""What a journal holds. docs/journal.md lists every record type and its fields."""

import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from plainloop.core.text import Json, parse_json

if TYPE_CHECKING:
    from plainloop.core.run import Run

# Raise this with any change that makes an old journal render to different bytes.
RENDERER = 2

_sorted_json = json.JSONEncoder(sort_keys=True).encode

# Why a reply ended, whatever the provider calls it.
Stop = Literal["end", "length", "refusal", "pause", "overflow", "invalid", "unfinished"]
CallStatus = Literal["ok", "error", "denied", "skipped", "unknown", "pending"]


class Record(NamedTuple):
    seq: int
    type: str
    time: float
    data: Json


@dataclass(frozen=True)
class Settings:
    """A model as resolved from its preset: all that shapes a request, and no address or key."""

    vendor: str
    name: str
    wire: str
    max_tokens: int
    window: int | None = None
    protocol: str = "native"
    stream: bool = True
    fields: Json = field(default_factory=dict)  # sent as they are
    limit_field: str = "max_tokens"
    json_mode: str | None = None  # what `response_format` may ask for
    stream_usage: bool = True  # whether usage has to be asked for in a stream
    images: bool = True
    send_reasoning: bool = True
    bound_reasoning: bool = False  # valid only while everything before it stays the same
    needs_reasoning: bool = False  # a call without `reasoning_content` is refused
    needs_signature: bool = False  # a call without a thought signature is refused
    alternate: bool = False  # a user message may follow only an assistant message
    renderer: int = RENDERER

    @property
    def spec(self) -> str:
        return f"{self.vendor}:{self.name}".rstrip(":")

    @property
    def origin(self) -> tuple[str, ...]:
        """Who can read a reply's reasoning and call ids."""
        return self.vendor, self.name, self.wire, self.protocol


@dataclass
class Content:
    """A user's message, a note from the loop, or what a tool returned."""

    text: str
    images: list[Json] = field(default_factory=list)
    role: Literal["user", "note", "memory"] = "note"
    structured: bool = field(default=False, compare=False)  # the text is JSON for a value


@dataclass
class Approval:
    """A question to a person about one call. Starting the call spends it."""

    id: str
    in_doubt: bool
    preview: str | None  # what the person is shown that the call would do
    decision: Json | None = None


@dataclass
class CallState:
    id: str  # ours: unique in the session
    name: str
    proposed: Json  # the arguments as the model wrote them, which is how it sees them again
    arguments: Json  # as they run: unwrapped, or edited by a person
    provider_id: str = ""
    problem: str | None = None  # why it must not run
    gated: bool = False  # it has needed approval
    approval: Approval | None = None
    edit: Json | None = None  # the decision that changed its arguments
    started: bool = False
    repeatable: bool = False
    status: CallStatus | None = None  # None while it is open
    result: Content = field(default_factory=lambda: Content(""))
    preview: str | None = None  # what the model is shown of a large result
    began: float = 0.0  # when it was first started
    through: str | None = None  # the tool that the model named, to reach one that is held back
    parent: str | None = None  # the call that made it, if the model did not
    inner: list["CallState"] = field(default_factory=list)  # the calls that it has made
    child: "Run | None" = field(default=None, repr=False)  # of the agent or flow that it runs
    step: Json | None = None  # its record, if it is a flow's step

    @property
    def by_model(self) -> bool:
        """Then its result is written for a model to read. Otherwise code takes it as a value."""
        return not (self.parent or self.step)

    @property
    def waits(self) -> bool:
        return bool(self.approval and not self.approval.decision)

    @property
    def denial(self) -> Json | None:
        decision = self.approval and self.approval.decision
        return decision if decision and decision["decision"] == "deny" else None

    @property
    def fate(self) -> CallStatus:
        """Its status if it goes no further."""
        return "unknown" if self.started else "denied" if self.denial else "skipped"

    @property
    def key(self) -> str:
        """Equal for calls that ask for the same thing."""
        return _sorted_json([self.name, self.arguments])


@dataclass
class Reply:
    text: str
    calls: list[CallState]
    stop: Stop
    detail: str
    origin: tuple[str, ...]
    native: Any  # the reply in the provider's own form, where it has to be sent back
    step: str | None  # under the JSON protocol, the step as the model wrote it
    request: str  # the user's message that it works on
    tokens: int  # an estimate of what sending it back takes


# One message to the model: the user's or a note, a reply, or the results of that reply's calls.
Item = Content | Reply | list[CallState]


class CutOff(ValueError):
    """JSON that ends before it is complete."""


def parse_arguments(raw: str) -> Json:
    """A call's arguments as an object. Nothing is repaired: a guess could be acted on."""
    if not (raw := raw.strip()):
        return {}
    try:
        value = parse_json(raw)
    except json.JSONDecodeError as error:
        unclosed = error.pos >= len(raw) or error.msg.startswith("Unterminated")
        if unclosed or (raw[0] == "{" and raw[-1] != "}" and error.msg != "Extra data"):
            raise CutOff from None
        raise
    if isinstance(value, str) and value.lstrip().startswith("{"):
        return parse_arguments(value)
    if not isinstance(value, dict):
        raise ValueError("they must be one JSON object with a field for each parameter")
    return value
