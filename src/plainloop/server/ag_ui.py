"""AG-UI. Each response begins with the whole thread, and then follows its last run."""

import json
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from datetime import UTC, datetime
from functools import partial
from typing import Any, Literal

from fastapi import Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field, ValidationError

from plainloop.core.text import Json
from plainloop.core.values import Pending
from plainloop.errors import UsageError
from plainloop.inspection.transcript import Step, ToolCall, Turn, UserMessage, unfinished
from plainloop.runtime.outside import Typed
from plainloop.server.chats import CUT_OFF, Action, Chat, ChatId, ChatInPath, attachment, encoded
from plainloop.server.gate import Admitted, api
from plainloop.server.streaming import STREAMED, EventStream

router = api("AG-UI")

_YEAR_9999 = datetime(9999, 1, 1, tzinfo=UTC).timestamp()  # a later deadline has no date


class AgUiSource(BaseModel):
    type: str
    value: str
    mimeType: str = ""


class AgUiPart(BaseModel):
    type: str
    text: str = ""
    source: AgUiSource | None = None
    metadata: Any = None


class AgUiMessage(BaseModel):
    id: str
    role: str
    content: str | list[AgUiPart] | Json | None = None
    toolCallId: str | None = None
    error: str | None = None


class AgUiResume(BaseModel):
    interruptId: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class AgUiInput(BaseModel):
    """`tools`, `context` and `state` are ignored: a browser does not set the agent up."""

    threadId: ChatId
    runId: str
    messages: list[AgUiMessage] = []
    resume: list[AgUiResume] | None = None
    forwardedProps: Any = None


class Verdict(BaseModel):
    approved: bool = Field(strict=True)
    reason: str | None = Field(None, max_length=10_000)


_VERDICT = Verdict.model_json_schema()


@router.post("/ag-ui/{agent}", response_class=Response, responses=STREAMED)
async def ag_ui_run(request: Admitted, agent: str, body: AgUiInput) -> Response:
    """Takes the newest message, decisions and results. With none, it only reconnects."""
    chat = await Chat.open(request, agent, body.threadId)
    await chat.take(_sending(chat, body), list(_answers(chat, body)))
    return EventStream(_Writer(chat, body).chunks())


@router.get("/ag-ui/{agent}/{thread:path}/messages", response_model=list[Json])
async def ag_ui_messages(request: Admitted, agent: str, thread: ChatInPath) -> Response:
    """The thread so far, as `initialMessages` takes it. One that does not exist is empty."""
    return JSONResponse(list(_messages(await Chat.open(request, agent, thread), set())))


@router.post("/ag-ui/{agent}/{thread:path}/stop", status_code=204, response_class=Response)
async def ag_ui_stop(request: Admitted, agent: str, thread: ChatInPath) -> None:
    """Cancel the thread's run, if it is active or waits. Closing a stream does not."""
    await (await Chat.open(request, agent, thread)).stop()


# What a client sends.


def _sending(chat: Chat, body: AgUiInput) -> Action | None:
    spoken = [message for message in body.messages if message.role in ("user", "assistant")]
    if not spoken or spoken[-1].role != "user":
        return None
    message, props = spoken[-1], body.forwardedProps
    if isinstance(props, dict) and props.get("regenerate") is True:
        return partial(chat.regenerate, message.id, _chat_parts(message))
    return None if chat.find(message.id) else partial(chat.send, message.id, _chat_parts(message))


def _chat_parts(message: AgUiMessage) -> list[Json]:
    if isinstance(message.content, str):
        return [{"type": "text", "text": message.content}]
    if not isinstance(message.content, list):
        raise UsageError("A message's content must be text, or a list of parts.")
    return list(map(_chat_part, message.content))


def _chat_part(part: AgUiPart) -> Json:
    if part.type == "text":
        return {"type": "text", "text": part.text}
    if not (source := part.source) or part.type not in ("image", "document"):
        raise UsageError("A part must be text, or an image or a document with its source.")
    url = f"data:{source.mimeType};base64,{source.value}" if source.type == "data" else source.value
    name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
    media_type = "image/*" if part.type == "image" else source.mimeType
    return attachment(media_type, url, name if isinstance(name, str) else None)


def _answers(chat: Chat, body: AgUiInput) -> Iterator[Action]:
    """A client must list every interrupt, so `cancelled` is how it leaves one undecided."""
    resolved = {one.interruptId: one for one in body.resume or () if one.status == "resolved"}
    results = {message.toolCallId: message for message in body.messages if message.role == "tool"}
    for call, asked in chat.questions:
        entry, result = resolved.get(asked.id), results.get(call.id)
        if asked.kind == "approval":
            if entry:
                verdict = _verdict(entry.payload)
                yield partial(chat.decide, asked, verdict.approved, verdict.reason)
        elif entry:
            yield partial(chat.give, asked, entry.payload)
        elif not result or result.id == _result_id(call):
            pass  # the service wrote it, when it closed the call of a run that was since resumed
        elif result.error is not None:
            yield partial(chat.give_up, asked)
        else:
            text = "\n".join(part.get("text", "") for part in _chat_parts(result))
            yield partial(chat.give, asked, Typed(text))


def _verdict(payload: Any) -> Verdict:
    try:
        return Verdict.model_validate(payload)
    except ValidationError:
        raise UsageError(
            "An approval's payload is {approved: true or false, reason?}. The call still waits."
        ) from None


# The thread as messages.


def _messages(chat: Chat, held: set[str]) -> Iterator[Json]:
    """A snapshot may not remove a thought that the client has `held`, so that one is emptied."""
    for turn in chat.turns.values():
        for part in (turn.message, *turn.parts):
            if isinstance(part, UserMessage):
                yield _user_message(part)
            elif part:
                yield from _step_messages(turn, part, held)
    yield from map(_user_message, chat.unread)


def _user_message(message: UserMessage) -> Json:
    parts: list[Json] = [{"type": "text", "text": message.text}] if message.text else []
    for media_type, data, name in message.attachments:
        kind = "image" if media_type.startswith("image/") else "document"
        part = {"type": kind, "source": {"type": "data", "value": data, "mimeType": media_type}}
        parts.append(part | ({"metadata": {"filename": name}} if name else {}))
    content = parts if message.attachments else message.text
    return {"id": message.id, "role": "user", "content": content}


def _step_messages(turn: Turn, step: Step, held: set[str]) -> Iterator[Json]:
    if step.thought or _thought_id(step) in held:
        yield {"id": _thought_id(step), "role": "reasoning", "content": step.thought}
    said: Json = {"content": step.text} if step.text else {}
    if step.calls:
        said["toolCalls"] = list(map(_tool_call, step.calls.values()))
    if said:
        yield {"id": step.id, "role": "assistant", **said}
    for call in step.calls.values():
        if result := _result(turn, call):
            yield {"id": _result_id(call), "role": "tool", **result}


def _tool_call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)}
    return {"id": call.id, "type": "function", "function": function}


def _result(turn: Turn, call: ToolCall) -> Json | None:
    if not (call.status or turn.is_over):
        return None
    content = call.result if call.status else unfinished(call)
    status = call.status or ("unknown" if call.has_started else "skipped")
    return {"toolCallId": call.id, "content": content, "metadata": {"status": status}}


def _thought_id(step: Step) -> str:
    return f"{step.id}-thought"


def _result_id(call: ToolCall) -> str:
    return f"{call.id}-result"


def _is_interrupt(asked: Pending) -> bool:
    """Any other wait is a tool that the browser runs."""
    return asked.kind == "approval" or asked.question is not None


def _interrupt(call: ToolCall, asked: Pending) -> Json:
    interrupt: Json = {"id": asked.id, "toolCallId": call.id}
    if asked.kind == "approval":
        interrupt |= {"reason": "tool_call", "responseSchema": _VERDICT}
        interrupt["message"] = asked.reason or f"Approve {call.name}?"
        interrupt["metadata"] = {"preview": asked.preview, "inDoubt": asked.in_doubt}
    else:
        interrupt |= {"reason": "input_required", "responseSchema": {"type": "string"}}
        interrupt["message"] = asked.question
    if asked.expires is not None and asked.expires < _YEAR_9999:
        interrupt["expiresAt"] = datetime.fromtimestamp(asked.expires, UTC).isoformat()
    return interrupt


# The thread as a stream.


class _Writer:
    """Sends what the last turn has gained since a snapshot. Only another snapshot takes back."""

    def __init__(self, chat: Chat, body: AgUiInput) -> None:
        self._chat, self._turn = chat, chat.last_turn
        self._run = {"threadId": body.threadId, "runId": body.runId}
        self._held = {message.id for message in body.messages}
        self._sent: dict[str, Any] = {}  # the texts, calls and results, by their ids
        self._open: tuple[str, str] | None = None  # the kind and id of a message being written

    async def chunks(self) -> AsyncGenerator[bytes]:
        yield encoded([{"type": "RUN_STARTED", **self._run}, self._snapshot()])
        async with aclosing(self._chat.follow(self._turn, self._news)) as chunks:
            async for chunk in chunks:
                yield chunk
        yield encoded([*self._close(), self._ending()])

    def _snapshot(self) -> Json:
        self._held |= self._sent.keys()
        messages = list(_messages(self._chat, self._held))
        self._sent = {}
        for message in messages:
            is_result = message["role"] == "tool"
            self._sent[message["id"]] = message["metadata"] if is_result else message.get("content")
            self._sent |= {call["id"]: call for call in message.get("toolCalls", ())}
        return {"type": "MESSAGES_SNAPSHOT", "messages": messages}

    def _news(self) -> Iterator[Json]:
        if not (turn := self._turn):
            return
        if self._needs_snapshot(turn):
            yield from self._close()
            yield self._snapshot()
        for step in turn.steps:
            yield from self._more_words("REASONING", _thought_id(step), step.thought)
            yield from self._more_words("TEXT", step.id, step.text)
            if not step.open_request and self._is_writing(step):
                yield from self._close()
            if step.value is not None and self._changed(f"{step.id}-value", step.value):
                yield {"type": "CUSTOM", "name": "partial", "value": step.value}
            for call in step.calls.values():
                yield from self._call(turn, step, call)

    def _needs_snapshot(self, turn: Turn) -> bool:
        """Text was taken back, or the user has said something from elsewhere."""
        for step in turn.steps:
            for id, text in ((_thought_id(step), step.thought), (step.id, step.text)):
                if not text.startswith(self._sent.get(id) or ""):
                    return True
        return any(message.id not in self._sent for message in turn.messages)

    def _is_writing(self, step: Step) -> bool:
        return self._open in (("REASONING", _thought_id(step)), ("TEXT", step.id))

    def _more_words(self, kind: str, id: str, text: str) -> Iterator[Json]:
        if not (delta := text[len(self._sent.get(id) or "") :]):
            return
        if self._open != (kind, id):
            yield from self._close()
            self._open = kind, id
            if kind == "REASONING":
                yield {"type": "REASONING_START", "messageId": id}
            role = "reasoning" if kind == "REASONING" else "assistant"
            yield {"type": f"{kind}_MESSAGE_START", "messageId": id, "role": role}
        self._sent[id] = text
        yield {"type": f"{kind}_MESSAGE_CONTENT", "messageId": id, "delta": delta}

    def _close(self) -> Iterator[Json]:
        if not self._open:
            return
        (kind, id), self._open = self._open, None
        yield {"type": f"{kind}_MESSAGE_END", "messageId": id}
        if kind == "REASONING":
            yield {"type": "REASONING_END", "messageId": id}

    def _call(self, turn: Turn, step: Step, call: ToolCall) -> Iterator[Json]:
        """A client replaces a call or a result that it already has."""
        written, id = _tool_call(call), {"toolCallId": call.id}
        if self._changed(call.id, written):
            names = {"toolCallName": call.name, "parentMessageId": step.id}
            yield {"type": "TOOL_CALL_START", **id, **names}
            yield {"type": "TOOL_CALL_ARGS", **id, "delta": written["function"]["arguments"]}
            yield {"type": "TOOL_CALL_END", **id}
        result = _result(turn, call)
        if result and self._changed(_result_id(call), result["metadata"]):
            yield {"type": "TOOL_CALL_RESULT", "messageId": _result_id(call), **result}

    def _changed(self, id: str, value: Any) -> bool:
        before, self._sent[id] = self._sent.get(id), value
        return bool(before != value)

    def _ending(self) -> Json:
        chat, turn = self._chat, self._turn
        finished: Json = {"type": "RUN_FINISHED", **self._run}
        if not turn:
            return finished
        about = {"metadata": chat.about(turn)}
        if error := CUT_OFF if turn.is_active else turn.error:
            return {"type": "RUN_ERROR", "message": error, "code": turn.status, **about}
        if (answer := chat.answer_of(turn)) is not None:
            finished["result"] = answer
        return finished | about | {"outcome": self._outcome(turn)}

    def _outcome(self, turn: Turn) -> Json:
        """What waits for an operator is no interrupt, which would block the client."""
        if turn.status == "cancelled":
            return {"type": "cancelled"}
        questions = self._chat.questions
        interrupts = [_interrupt(call, asked) for call, asked in questions if _is_interrupt(asked)]
        if interrupts:
            return {"type": "interrupt", "interrupts": interrupts}
        return {"type": "success", "pendingToolCallIds": [call.id for call, _ in questions]}
