"""The tools and the answer's schema in the form that one model takes, and its replies back again.

This happens at the very edge. The journal, the hooks and a person who approves see only the
tools' own names and schemas. Frozen: requests are rendered through it.
"""

import json
import math
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from plainloop.core.arguments import parse_arguments
from plainloop.core.render import Message, SentCall
from plainloop.core.settings import Refused, Settings, Strict
from plainloop.core.text import Json, dumps, parse_json
from plainloop.providers import portable
from plainloop.providers.strict import counts, strict_form, without_fillers


class _Change(NamedTuple):
    """How one tool was offered."""

    name: str
    keys: dict[str, str]  # the stand-ins for its parameters
    with_fillers: Json | None  # its schema, if optional parameters were offered as nullable


def offer_for(model: Settings, tools: list[Json], output: Json | None) -> "Offer":
    if not model.strict:
        output = None
    return _offer(dumps([tools, output, model.refuses, model.strict, model.wire]))


@lru_cache(maxsize=32)
def _offer(made_of: str) -> "Offer":
    """Every run of an agent makes the same one."""
    return Offer(*json.loads(made_of))


class Offer:
    def __init__(
        self,
        tools: list[Json],
        output: Json | None,
        refuses: list[Refused],
        strict: Strict | None,
        wire: str,
    ) -> None:
        self._refuses = refuses
        self._all_required = wire != "anthropic"
        self._room = _StrictRoom(strict)
        self._output = output
        self.answer: Json | None = None  # the schema to enforce on the final answer
        if output and strict and (strict["answer"] == "always" or not tools):
            self.answer = self._strict(output)

        names = [tool["name"] for tool in tools]
        self._names = portable.plain_names(names) if "odd_names" in refuses else {}
        self._changes: dict[str, _Change] = {}  # by the name that the model knows
        self.tools = [self._offered(tool) for tool in tools]

    def _offered(self, tool: Json) -> Json:
        name: str = self._names.get(tool["name"]) or tool["name"]
        schema = tool["parameters"]
        keys = {}
        if "root_choices" in self._refuses:
            schema = portable.flattened(schema)
        # A flat schema only sketches its choices. Enforced, it could rule out a right call.
        may_be_strict = self._room.tools and schema is tool["parameters"]
        if "bare_arrays" in self._refuses:
            schema = portable.with_items(schema)
        if "odd_keys" in self._refuses:
            keys = portable.plain_keys(schema.get("properties", {}))
            schema = portable.with_keys(schema, keys)

        offered = {**tool, "name": name, "parameters": schema}
        with_fillers = None
        if may_be_strict and (strict := self._strict(schema)):
            self._room.tools -= 1
            offered |= {"parameters": strict, "strict": True}
            with_fillers = schema if self._all_required else None
        if name != tool["name"] or keys or with_fillers:
            self._changes[name] = _Change(tool["name"], keys, with_fillers)
        return offered

    def _strict(self, schema: Json) -> Json | None:
        strict = strict_form(schema, all_required=self._all_required)
        return strict if strict and self._room.take(strict) else None

    def in_its_terms(self, message: Message) -> Message:
        """Earlier calls go by the names that the model is offered."""
        if not self._changes or message.role != "assistant":
            return message
        return replace(message, calls=[self._as_offered(call) for call in message.calls])

    def _as_offered(self, call: SentCall) -> SentCall:
        name = self._names.get(call.name, call.name)
        if name not in self._changes:
            return call
        arguments = _renamed(call.arguments, self._changes[name].keys)
        return replace(call, name=name, arguments=arguments)

    def in_our_terms(self, reply: Json) -> Json:
        """Of a reply that has just been parsed."""
        if self._changes:
            reply = {**reply, "calls": [self._as_defined(call) for call in reply["calls"]]}
        if self.answer and self._output and self._all_required:
            with suppress(ValueError):  # it is not JSON, and is dealt with as any such answer is
                written = parse_json(reply["text"])
                if (meant := without_fillers(written, self._output)) != written:
                    reply = {**reply, "text": dumps(meant)}
        return reply

    def _as_defined(self, call: Json) -> Json:
        change = self._changes.get(call["name"])
        if not change:
            return call
        call = {**call, "name": change.name}
        try:
            written = parse_arguments(call["arguments"])
        except ValueError:  # the model is told so later
            return call
        meant = without_fillers(written, change.with_fillers) if change.with_fillers else written
        meant = _renamed(meant, {stand_in: key for key, stand_in in change.keys.items()})
        return call if meant == written else {**call, "arguments": dumps(meant)}


def _renamed(arguments: Json, names: dict[str, str]) -> Json:
    return {names.get(name, name): value for name, value in arguments.items()}


class _StrictRoom:
    """What is left of the provider's limits for one request. The first schemas get it."""

    def __init__(self, limits: Strict | None) -> None:
        limits = limits or Strict(answer="without_tools")
        self.tools = limits.get("tools", 0)
        self._optional = limits.get("optional", math.inf)
        self._unions = limits.get("unions", math.inf)

    def take(self, strict: Json) -> bool:
        optional, unions = counts(strict)
        if optional > self._optional or unions > self._unions:
            return False
        self._optional -= optional
        self._unions -= unions
        return True
