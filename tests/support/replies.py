"""A scripted reply, spelled out as each API would send it."""

import itertools
import json
from dataclasses import dataclass, field

from support.rules import binding

_numbers = itertools.count(1)


@dataclass
class Use:
    """A tool call. Arguments given as text are sent as they are."""

    name: str
    arguments: dict | str = field(default_factory=dict)
    id: str = field(default_factory=lambda: f"id{next(_numbers):07}")

    @property
    def raw(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass
class Say:
    text: str = ""
    calls: list = field(default_factory=list)
    thought: str = ""
    stop: str | None = None  # "length", "refusal", or the provider's own word
    input: int | None = None  # by default, a quarter of the request's size
    output: int = 20
    cached: int = 0
    written: int = 0


def use(name, /, **arguments):
    return Use(name, arguments)


def as_say(reply):
    if isinstance(reply, Say):
        return reply
    if isinstance(reply, str):
        return Say(reply)
    return Say(calls=reply if isinstance(reply, list) else [reply])


def encode(wire, request, say):
    """The body for a request that is not streamed, and the events for one that is."""
    size = say.input if say.input is not None else len(json.dumps(request)) // 4
    return {"anthropic": _anthropic, "chat": _chat, "responses": _responses}[wire](
        request, say, size
    )


def sse(events):
    return "".join(f"data: {e if isinstance(e, str) else json.dumps(e)}\n\n" for e in events)


def _halves(text):
    return [piece for piece in (text[: len(text) // 2], text[len(text) // 2 :]) if piece]


def _anthropic(request, say, size):
    blocks = []  # each as (whole, at its start, deltas)
    if say.thought:
        signature = binding(request, request["messages"])
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in _halves(say.thought)]
        deltas.append({"type": "signature_delta", "signature": signature})
        start = {"type": "thinking", "thinking": "", "signature": ""}
        blocks.append(({**start, "thinking": say.thought, "signature": signature}, start, deltas))
    if say.text:
        deltas = [{"type": "text_delta", "text": piece} for piece in _halves(say.text)]
        blocks.append(({"type": "text", "text": say.text}, {"type": "text", "text": ""}, deltas))
    for call in say.calls:
        start = {"type": "tool_use", "id": call.id, "name": call.name, "input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": p} for p in _halves(call.raw)]
        blocks.append(({**start, "input": _loaded(call.raw)}, start, deltas))
    if say.stop == "pause_turn":
        search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
        blocks.append((search, search, []))
    stop = {
        None: "tool_use" if say.calls else "end_turn",
        "length": "max_tokens",
        "stop": "end_turn",
    }
    ending = {"stop_reason": stop.get(say.stop, say.stop)}
    usage = {
        "input_tokens": size - say.cached - say.written,
        "cache_read_input_tokens": say.cached,
        "cache_creation_input_tokens": say.written,
        "output_tokens": say.output,
    }
    events = [{"type": "message_start", "message": {"usage": {**usage, "output_tokens": 1}}}]
    for index, (_, start, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events += [{"type": "message_delta", "delta": ending, "usage": usage}, {"type": "message_stop"}]
    return {"content": [whole for whole, _, _ in blocks], **ending, "usage": usage}, events


def _loaded(raw):
    try:
        return json.loads(raw) if raw else {}
    except (ValueError, RecursionError):
        return raw


def _chat(request, say, size):
    message = {"role": "assistant", "content": say.text or None}
    deltas = [{"reasoning_content": piece} for piece in _halves(say.thought)]
    deltas += [{"content": piece} for piece in _halves(say.text)]
    if say.thought:
        message["reasoning_content"] = say.thought
    for index, call in enumerate(say.calls):
        entry = {"id": call.id, "type": "function"}
        if "gemini" in request["model"] and not index:
            entry["extra_content"] = {"google": {"thought_signature": f"signed-{call.id}"}}
        function = {"name": call.name, "arguments": call.raw}
        message.setdefault("tool_calls", []).append({**entry, "function": function})
        parts = [{**entry, "function": {**function, "arguments": ""}}]
        parts += [{"function": {"arguments": piece}} for piece in _halves(call.raw)]
        deltas += [{"tool_calls": [{"index": index, **part}]} for part in parts]
    stop = {None: "tool_calls" if say.calls else "stop", "refusal": "content_filter"}
    reason = stop.get(say.stop, say.stop)
    usage = {
        "prompt_tokens": size,
        "completion_tokens": say.output,
        "total_tokens": size + say.output,
        "prompt_tokens_details": {"cached_tokens": say.cached, "cache_write_tokens": say.written},
    }
    events = [{"choices": [{"delta": delta}]} for delta in deltas]
    events.append({"choices": [{"delta": {}, "finish_reason": reason}], "usage": usage})
    events += [{"choices": [], "usage": usage}, "[DONE]"]
    return {"choices": [{"message": message, "finish_reason": reason}], "usage": usage}, events


def _responses(request, say, size):
    items, events, number = [], [], next(_numbers)
    if say.thought:
        summary = [{"type": "summary_text", "text": say.thought}]
        sealed = {"encrypted_content": f"sealed-{say.thought}"}
        items.append({"type": "reasoning", "id": f"rs_{number}", "summary": summary, **sealed})
        events.append({"type": "response.reasoning_summary_text.delta", "delta": say.thought})
    if say.text:
        content = [{"type": "output_text", "text": say.text, "annotations": []}]
        message = {"type": "message", "id": f"msg_{number}", "role": "assistant"}
        items.append({**message, "status": "completed", "content": content})
        events += [{"type": "response.output_text.delta", "delta": p} for p in _halves(say.text)]
    for index, call in enumerate(say.calls):
        item = {"type": "function_call", "id": f"fc_{number}_{index}", "call_id": call.id}
        items.append({**item, "name": call.name, "arguments": call.raw})
    reasons = {None: None, "stop": None, "length": "max_output_tokens", "refusal": "content_filter"}
    reason = reasons.get(say.stop, say.stop)
    cached = {"cached_tokens": say.cached, "cache_write_tokens": say.written}
    response = {
        "status": "incomplete" if reason else "completed",
        "incomplete_details": reason and {"reason": reason},
        "output": items,
        "usage": {
            "input_tokens": size,
            "output_tokens": say.output,
            "input_tokens_details": cached,
        },
    }
    events += [{"type": "response.output_item.done", "item": item} for item in items]
    return response, [*events, {"type": f"response.{response['status']}", "response": response}]
