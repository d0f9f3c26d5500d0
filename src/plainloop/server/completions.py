"""Each agent as an OpenAI-compatible model."""

import base64
import json
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any, Literal

from fastapi import HTTPException, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from plainloop.core.text import Json, dumps
from plainloop.core.values import Event
from plainloop.errors import StoreError, UsageError
from plainloop.runtime.runner import Runner
from plainloop.server.gate import Admitted, api
from plainloop.server.refusals import error_body
from plainloop.server.runs import RequestKey
from plainloop.server.streaming import STREAMED, EventStream
from plainloop.service.quota import over_quota
from plainloop.service.streams import Stream

router = api("OpenAI")

# Its clients would send the request again, and the run may have had effects.
_NO_RETRY = {"x-should-retry": "false"}
_CUT_OFF = "This server is stopping, or cannot reach its store. The run goes on as {}."


class Picture(BaseModel):
    url: str


class Part(BaseModel):
    type: Literal["text", "image_url"]
    text: str = ""
    image_url: Picture | None = None


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[Part] | None = None

    @property
    def text(self) -> str:
        parts = self.content or ""
        return parts if isinstance(parts, str) else "\n".join(p.text for p in parts if p.text)


class Completion(BaseModel):
    """Other fields, such as `temperature`, are ignored: the agent has its own settings."""

    model: str
    messages: list[Message] = Field(min_length=1, max_length=10_000)
    stream: bool | None = False
    stream_options: dict[str, Any] | None = None
    n: Literal[1] | None = 1
    tools: list[Any] | None = None


@router.get("/models")
async def list_models(request: Admitted) -> Json:
    return {"object": "list", "data": list(map(_model, request.service.runs.runners))}


@router.get("/models/{name}")
async def get_model(request: Admitted, name: str) -> Json:
    request.service.runs.runner(name)
    return _model(name)


@router.post("/chat/completions", responses=STREAMED)
async def complete(
    request: Admitted, body: Completion, idempotency_key: RequestKey = None
) -> Response:
    """One run, in a new session that begins with these messages."""
    runs = request.service.runs
    runner = runs.runner(body.model)
    job = await runs.submit(
        request.caller, body.model, _message(runner, body), None, idempotency_key
    )
    stream = Stream(runs, job, 0)
    head = {"id": job.id, "created": int(time.time()), "model": job.agent}
    if body.stream:
        usage = bool((body.stream_options or {}).get("include_usage"))
        return EventStream(_chunks(stream, _Words(runner), head, usage))
    ends = []
    with suppress(StoreError):
        async with aclosing(stream.batches()) as batches:
            ends = [event async for batch in batches for event in batch if event.type == "end"]
    if not ends:
        raise HTTPException(503, _CUT_OFF.format(job.id), _NO_RETRY)
    result = ends[0].data
    if failure := _failure(result):
        if result["reason"] == "quota":
            wait = {"Retry-After": str(over_quota().retry_after)}
            raise HTTPException(429, failure, _NO_RETRY | wait)
        raise HTTPException(502, failure, _NO_RETRY)
    said = {"role": "assistant", "content": _answer(result)}
    choice = {"index": 0, "message": said, "finish_reason": _finish(result)}
    whole = {"object": "chat.completion", "choices": [choice], "usage": _usage(result)}
    return JSONResponse(head | whole | _about(result))


def _model(name: str) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": "plainloop"}


def _message(runner: Runner, body: Completion) -> Json:
    """A caller's system message goes in as their own words. The instructions are the agent's."""
    *before, last = body.messages
    if body.tools:
        raise UsageError("tools cannot be given: an agent calls its own.")
    if last.role != "user":
        raise UsageError("The last message must be the user's.")
    parts = last.content if isinstance(last.content, list) else []
    images = [_image(part.image_url.url) for part in parts if part.image_url]
    message = runner.message([last.text, *images] if images else last.text, ())
    earlier = [
        ["assistant" if m.role == "assistant" else "user", m.text] for m in before if m.text.strip()
    ]
    if earlier and earlier[0][0] == "assistant":  # which some providers refuse
        earlier.insert(0, ["user", "Hello."])
    return message | ({"earlier": earlier} if earlier and not runner.is_flow else {})


def _image(url: str) -> bytes:
    kind, _, data = url.partition(";base64,")
    if kind.startswith("data:"):
        with suppress(ValueError):
            return base64.b64decode(data)
    raise UsageError("An image must be a base64 data: URL. The service fetches none.")


class _Words:
    """What is streamed. Text that has gone out cannot be taken back, so what follows is added."""

    def __init__(self, runner: Runner) -> None:
        self._live = not runner.is_flow and runner.output.kind is str
        self._children = 0  # at work, whose words are not the answer
        self._sent = self._reply = ""  # of the reply that is being written

    def hear(self, event: Event) -> str:
        self._children += {"child_start": 1, "child_resume": 1, "child_end": -1}.get(event.type, 0)
        if event.type == "end":
            return self._catch_up(_answer(event.data), final=True)
        if not self._live or self._children > 0:
            return ""
        if event.type in ("request", "discarded"):
            self._reply = ""
        elif event.type == "text":
            self._reply += event.data
            return self._catch_up(self._reply, final=False)
        return ""

    def _catch_up(self, text: str, *, final: bool) -> str:
        """A second try that repeats the first is passed over for as long as it does."""
        if not final and self._sent.startswith(text):
            return ""
        new = text[len(self._sent) :] if text.startswith(self._sent) else f"\n\n{text}"
        self._sent = text
        return new


async def _chunks(stream: Stream, words: _Words, head: Json, usage: bool) -> AsyncGenerator[bytes]:
    def chunk(delta: Json | None, finish: str | None = None, **more: Any) -> bytes:
        choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
        return _data({**head, "object": "chat.completion.chunk", "choices": choices, **more})

    yield chunk({"role": "assistant", "content": ""})
    result = None
    with suppress(StoreError):
        async with aclosing(stream.batches()) as batches:
            async for batch in batches:
                result = batch[-1].data if batch and batch[-1].type == "end" else None
                if failure := result and _failure(result):
                    yield _data(error_body(429 if result["reason"] == "quota" else 502, failure))
                    return
                if text := "".join(map(words.hear, batch)):
                    yield chunk({"content": text})
                elif not batch:
                    yield b""
    if not result:
        yield _data(error_body(503, _CUT_OFF.format(head["id"])))
        return
    yield chunk({}, _finish(result), **_about(result))
    yield (chunk(None, usage=_usage(result)) if usage else b"") + b"data: [DONE]\n\n"


def _data(value: Json) -> bytes:
    return f"data: {json.dumps(value)}\n\n".encode()


def _failure(result: Json) -> str | None:
    failed = result["status"] in ("failed", "cancelled") or result["reason"] == "quota"
    return (
        f"{result['detail'] or 'It was cancelled.'} The run is {result['id']}." if failed else None
    )


def _answer(result: Json) -> str:
    if result["status"] == "waiting":
        names = ", ".join(item["name"] for item in result["pending"])
        if any(item["kind"] == "approval" for item in result["pending"]):
            return f"This needs a person's approval ({names}). The run is {result['id']}."
        questions = [item["question"] for item in result["pending"] if item["question"]]
        return "\n".join(questions) or f"This waits for {names}. The run is {result['id']}."
    output = result["output"]
    if output is None and result["status"] != "done":
        return str(result["detail"])
    return output if isinstance(output, str) else dumps(output)


def _finish(result: Json) -> str:
    return "length" if result["status"] == "stopped" else "stop"


def _usage(result: Json) -> Json:
    read, written = result["usage"]["input_tokens"], result["usage"]["output_tokens"]
    cached = {"prompt_tokens_details": {"cached_tokens": result["usage"]["cache_read_tokens"]}}
    return {
        "prompt_tokens": read,
        "completion_tokens": written,
        "total_tokens": read + written,
        **cached,
    }


def _about(result: Json) -> Json:
    return {"plainloop": {name: result[name] for name in ("id", "session", "status", "pending")}}
