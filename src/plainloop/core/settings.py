"""A model as the journal knows it."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, NotRequired, TypedDict

from plainloop.core.text import Json

# Raise this with any change that makes an old journal render to different bytes.
RENDERER = 2

# Forms of a tool's definition that are legal, and that some provider refuses.
Refused = Literal["root_choices", "bare_arrays", "odd_keys", "odd_names"]


class Strict(TypedDict):
    """Which schemas a provider enforces. The numbers are its limits for one request."""

    answer: Literal["always", "without_tools"]
    tools: NotRequired[int]  # none, unless it is given
    optional: NotRequired[int]  # properties
    unions: NotRequired[int]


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

    # These are journalled only when they are set.
    refuses: list[Refused] = field(default_factory=list)
    strict: Strict | None = None
    left_out: list[str] = field(default_factory=list)  # fields that a cloud refuses in the body
    pdfs: bool = False

    def as_record(self) -> Json:
        rare = "refuses", "strict", "left_out", "pdfs"
        return {name: value for name, value in vars(self).items() if value or name not in rare}

    @property
    def spec(self) -> str:
        return f"{self.vendor}:{self.name}".rstrip(":")

    @property
    def origin(self) -> tuple[str, ...]:
        """Who can read a reply's reasoning and call ids."""
        return self.vendor, self.name, self.wire, self.protocol


class Rates(NamedTuple):
    """USD for one uncached input token and one output token."""

    input: float = 0.0
    output: float = 0.0
