"""A session as a chat shows it: what was said and called, with nothing that was taken back.

Stored records and live events build the same transcript, so a reload shows what a stream did.
What happens inside a sub-agent, a flow or model-written code is left out, unless it has to wait.
"""

import base64
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from plainloop.core.text import Json, unquoted, words_of
from plainloop.core.values import Event, Pending

_FILE_MARK = re.compile(r"\s*\[(?:image|file) \d+\]")


class Attachment(NamedTuple):
    media_type: str
    data: str  # in base64
    name: str | None


@dataclass
class UserMessage:
    id: str
    text: str
    attachments: list[Attachment]


@dataclass
class ToolCall:
    id: str  # unique in the session, and in any later one of the same name
    name: str
    arguments: Json
    has_started: bool = False
    pending: Pending | None = None  # while it is undecided
    approval: Pending | None = None  # the latest, decided or not
    decision: Json | None = None  # of that approval
    status: str | None = None
    result: str = ""


@dataclass
class Step:
    """One reply of the model, with its calls."""

    id: str
    thought: str = ""
    text: str = ""
    value: Any = None  # of a typed answer, so far
    calls: dict[str, ToolCall] = field(default_factory=dict)
    open_request: int | None = None  # its position in the journal, until the reply has come

    def clear(self) -> None:
        self.thought, self.text, self.value = "", "", None


@dataclass
class Turn:
    """One run. Its parts are its steps, and the messages that have steered it."""

    id: str
    message: UserMessage | None = None
    parts: list[Step | UserMessage] = field(default_factory=list)
    is_flow: bool = False
    end: Json = field(default_factory=dict)  # its record, unless the run has gone on since
    queue: Json = field(default_factory=dict)  # a status and detail that the journal cannot know

    @property
    def status(self) -> str:
        return str((self.queue or self.end).get("status", "running"))

    @property
    def detail(self) -> str | None:
        return (self.queue or self.end).get("detail")

    @property
    def output(self) -> str | None:
        return self.end.get("output")

    @property
    def steps(self) -> list[Step]:
        return [part for part in self.parts if isinstance(part, Step)]

    @property
    def calls(self) -> list[ToolCall]:
        return [call for step in self.steps for call in step.calls.values()]

    @property
    def messages(self) -> list[UserMessage]:
        return [part for part in (self.message, *self.parts) if isinstance(part, UserMessage)]

    @property
    def is_active(self) -> bool:
        return self.status in ("queued", "running")

    @property
    def is_over(self) -> bool:
        return not self.is_active and self.status != "waiting"

    @property
    def error(self) -> str | None:
        """A run that has stopped with nothing to show has failed, as far as its user can tell."""
        has_failed = self.status == "failed" or (self.status == "stopped" and not self.output)
        return (self.detail or "The run failed.") if has_failed else None

    @property
    def open_step(self) -> Step | None:
        """The one that the model is writing."""
        last = self.parts[-1] if self.parts else None
        return last if isinstance(last, Step) and last.open_request else None

    def add_step(self) -> Step:
        step = Step(f"{self.id}-{len(self.parts)}")
        self.parts.append(step)
        return step

    def blank_step(self) -> Step:
        """A reply takes the place of one that was discarded."""
        last = self.parts[-1] if self.parts else None
        if isinstance(last, Step) and (last.open_request or not (last.text or last.calls)):
            last.clear()
            return last
        return self.add_step()


class Transcript:
    def __init__(self, session: str, user: str) -> None:
        self._session, self._user = session, user
        self.turns: dict[str, Turn] = {}  # by their runs' keys
        self.seq = 0  # of the latest record
        self._turn = Turn("")  # that the next record belongs to
        self._asked: dict[str, ToolCall] = {}  # by the id of the approval or the wait
        self._inner_arguments: dict[str, Json] = {}  # of the calls that are not shown

    def hear(self, event: Event) -> None:
        self.seq = max(self.seq, event.id or 0)
        data = event.data
        if event.id is None:
            self._piece(event.type, data)
        elif event.type in ("call", "approval", "wait", "result"):
            self._about_a_call(event.type, data)
        elif event.type == "decision":
            self.decide(data)
        elif "in" in data:
            pass
        elif event.type == "start":
            self._start(data)
        elif event.type == "message":
            self._turn.parts.append(steering_message(data))
        elif event.type == "resume":
            self._turn.end = {}
        elif event.type in ("end", "paused"):
            self._end(data)
        elif not self._turn.is_flow:
            self._about_the_model(event.type, data, event.id)

    def decide(self, decision: Json) -> None:
        call = self._asked[decision["id"]]
        call.pending = None
        if decision["decision"] in ("approve", "deny"):
            call.decision = decision
            call.arguments = decision.get("arguments", call.arguments)

    def _start(self, data: Json) -> None:
        key = data["key"] or data["run"]
        self._add_history(key, data)
        # One that was waiting in the queue goes after its history.
        self._turn = self.turns[key] = self.turns.pop(key, Turn(key))
        self._turn.message = first_message(key, data)
        self._turn.is_flow = bool(data.get("flow"))

    def _add_history(self, key: str, start: Json) -> None:
        earlier = [{"role": role, "text": text} for role, text in start.get("earlier", ())]
        for number, said in enumerate([*earlier, *start.get("history", ())]):
            turn = Turn(f"{key}-earlier-{number}", end={"status": "done"})
            if said["role"] == "user":
                turn.message = first_message(turn.id, said)
            elif said["role"] == "assistant" and said["text"]:
                turn.add_step().text = said["text"]
            else:
                continue
            self.turns[turn.id] = turn

    def _end(self, data: Json) -> None:
        turn = self._turn
        turn.end = data
        if data["status"] != "waiting":
            for call in turn.calls:
                call.pending = None
        # A flow's answer, or an extension's, is in no reply.
        answer = unquoted(turn.output) if turn.output and turn.is_flow else turn.output
        if answer and not (turn.steps and turn.steps[-1].text == answer):
            turn.blank_step().text = answer

    def _piece(self, kind: str, data: Any) -> None:
        """No child speaks while the top agent's request is open, so a piece is then its own."""
        if not (step := self._turn.open_step):
            return
        if kind == "text":
            step.text += data
        elif kind == "thought":
            step.thought += data
        elif kind == "partial":
            step.value = data

    def _about_the_model(self, kind: str, data: Json, seq: int) -> None:
        turn, step = self._turn, self._turn.open_step
        if kind == "request" and "summary" not in data:
            turn.blank_step().open_request = seq
        elif kind == "reply" and step:
            step.thought, step.text = data.get("thought", ""), data.get("text", "")
            step.open_request = None
        elif kind == "discarded" and (step or data.get("rejected")):
            turn.steps[-1].clear()

    def _about_a_call(self, kind: str, data: Json) -> None:
        if not (call := self._call(kind, data)):
            return
        call.arguments = data.get("arguments", call.arguments)
        call.pending = call.status = None  # a flow's step can be tried again
        if kind == "result":
            call.status, call.result = data["status"], data["text"]
        elif kind == "approval":
            call.approval = call.pending = self._pending(call, data, "approval")
            call.decision = None
        elif kind == "wait":
            call.has_started = True
            call.pending = self._pending(call, data, "result")
        else:
            call.has_started = True

    def _call(self, kind: str, data: Json) -> ToolCall | None:
        """The call that the record is about, if it is shown."""
        turn = self._turn
        waits = kind in ("approval", "wait")
        id = "-".join([turn.id, *data.get("in", ()), data["call" if waits else "id"]])
        steps = turn.steps
        if steps and id in steps[-1].calls:
            return steps[-1].calls[id]
        if (turn.is_flow or "in" in data or "parent" in data) and not waits:
            self._inner_arguments[id] = data.get("arguments", {})
            return None
        step = steps[-1] if steps else turn.add_step()
        step.calls[id] = ToolCall(id, data["name"], self._inner_arguments.get(id, {}))
        return step.calls[id]

    def _pending(self, call: ToolCall, data: Json, kind: Literal["approval", "result"]) -> Pending:
        self._asked[data["id"]] = call
        return Pending(
            id=data["id"],
            name=call.name,
            arguments=call.arguments,
            agent=None,
            in_doubt=data.get("in_doubt", False),
            session=self._session,
            user=self._user,
            preview=data.get("preview"),
            reason=data.get("reason"),
            kind=kind,
            expires=data.get("expires"),
            decider=data.get("decider", "user"),
            question=data.get("question"),
        )


def unfinished(call: ToolCall) -> str:
    """What to say of a call that its run has left open. Its result comes with the next message."""
    if call.has_started:
        return "The run ended before this call did. It may have taken effect."
    return "Not run: the run ended first."


def first_message(key: str, data: Json) -> UserMessage | None:
    """None is kept of one that a hook has refused."""
    return None if data.get("refused") else _user_message(f"{key}-message", data)


def steering_message(data: Json) -> UserMessage:
    return _user_message(f"steer-{data['steer']}", data)


def _user_message(own_id: str, data: Json) -> UserMessage:
    attachments = list(_attachments(data))
    text = words_of(data)
    if attachments:
        text = _FILE_MARK.sub("", text).strip()
    return UserMessage(data.get("given_id", own_id), text, attachments)


def _attachments(message: Json) -> Iterator[Attachment]:
    for file in (*message.get("images", ()), *message.get("files", ())):
        data = file.get("data") or base64.b64encode(file["text"].encode()).decode()
        yield Attachment(file["media_type"], data, file.get("name"))
