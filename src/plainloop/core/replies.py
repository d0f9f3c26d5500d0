"""A provider's parsed reply, made into the record that the journal keeps."""

import re
from typing import cast

from plainloop.core import json_steps
from plainloop.core.records import ReplyData, WrittenCall
from plainloop.core.state import State
from plainloop.core.text import Json, dumps, estimate_tokens

_OUR_ID = re.compile(r"call\d{5,}")


def reply_record(state: State, parsed: Json, max_tokens: int) -> ReplyData:
    reply = {name: value for name, value in parsed.items() if name != "stated"}
    usage = reply["usage"]
    used_all_its_room = usage["output_tokens"] == max_tokens
    if not usage["input_tokens"]:  # not reported, and limits have to count something
        written = estimate_tokens(dumps([reply["text"], reply["thought"], reply["calls"]]))
        reply["usage"] = {**usage, "input_tokens": state.size.tokens, "output_tokens": written}
        reply["estimated"] = True
    elif reply["calls"] and reply["stop"] == "end" and used_all_its_room:
        reply["stop"] = "length"  # some servers label a cut as a normal stop
    if reply["stop"] in ("refusal", "invalid", "overflow"):
        reply.update(text="", calls=[], native=None)
    if state.model.protocol == "json":
        reply = json_steps.read(state, reply)
    reply["calls"] = _identified(state, reply["calls"])
    return cast(ReplyData, {name: value for name, value in reply.items() if value})


def our_call_id(number: int) -> str:
    """Nine letters and digits: the one shape that every provider accepts."""
    return f"call{number:05}"


def _identified(state: State, calls: list[Json]) -> list[WrittenCall]:
    """Give each call our id, and keep the provider's only where it tells calls apart."""
    identified = []
    seen = set()
    for number, call in enumerate(calls, state.call_count + 1):
        entry = WrittenCall(id=our_call_id(number), name=call["name"], arguments=call["arguments"])
        theirs = call["id"]
        is_taken = theirs in seen or theirs in state.provider_ids or _OUR_ID.fullmatch(theirs)
        if theirs and not is_taken:
            entry["provider_id"] = theirs
        seen.add(theirs)
        identified.append(entry)
    return identified
