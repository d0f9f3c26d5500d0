"""What the three wire formats have in common."""

import json
import math
from collections.abc import Callable, Iterator
from typing import Protocol, TypeGuard

from plainloop.core.prompts import Prompts
from plainloop.core.records import StopReason
from plainloop.core.render import Message
from plainloop.core.settings import Settings
from plainloop.core.text import Json

# Told ("text" or "thought", a piece) as a reply arrives.
Listener = Callable[[str, str], None]


class Parser:
    """Builds one reply from the events of a stream, or from a whole body."""

    def __init__(self, listen: Listener) -> None:
        self.listen = listen
        self.closed = False  # the stream's last event has come

    def feed(self, event: Json) -> None:
        raise NotImplementedError

    def whole(self, body: Json) -> None:
        raise NotImplementedError

    def reply(self) -> Json | None:
        """The reply as `new_reply` shapes it, or None if the stream broke off before its end."""
        raise NotImplementedError


class Wire(Protocol):
    """One of the modules anthropic, chat and responses."""

    PATH: str
    MESSAGES: str  # the body's field for the conversation

    def head(self, model: Settings, system: str, tools: list[Json]) -> tuple[Json, list[Json]]:
        """The fields that come before the conversation, and the messages that open it."""

    def encode(self, model: Settings, message: Message, prompts: Prompts) -> Iterator[Json]: ...

    def tail(self, model: Settings, *, forbid_tools: bool, schema: Json | None) -> Json: ...

    def answer_format(self, model: Settings, schema: Json) -> Json:
        """The fields that make the provider enforce this schema on a final answer."""

    def parser(self, listen: Listener) -> Parser: ...


_STOPS: dict[StopReason, tuple[str, ...]] = {
    "end": (
        *("end_turn", "stop_sequence", "stop", "eos", "completed", ""),
        *("tool_use", "tool_calls", "function_call"),
    ),
    "length": ("max_tokens", "length", "max_output_tokens"),
    "refusal": ("refusal", "content_filter", "sensitive"),
    "overflow": ("model_context_window_exceeded", "model_length"),
    "invalid": ("schema_enforcement_failed",),
}
_BY_REASON = {reason: stop for stop, reasons in _STOPS.items() for reason in reasons}


def new_reply(
    reason: str,
    usage: Json,
    *,
    text: str = "",
    thought: str = "",
    calls: list[Json] | None = None,
    refusal: str = "",
    native: object = None,
    stated: Json | None = None,
) -> Json:
    """`reason` is the provider's word for why it stopped; each call has id, name and arguments.

    `stated` is not journalled. It may have the reply's `id`, its `model`, its `cost`, and counts
    of what is billed apart from tokens.
    """
    stop = _BY_REASON.get(reason.lower(), "unfinished")
    stop = "refusal" if refusal else stop
    return {
        "text": text,
        "thought": thought,
        "calls": [
            {
                "id": str(c["id"] or ""),
                "name": str(c["name"] or ""),
                "arguments": as_text(c["arguments"]),
            }
            for c in calls or []
        ],
        "stop": stop,
        "reason": reason,
        "detail": "" if stop == "end" else refusal or reason,
        "usage": usage,
        "native": native,
        "stated": stated or {},
    }


def identity(body: Json) -> Json:
    return {name: body[name] for name in ("id", "model") if isinstance(body.get(name), str)}


def stated_cost(usage: Json) -> Json:
    """In USD, as OpenRouter or xAI gives it."""
    if _is_amount(ticks := usage.get("cost_in_usd_ticks")):
        return {"cost": ticks / 1e10}
    if not _is_amount(cost := usage.get("cost")):
        return {}
    # With the user's own key for the upstream provider, `cost` is only OpenRouter's fee.
    upstream = (usage.get("cost_details") or {}).get("upstream_inference_cost")
    if usage.get("is_byok") and _is_amount(upstream):
        return {"cost": float(cost + upstream)}
    return {"cost": float(cost)}


def _is_amount(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf


def as_text(arguments: object) -> str:
    """Some servers send arguments as an object, or as null."""
    if isinstance(arguments, str | None):
        return arguments or ""
    return json.dumps(arguments, ensure_ascii=False)


def new_usage(total_input: object, output: object, read: object, written: object) -> Json:
    return {
        "input_tokens": _count(total_input),
        "output_tokens": _count(output),
        "cache_read_tokens": _count(read),
        "cache_write_tokens": _count(written),
    }


def _count(tokens: object) -> int:
    return int(tokens) if isinstance(tokens, (int, float)) and tokens > 0 else 0


def system_messages(system: str) -> list[Json]:
    return [{"role": "system", "content": system}] if system else []


def data_url(file: Json) -> str:
    return f"data:{file['media_type']};base64,{file['data']}"


def named_pdf(file: Json) -> Json:
    """OpenAI goes by the end of the name."""
    name = file["name"]
    if not name.endswith(".pdf"):
        name += ".pdf"
    return {"filename": name, "file_data": data_url(file)}
