"""Anthropic Messages."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from plainloop.core.arguments import parse_arguments
from plainloop.core.conversation import Content
from plainloop.core.prompts import Prompts
from plainloop.core.render import Message
from plainloop.core.settings import Settings
from plainloop.core.text import Json
from plainloop.providers.wire import Listener, Parser, identity, new_reply, new_usage, stated_cost

PATH = "/messages"
MESSAGES = "messages"
_THINKING = ("thinking", "redacted_thinking")


def head(model: Settings, system: str, tools: list[Json]) -> tuple[Json, list[Json]]:
    offered = [_tool(tool) for tool in tools]
    if not system:
        return {"tools": offered}, []
    # This marker lets different sessions share the cached tools and instructions.
    block: Json = {"type": "text", "text": system}
    if marker := model.fields.get("cache_control"):
        block["cache_control"] = marker
    return {"tools": offered, "system": [block]}, []


def _tool(tool: Json) -> Json:
    return {"input_schema" if key == "parameters" else key: value for key, value in tool.items()}


def answer_format(model: Settings, schema: Json) -> Json:
    wanted = {"format": {"type": "json_schema", "schema": schema}}
    return {"output_config": model.fields.get("output_config", {}) | wanted}


def container_in(native: list[Json]) -> Json | None:
    """It is kept as a block of our own, and goes back as a field of the request."""
    return native[-1] if native[-1]["type"] == "container" else None


def tail(model: Settings, *, forbid_tools: bool, schema: Json | None) -> Json:
    return {"tool_choice": {"type": "none"}} if forbid_tools else {}


def encode(model: Settings, message: Message, prompts: Prompts) -> Iterator[Json]:
    if message.role == "assistant":
        yield {"role": "assistant", "content": list(_assistant(model, message))}
    elif message.role == "user":
        yield {"role": "user", "content": _blocks(message)}
    else:
        results = [
            {"type": "tool_result", "tool_use_id": call.id, "content": _blocks(call.result)}
            | ({} if call.status == "ok" else {"is_error": True})
            for call in message.calls
        ]
        yield {"role": "user", "content": results}


def _blocks(content: Message | Content) -> list[Json]:
    images = [{"type": "image", "source": {"type": "base64", **image}} for image in content.images]
    return [{"type": "text", "text": content.text}, *images, *map(_document, content.files)]


def _document(file: Json) -> Json:
    source = {"type": "base64", "media_type": file["media_type"], "data": file["data"]}
    return {"type": "document", "source": source, "title": file["name"] or None}


def _assistant(model: Settings, message: Message) -> Iterator[Json]:
    calls = iter(message.calls)
    plain = [{"type": "text", "text": message.text}, *[{"type": "tool_use"}] * len(message.calls)]
    for block in message.native or plain:
        if block["type"] == "tool_use":
            call = next(calls)
            yield {**block, "id": call.id, "name": call.name, "input": call.arguments}
        elif block["type"] == "container":
            continue
        elif block["type"] == "text":
            if block["text"].strip():
                yield block
        elif model.send_reasoning or block["type"] not in _THINKING:
            yield block


class _Parser(Parser):
    def __init__(self, listen: Listener) -> None:
        super().__init__(listen)
        self.blocks: dict[int, Json] = {}
        self.pieces: dict[tuple[int, str], list[str]] = defaultdict(list)
        self.usage: Json = {}
        self.ending: Json = {}
        self.first: Json = {}

    def whole(self, body: Json) -> None:
        self._begin({**body, "content": list(body["content"])})
        self.ending, self.closed = body, True

    def _begin(self, message: Json) -> None:
        """The first event of a stream is mostly empty, but can hold a whole reply."""
        self.blocks = dict(enumerate(message.get("content") or []))
        self.usage = message.get("usage") or {}
        self.first = message
        for block in self.blocks.values():
            self._tell(block)

    def feed(self, event: Json) -> None:
        match event.get("type"):
            case "message_start":
                self._begin(event["message"])
            case "content_block_start":
                self.blocks[event["index"]] = event["content_block"]
                self._tell(event["content_block"])
            case "content_block_delta":
                self._add(event["index"], event["delta"])
            case "message_delta":  # these counts are totals, and can revise the first ones
                self.usage |= {k: v for k, v in (event.get("usage") or {}).items() if v is not None}
                self.ending |= event["delta"]
            case "message_stop":
                self.closed = True

    def _add(self, index: int, delta: Json) -> None:
        for name in ("text", "thinking", "signature", "partial_json"):
            if piece := delta.get(name):
                self.pieces[index, name].append(piece)
        if citation := delta.get("citation"):
            block = self.blocks[index]
            block["citations"] = [*(block.get("citations") or []), citation]
        self._tell(delta)

    def _tell(self, part: Json) -> None:
        for name, kind in (("thinking", "thought"), ("text", "text")):
            if part.get(name):
                self.listen(kind, part[name])

    def reply(self) -> Json | None:
        if not self.closed and not self.ending.get("stop_reason"):
            return None
        for (index, name), pieces in self.pieces.items():
            block = self.blocks[index]
            block[name] = (block.get(name) or "") + "".join(pieces)
        blocks, calls = [], []
        for _, block in sorted(self.blocks.items()):
            raw = block.pop("partial_json", None)
            if block["type"] == "tool_use":  # kept once, as a call; the block marks its place
                given = block.pop("input", None)
                call = {"id": block.pop("id", ""), "name": block.pop("name")}
                calls.append({**call, "arguments": raw or given})
            elif raw:
                with suppress(ValueError):
                    block["input"] = parse_arguments(raw)
            blocks.append(block)
        if container := self.ending.get("container") or self.first.get("container"):
            blocks.append(_container(container))
        count = {name: value or 0 for name, value in self.usage.items()}.get
        read, written = count("cache_read_input_tokens", 0), count("cache_creation_input_tokens", 0)
        reason = self.ending.get("stop_reason") or self.first.get("stop_reason") or ""
        explanation = (self.ending.get("stop_details") or {}).get("explanation")
        reply = new_reply(
            reason,
            new_usage(
                count("input_tokens", 0) + read + written, count("output_tokens"), read, written
            ),
            text="".join(block["text"] for block in blocks if block["type"] == "text"),
            thought="".join(block.get("thinking", "") for block in blocks),
            calls=calls,
            refusal=(reason == "refusal" and explanation) or "",
            native=blocks if any(b["type"] not in ("text", "tool_use") for b in blocks) else None,
            stated=identity(self.first) | stated_cost(self.usage) | _billed_apart(self.usage),
        )
        # Only this API takes its own unfinished turn back as the last message.
        return {**reply, "stop": "pause"} if reason == "pause_turn" else reply


def _container(given: Json) -> Json:
    ends = given.get("expires_at") or "9999-01-01T00:00:00Z"
    expires = datetime.fromisoformat(ends).timestamp()
    return {"type": "container", "id": given["id"], "expires": expires}


def _billed_apart(usage: Json) -> Json:
    written = usage.get("cache_creation") or {}
    used = usage.get("server_tool_use") or {}
    return {
        "cache_write_1h_tokens": int(written.get("ephemeral_1h_input_tokens") or 0),
        "web_searches": int(used.get("web_search_requests") or 0),
    }


parser = _Parser
