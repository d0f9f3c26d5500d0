"""Messages as users give and get them: dicts in the shape of OpenAI's Chat API, on any wire.

Frozen from `state_of` down to `public_reply`: stored requests are rebuilt through it.
"""

import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from plainloop.core import files, json_steps
from plainloop.core.arguments import parse_arguments, read_call
from plainloop.core.conversation import CallState, Content, Reply
from plainloop.core.prompts import DEFAULTS
from plainloop.core.records import ReplyData, WrittenCall
from plainloop.core.replies import our_call_id
from plainloop.core.settings import Settings
from plainloop.core.state import Run, State
from plainloop.core.text import Json, dumps, estimate_tokens, parse_json
from plainloop.core.values import Limits, ModelReply, ToolCall, Usage
from plainloop.core.visible import weigh
from plainloop.errors import UsageError

_ROLES = "system", "developer", "user", "assistant", "tool"
_DATA_URL = re.compile(r"data:(image/\w+);base64,(.+)", re.DOTALL)


def checked(messages: Iterable[Mapping[str, Any]]) -> list[Json]:
    """A copy that can be stored and sent, or an error that says which message is wrong."""
    try:
        copies = parse_json(dumps(messages)) if isinstance(messages, list | tuple) else None
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"messages must hold only JSON values: {error}.") from None
    if not copies:
        raise UsageError('messages is a list, as in [{"role": "user", "content": "Hello"}].')
    unanswered: list[str] = []
    for number, message in enumerate(copies):
        try:
            _check(message, unanswered)
        except ValueError as error:
            raise UsageError(f"messages[{number}] {error}.") from None
    if unanswered:
        raise UsageError(f"The call {unanswered[0]!r} has no tool message with its result.")
    if all(message["role"] in ("system", "developer") for message in copies):
        raise UsageError("messages has only instructions. Add a message from the user.")
    return list(copies)


def _check(message: Any, unanswered: list[str]) -> None:
    if not isinstance(message, dict) or message.get("role") not in _ROLES:
        raise ValueError(f"must be a dict whose role is one of: {', '.join(_ROLES)}")
    try:
        _content(message)
        _check_files(message)
    except (TypeError, KeyError):
        raise ValueError("must have as its content text, or text, image and file parts") from None
    if message["role"] == "tool":
        if message.get("tool_call_id") not in unanswered:
            raise ValueError("must have the tool_call_id of a call just before it")
        unanswered.remove(message["tool_call_id"])
        return
    if unanswered:
        raise ValueError(f"comes before the result of the call {unanswered[0]!r}")
    try:
        calls = _calls(message) if message["role"] == "assistant" else []
    except (TypeError, KeyError, AttributeError, ValueError):
        raise ValueError("needs an id, a name and JSON arguments in each of tool_calls") from None
    unanswered += [call.id for call in calls]


def _check_files(message: Json) -> None:
    parts = message.get("content")
    for part in parts if isinstance(parts, list) else ():
        if part["type"] != "file":
            continue
        if message["role"] not in ("user", "tool"):
            raise ValueError("can have a file only if its role is user or tool")
        if not (isinstance(part["file"], dict) and isinstance(part["file"].get("file_data"), str)):
            raise ValueError("must give its file as file_data, in base64")


def frame(model: Json, tools: list[Json]) -> Json:
    """All that a request is made of, but for its messages."""
    if model["protocol"] == "json" and tools:
        return {"model": model, "tools": tools, "steps": json_steps.instructions(tools, DEFAULTS)}
    return {"model": {**model, "protocol": "native"}, "tools": tools, "steps": ""}


def state_of(frame: Json, messages: list[Json], *, stale: bool = False) -> State:
    """With `stale`, no thinking is sent back that is bound to what came before it."""
    state = State(model=Settings(**frame["model"]))
    state.run = Run(id="", input="", limits=Limits())
    instructions = []
    unanswered: list[tuple[str, CallState]] = []  # each with the id that it was given by
    for message in messages:
        content = _content(message)
        if content.files:
            state.has_files = True
        match message["role"]:
            case "system" | "developer" if not state.history:
                instructions.append(content.text)
            case "assistant":
                reply = _reply(state, message, content.text)
                unanswered = [(call.id, call) for call in reply.calls]
                _give_valid_ids(state, reply.calls)
                state.history.append(reply)
                if reply.calls:
                    state.history.append(reply.calls)
            case "tool":
                position = [id for id, _ in unanswered].index(message["tool_call_id"])
                _, call = unanswered.pop(position)
                call.status = "ok"
                call.result = content
            case "user":
                state.run.input = content.text
                state.history.append(replace(content, role="user"))
            case _:  # not every provider takes instructions in the middle
                state.history.append(content)

    system = "\n\n".join(part for part in (*instructions, frame["steps"]) if part.strip())
    state.setup = {"system": system, "tools": frame["tools"], "output": None}
    state.last_break = len(state.history) if stale else 0
    state.size.set_opening(system, frame["tools"], state.model.protocol)
    if state.has_files:
        files.choose_forms(state, files.everywhere(state))
    for item in state.history:
        for part, tokens in weigh(item):
            state.size.add(part, tokens)
    return state


def _content(message: Json) -> Content:
    given = message.get("content")
    if isinstance(given, str | None):
        return Content(given or "")
    texts = []
    images = []
    attached = []
    for part in given:
        if part["type"] == "text":
            texts.append(part["text"])
        elif part["type"] == "file":
            if "file" not in part:  # then reading/file_parts.py has read it
                attached.append(dict(part["read"]))
                texts.append(f"[file {len(attached)}]")
        elif image := _DATA_URL.fullmatch(part["image_url"]["url"]):
            images.append({"media_type": image[1], "data": image[2]})
        else:
            raise ValueError("must give its image as a data: URL in base64")
    return Content("\n".join(texts), images, files=attached)


def _calls(message: Json) -> list[CallState]:
    calls = []
    for entry in message.get("tool_calls") or ():
        id = entry["id"]
        name = entry["function"]["name"]
        given = entry["function"].get("arguments") or {}
        arguments = given if isinstance(given, dict) else parse_arguments(given)
        if not (isinstance(id, str) and isinstance(name, str)):
            raise TypeError
        calls.append(CallState(id, name, arguments, arguments))
    return calls


def _reply(state: State, message: Json, text: str) -> Reply:
    reply = Reply(text, _calls(message), request=state.run.input)
    reply.tokens = estimate_tokens(text + dumps([call.arguments for call in reply.calls]))
    # The provider's own form holds the words too, so it is used only while they are unchanged.
    native = message.get("native")
    if isinstance(native, dict) and native.get("of") == _fingerprint(message):
        reply.origin = tuple(native["origin"])
        reply.native = native["data"]
        reply.json_step = native["step"]
    return reply


def _give_valid_ids(state: State, calls: list[CallState]) -> None:
    """A call keeps its id if this provider takes it, and no other call has had it."""
    pattern = ".{1,64}"
    if state.model.vendor == "mistral":
        pattern = "[a-zA-Z0-9]{9}"
    elif state.model.wire == "anthropic":
        pattern = "[a-zA-Z0-9_-]+"
    for call in calls:
        state.call_count += 1
        while call.id in state.provider_ids or not re.fullmatch(pattern, call.id):
            call.id = our_call_id(state.call_count)
            if call.id in state.provider_ids:
                state.call_count += 1
        state.provider_ids.add(call.id)


def _fingerprint(message: Json) -> str:
    said = [message.get("content") or "", [call.key for call in _calls(message)]]
    return hashlib.sha256(dumps(said).encode()).hexdigest()[:16]


def public_reply(
    record: ReplyData, written: list[WrittenCall], origin: Iterable[str]
) -> ModelReply:
    """If any call cannot be used, none is given, since the others may depend on it."""
    stop = record["stop"]
    text = record.get("text", "")
    read = [read_call(call, stop, DEFAULTS) for call in written]
    is_whole = all(call.problem is None for call in read)
    if not is_whole and stop == "end":
        stop = "length" if any(call.cut_off for call in read) else "invalid"
    calls = [ToolCall(c.provider_id or c.id, c.name, c.arguments) for c in read if is_whole]

    message: Json = {"role": "assistant", "content": text}
    if calls:
        message["tool_calls"] = [_as_entry(call) for call in calls]
    if is_whole and ("native" in record or "step" in record):
        message["native"] = {
            "of": _fingerprint(message),
            "origin": list(origin),
            "data": parse_json(dumps(record.get("native"))),  # a copy, which the caller may change
            "step": record.get("step"),
        }
    return ModelReply(text, calls, stop, Usage(**record["usage"], steps=1), message)


def _as_entry(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": dumps(call.arguments)}
    return {"id": call.id, "type": "function", "function": function}
