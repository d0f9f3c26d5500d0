"""The history as this model may be shown it. A wire format then only has to spell it out."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from plainloop.core import json_steps, prompts
from plainloop.core.events import CallState, Content, Reply
from plainloop.core.state import State
from plainloop.core.text import Json
from plainloop.core.visible import gap, shown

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
    """The messages for `history[start:]`, in the state's view. None depends on a later one."""
    model, view, history = state.model, state.view, state.history
    if not start and view.start:
        kept = [item for index in view.keep if isinstance(item := history[index], Content)]
        for number, content in enumerate([*kept, gap(view, readable=bool(state.setup["tools"]))]):
            yield from _user(state, content, after_user=number > 0)
    for index in range(max(start, view.start), len(history)):
        item, before = history[index], history[index - 1] if index > view.start else None
        if isinstance(item, Reply):
            yield _assistant(state, item, index)
        elif isinstance(item, Content):
            yield from _user(state, item, after_user=index > 0 and not isinstance(before, Reply))
        else:
            assert isinstance(before, Reply)
            results = [shown(call, stubbed=index < view.stubs) for call in item]
            if model.protocol == "json":
                yield from _user(state, json_steps.results(state, index, results), after_user=False)
                continue
            calls = _for_wire(state, before)
            for call, result in zip(calls, results, strict=True):
                call.result = _visible(state, result)
            yield Message("tool", calls=calls)


def _user(state: State, content: Content, *, after_user: bool) -> Iterator[Message]:
    if after_user and state.model.alternate:
        yield Message("assistant", "OK.")
    if state.model.protocol == "json":
        content = json_steps.message(state, content)
    content = _visible(state, content)
    yield Message("user", content.text, content.images)


def _assistant(state: State, reply: Reply, index: int) -> Message:
    model = state.model
    intact = index >= state.last_break or not model.bound_reasoning
    native = reply.native if reply.origin == model.origin and intact else None
    if model.protocol == "json":
        return Message("assistant", json_steps.written(state, reply), native=native)
    text = reply.text if reply.text.strip() else "" if reply.calls else prompts.NO_OUTPUT
    return Message("assistant", text, calls=_for_wire(state, reply), native=native)


def _for_wire(state: State, reply: Reply) -> list[CallState]:
    """A reply's calls with ids and names that this provider accepts: its own ids, or ours."""
    own = reply.origin == state.model.origin
    return [
        CallState(
            (own and call.provider_id) or call.id,
            _NOT_PORTABLE.sub("_", call.through or call.name)[:64] or "unnamed",
            call.proposed,
            call.proposed,
            status=call.status,
        )
        for call in reply.calls
    ]


def _visible(state: State, content: Content) -> Content:
    if content.images and not state.model.images:
        return Content(f"{content.text}\n{prompts.NO_IMAGES}")
    return content if content.text.strip() else Content(prompts.NO_OUTPUT, content.images)
