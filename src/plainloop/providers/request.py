"""A state as the exact bytes of a request."""

import hashlib
from typing import NamedTuple

from pydantic_core import to_json

from plainloop.core import json_steps
from plainloop.core.conversation import Content
from plainloop.core.decide import Ask
from plainloop.core.render import render
from plainloop.core.settings import Settings
from plainloop.core.state import State
from plainloop.core.text import Json, dumps
from plainloop.providers import anthropic, chat, responses
from plainloop.providers.wire import Wire

WIRES: dict[str, Wire] = {"anthropic": anthropic, "chat": chat, "responses": responses}


class Encoded(NamedTuple):
    body: bytes
    sha256: str


class Requests:
    """Builds one session's requests, encoding and hashing each message only once.

    Whatever can differ from one request to the next goes after the conversation.
    """

    def __init__(self) -> None:
        self._basis: tuple[object, ...] | None = None
        self._rendered = 0
        self._asked: tuple[Ask, int] | None = None  # what the tail was made for

    def build(self, state: State, ask: Ask) -> Encoded:
        model, wire = state.model, WIRES[state.model.wire]
        if self._basis != (state.setup, state.last_break, state.visible):
            self._restart(state, wire)
        for message in render(state, self._rendered):
            # The quick encoder differs only in how it writes a float, which only a reply can hold.
            encode = _encode if message.role == "assistant" else to_json
            for item in wire.encode(model, message, state.prompts):
                self._add(encode(item))
        self._rendered = len(state.history)

        if self._asked != (asked := (ask, state.run_count)):
            self._asked, self._tail = asked, self._tail_for(state, wire, ask)
        digest = self._digest.copy()
        digest.update(self._tail)
        return Encoded(b"".join((self._prefix, self._tail)), digest.hexdigest())

    def _tail_for(self, state: State, wire: Wire, ask: Ask) -> bytes:
        model, schema = state.model, None
        if model.protocol == "json":
            allowed = [t for t in state.setup["tools"] if t["name"] not in (ask.without or ())]
            schema = json_steps.schema(state, [] if ask.last else allowed)
        fields = {name: value for name, value in model.fields.items() if name != "tools"}
        fields |= wire.tail(model, forbid_tools=ask.last and self._has_tools, schema=schema)
        fields[model.limit_field] = ask.max_tokens or model.max_tokens
        return b"]," + dumps(fields)[1:].encode()

    def _restart(self, state: State, wire: Wire) -> None:
        model = state.model
        tools = state.setup["tools"] if model.protocol == "native" else []
        fields, opening = wire.head(model, state.setup["system"], tools)
        fields["tools"] += model.fields.get("tools", [])  # the provider's own, such as web search
        self._has_tools = bool(fields["tools"])
        if not self._has_tools:
            del fields["tools"]
        head = {
            "model": model.name or model.vendor,
            "stream": model.stream,
            **fields,
            wire.MESSAGES: [],
        }
        self._prefix = bytearray(dumps(head).removesuffix("]}").encode())
        self._digest = hashlib.sha256(self._prefix)
        self._basis, self._rendered = (state.setup, state.last_break, state.visible), 0
        self._asked = None
        for item in opening:
            self._add(to_json(item))

    def _add(self, item: bytes) -> None:
        encoded = item if self._prefix.endswith(b"[") else b"," + item
        self._prefix += encoded
        self._digest.update(encoded)


def _encode(item: Json) -> bytes:
    return dumps(item).encode()


def lone_state(asked: Json) -> State:
    """The state for a request outside the conversation, from its `model`, `system` and `text`."""
    return State(
        setup={"system": asked["system"], "tools": [], "output": None},
        model=Settings(**asked["model"]),
        history=[Content(asked["text"])],
    )
