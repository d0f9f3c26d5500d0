"""OpenAI Responses, with nothing stored at the provider."""

from collections.abc import Iterator

from plainloop.core.conversation import Content
from plainloop.core.prompts import Prompts
from plainloop.core.render import Message
from plainloop.core.settings import Settings
from plainloop.core.text import Json, dumps
from plainloop.providers.failures import from_body
from plainloop.providers.wire import (
    Listener,
    Parser,
    data_url,
    identity,
    named_pdf,
    new_reply,
    new_usage,
    stated_cost,
    system_messages,
)

PATH = "/responses"
MESSAGES = "input"


def head(model: Settings, system: str, tools: list[Json]) -> tuple[Json, list[Json]]:
    # Left unsaid, `strict` is on, and makes every optional parameter required.
    offered = [{"type": "function", **tool, "strict": "strict" in tool} for tool in tools]
    # Recent models never cache the top-level `instructions`.
    return {"store": False, "tools": offered}, system_messages(system)


def tail(model: Settings, *, forbid_tools: bool, schema: Json | None) -> Json:
    fields: Json = {"tool_choice": "none"} if forbid_tools else {}
    if schema:
        step = {"type": "json_schema", "name": "step", "schema": schema, "strict": False}
        fields["text"] = {**model.fields.get("text", {}), "format": step}
    return fields


def answer_format(model: Settings, schema: Json) -> Json:
    wanted = {"type": "json_schema", "name": "answer", "schema": schema, "strict": True}
    return {"text": {**model.fields.get("text", {}), "format": wanted}}


def encode(model: Settings, message: Message, prompts: Prompts) -> Iterator[Json]:
    if message.role == "assistant":
        yield from _assistant(model, message)
    elif message.role == "user":
        yield {"role": "user", "content": _content(message)}
    else:
        for call in message.calls:
            output = _content(call.result, "" if call.status == "ok" else prompts.error_prefix)
            yield {"type": "function_call_output", "call_id": call.id, "output": output}


def _content(content: Message | Content, prefix: str = "") -> str | list[Json]:
    text = prefix + content.text
    parts = [
        {"type": "input_image", "image_url": data_url(i), "detail": "auto"} for i in content.images
    ]
    for file in content.files:
        parts.append({"type": "input_file", **named_pdf(file)})
    return [{"type": "input_text", "text": text}, *parts] if parts else text


def _assistant(model: Settings, message: Message) -> Iterator[Json]:
    calls = iter(message.calls)
    plain: list[Json] = [{"role": "assistant", "content": message.text}] if message.text else []
    plain += [{"type": "function_call"}] * len(message.calls)
    # Items with ids are refused without the reasoning before them, so it is all or none.
    for item in (model.send_reasoning and message.native) or plain:
        if item.get("type") == "function_call":
            call = next(calls)
            yield {
                **item,
                "call_id": call.id,
                "name": call.name,
                "arguments": dumps(call.arguments),
            }
        else:
            yield item


class _Parser(Parser):
    def __init__(self, listen: Listener) -> None:
        super().__init__(listen)
        self.items: list[Json] = []
        self.response: Json = {}

    def whole(self, body: Json) -> None:
        self.items, self.response, self.closed = body["output"], body, True
        for kind, text in (("thought", self._thought()), ("text", self._said("text"))):
            if text:
                self.listen(kind, text)

    def feed(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_text.delta":
                self.listen("text", event["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self.listen("thought", event["delta"])
            case "response.output_item.done":
                self.items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self.response, self.closed = event["response"], True
                if len(output := self.response.get("output") or []) > len(self.items):
                    self.items = output

    def _parts(self, kind: str) -> list[Json]:
        items = (item for item in self.items if item["type"] == kind)
        return [part for item in items for part in item.get("summary") or item.get("content") or []]

    def _said(self, name: str) -> str:
        return "".join(part.get(name) or "" for part in self._parts("message"))

    def _thought(self) -> str:
        return "\n\n".join(part["text"] for part in self._parts("reasoning"))

    def reply(self) -> Json | None:
        if not self.closed:
            return None
        if self.response.get("status") == "failed":
            raise from_body(self.response)
        calls = [
            {
                "id": i.get("call_id") or "",
                "name": str(i["name"]),
                "arguments": i.get("arguments") or "",
            }
            for i in self.items
            if i["type"] == "function_call"
        ]
        # Calls are kept once, above; their items keep their places.
        native = [
            {k: v for k, v in item.items() if k not in ("call_id", "name", "arguments")}
            if item["type"] == "function_call"
            else item
            for item in self.items
        ]
        while native and native[-1]["type"] == "reasoning":  # refused without what follows it
            native.pop()
        usage = self.response.get("usage") or {}
        cached = usage.get("input_tokens_details") or {}
        searches = sum(1 for item in self.items if item["type"] == "web_search_call")
        incomplete = self.response.get("incomplete_details") or {}
        return new_reply(
            incomplete.get("reason") or self.response.get("status") or "",
            new_usage(
                usage.get("input_tokens"),
                usage.get("output_tokens"),
                cached.get("cached_tokens"),
                cached.get("cache_write_tokens"),
            ),
            text=self._said("text"),
            thought=self._thought(),
            calls=calls,
            refusal=self._said("refusal"),
            native=native,
            stated=identity(self.response) | stated_cost(usage) | {"web_searches": searches},
        )


parser = _Parser
