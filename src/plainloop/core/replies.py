"""A provider's parsed reply, made into the record that the journal keeps."""

import re

from plainloop.core import json_steps
from plainloop.core.state import State
from plainloop.core.text import Json, dumps, estimate_tokens

_OUR_ID = re.compile(r"call\d{5,}")


def reply_record(state: State, reply: Json, max_tokens: int) -> Json:
    if not reply["usage"]["input_tokens"]:  # not reported, and limits have to count something
        written = estimate_tokens(dumps([reply["text"], reply["thought"], reply["calls"]]))
        usage = {**reply["usage"], "input_tokens": state.size.tokens, "output_tokens": written}
        reply = {**reply, "usage": usage, "estimated": True}
    elif (
        reply["calls"] and reply["stop"] == "end" and reply["usage"]["output_tokens"] == max_tokens
    ):
        reply = {**reply, "stop": "length"}  # some servers label a cut as a normal stop
    if reply["stop"] in ("refusal", "invalid", "overflow"):
        reply = {**reply, "text": "", "calls": [], "native": None}
    if state.model.protocol == "json":
        reply = json_steps.read(state, reply)
    reply = {**reply, "calls": _identified(state, reply["calls"])}
    return {name: value for name, value in reply.items() if value}


def _identified(state: State, calls: list[Json]) -> list[Json]:
    """Give each call our id, and keep the provider's only where it tells calls apart."""
    identified, seen = [], set()
    for number, call in enumerate(calls, state.call_count + 1):
        theirs = call["id"]
        # Nine letters and digits: the one shape that every provider accepts.
        entry = {"id": f"call{number:05}", "name": call["name"], "arguments": call["arguments"]}
        taken = theirs in seen or theirs in state.provider_ids or _OUR_ID.fullmatch(theirs)
        identified.append(entry if taken or not theirs else {**entry, "provider_id": theirs})
        seen.add(theirs)
    return identified
