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
from plainloop.providers.offer import Offer, offer_for
from plainloop.providers.wire import Wire

WIRES: dict[str, Wire] = {"anthropic": anthropic, "chat": chat, "responses": responses}


class Encoded(NamedTuple):
    body: bytes
    sha256: str


class Requests:
    """Builds one session's requests, encoding and hashing each message only once.

    Whatever can differ from one request to the next goes after the conversation.
    """

    offer: Offer  # of the request that was built last

    def __init__(self) -> None:
        self._basis: tuple[object, ...] | None = None
        self._rendered = 0
        self._container: Json | None = None  # in which Claude has run code
        self._asked: tuple[object, ...] | None = None  # what the tail was made for

    def build(self, state: State, ask: Ask) -> Encoded:
        model, wire = state.model, WIRES[state.model.wire]
        if self._basis != _basis_of(state):
            self._restart(state, wire)
        for message in render(state, self._rendered):
            # The quick encoder differs only in how it writes a float, which only a reply can hold.
            encode = _encode if message.role == "assistant" else to_json
            for item in wire.encode(model, self.offer.in_its_terms(message), state.prompts):
                self._add(encode(item))
            if message.native and wire is anthropic:
                self._container = anthropic.container_in(message.native) or self._container
        self._rendered = len(state.history)

        if self._asked != (asked := (ask, state.run_count, self._container)):
            self._asked, self._tail = asked, self._tail_for(state, wire, ask)
        digest = self._digest.copy()
        digest.update(self._tail)
        return Encoded(b"".join((self._prefix, self._tail)), digest.hexdigest())

    def _tail_for(self, state: State, wire: Wire, ask: Ask) -> bytes:
        model, schema = state.model, None
        if model.protocol == "json":
            allowed = [t for t in state.setup["tools"] if t["name"] not in (ask.without or ())]
            schema = json_steps.schema(state, [] if ask.last else allowed)
        left_out = "tools", *model.left_out
        fields = {name: value for name, value in model.fields.items() if name not in left_out}
        fields |= wire.tail(model, forbid_tools=ask.last and self._has_tools, schema=schema)
        if self.offer.answer:
            fields |= wire.answer_format(model, self.offer.answer)
        if self._container and self._container["expires"] > _started(state):
            fields.setdefault("container", self._container["id"])
        fields[model.limit_field] = ask.max_tokens or model.max_tokens
        return b"]," + dumps(fields)[1:].encode()

    def _restart(self, state: State, wire: Wire) -> None:
        model = state.model
        if model.protocol == "native":
            self.offer = offer_for(model, state.setup["tools"], state.setup.get("output"))
        else:
            self.offer = offer_for(model, [], None)
        fields, opening = wire.head(model, state.setup["system"], self.offer.tools)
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
        for name in model.left_out:
            head.pop(name, None)
        self._prefix = bytearray(dumps(head).removesuffix("]}").encode())
        self._digest = hashlib.sha256(self._prefix)
        self._basis = _basis_of(state)
        self._rendered = 0
        self._container = None
        self._asked = None
        for item in opening:
            self._add(to_json(item))

    def _add(self, item: bytes) -> None:
        encoded = item if self._prefix.endswith(b"[") else b"," + item
        self._prefix += encoded
        self._digest.update(encoded)


def _basis_of(state: State) -> tuple[object, ...]:
    """While this stays the same, each request only extends the last."""
    return state.setup, state.last_break, state.visible, state.refused_images, state.file_changes


def _started(state: State) -> float:
    return state.run.records[0].time if state.run.records else 0


def _encode(item: Json) -> bytes:
    return dumps(item).encode()


def lone_state(asked: Json) -> State:
    """The state for a request outside the conversation, from its `model`, `system` and `text`."""
    return State(
        setup={"system": asked["system"], "tools": [], "output": None},
        model=Settings(**asked["model"]),
        history=[Content(asked["text"])],
    )
