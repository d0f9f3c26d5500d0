"""The history as this model may be shown it. A wire format then only has to spell it out."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from plainloop.core import prompts, steps
from plainloop.core.events import CallState, Content, Reply
from plainloop.core.state import State
from plainloop.core.text import Json

_NOT_PORTABLE = re.compile(r"[^a-zA-Z0-9_-]")


@dataclass
class Message:
    """A `tool` message has no text: it carries the results of the calls before it."""

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    images: list[Json] = field(default_factory=list)
    calls: list[CallState] = field(default_factory=list)
    native: Any = None


def render(state: State, start: int = 0) -> Iterator[Message]:
    """The messages for `history[start:]`. An item never depends on a later one."""
    model = state.model
    for index in range(start, len(state.history)):
        item = state.history[index]
        if isinstance(item, Reply):
            yield _assistant(state, item, index)
            continue
        if isinstance(item, list):
            reply = state.history[index - 1]
            assert isinstance(reply, Reply)
            if model.protocol == "native":
                yield Message("tool", calls=_for_wire(state, reply))
                continue
            item = steps.results(reply)
        if model.alternate and index and not isinstance(state.history[index - 1], Reply):
            yield Message("assistant", "OK.")
        item = _visible(state, item)
        yield Message("user", item.text, item.images)


def _assistant(state: State, reply: Reply, index: int) -> Message:
    model = state.model
    intact = index >= state.last_break or not model.bound_reasoning
    native = reply.native if reply.origin == model.origin and intact else None
    if model.protocol == "json":
        return Message("assistant", steps.written(reply), native=native)
    text = reply.text if reply.text.strip() else "" if reply.calls else prompts.NO_OUTPUT
    return Message("assistant", text, calls=_for_wire(state, reply), native=native)


def _for_wire(state: State, reply: Reply) -> list[CallState]:
    """A reply's calls with ids and names that this provider accepts: its own ids, or ours."""
    own = reply.origin == state.model.origin
    return [
        replace(
            call,
            arguments=call.proposed,
            id=(own and call.provider_id) or call.id,
            name=_NOT_PORTABLE.sub("_", call.name)[:64] or "unnamed",
            result=_visible(state, call.result),
        )
        for call in reply.calls
    ]


def _visible(state: State, content: Content) -> Content:
    if content.images and not state.model.images:
        return Content(f"{content.text}\n{prompts.NO_IMAGES}")
    return content if content.text.strip() else Content(prompts.NO_OUTPUT, content.images)
