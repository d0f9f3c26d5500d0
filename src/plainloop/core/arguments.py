"""A call as the model wrote it, read into one that can run.

Frozen: what is read here is sent back in later requests, so a change needs a new RENDERER.
"""

import json
from contextlib import suppress

from plainloop.core.conversation import CallState
from plainloop.core.prompts import CALLER, Prompts
from plainloop.core.records import StopReason, WrittenCall
from plainloop.core.text import Json, parse_json


class CutOff(ValueError):
    """JSON that ends before it is complete."""


def parse_arguments(raw: str) -> Json:
    """A call's arguments as an object. Nothing is repaired: a guess could be acted on."""
    raw = raw.strip()
    if not raw:
        return {}
    try:
        value = parse_json(raw)
    except json.JSONDecodeError as error:
        ends_early = error.pos >= len(raw) or error.msg.startswith("Unterminated")
        unclosed = raw[0] == "{" and raw[-1] != "}" and error.msg != "Extra data"
        if ends_early or unclosed:
            raise CutOff from None
        raise
    if isinstance(value, str) and value.lstrip().startswith("{"):
        return parse_arguments(value)
    if not isinstance(value, dict):
        raise ValueError("they must be one JSON object with a field for each parameter")
    return value


def read_call(written: WrittenCall, stop: StopReason, prompts: Prompts) -> CallState:
    call = CallState(written["id"], written["name"], {}, {}, written.get("provider_id", ""))
    try:
        call.proposed = call.arguments = parse_arguments(written["arguments"])
    except CutOff:
        call.cut_off = True
    except ValueError as error:
        call.problem = prompts.bad_arguments.format(detail=error)
    # A cut can leave arguments that parse, and none at all looks like a call that takes none.
    if stop == "length" or (stop == "unfinished" and not call.arguments):
        call.cut_off = True
    if call.cut_off:
        call.problem = prompts.cut_off
    return call


def redirect(call: CallState) -> None:
    """Make `call_tool(name, arguments)` a call of the tool that it names, with that tool's gate."""
    if call.name != CALLER or call.problem or call.proposed.keys() - {"name", "arguments"}:
        return
    name = call.proposed.get("name")
    arguments = call.proposed.get("arguments") or {}
    if isinstance(arguments, str):
        with suppress(ValueError):
            arguments = parse_arguments(arguments)
    if isinstance(name, str) and isinstance(arguments, dict):
        call.through = call.name
        call.name = name
        call.arguments = arguments
