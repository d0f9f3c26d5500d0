"""What the front-end protocols share: one user's chat, to read, to act on and to follow.

A client sends its whole conversation each time. Only its newest message, its decisions and its
results for calls that wait for it are taken. Everything that it is shown comes from the journal.
"""

import hashlib
import json
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import aclosing, suppress
from typing import Annotated, Any, Self

from fastapi import Path
from pydantic import Field

from plainloop.core.text import Json, dumps
from plainloop.core.values import Event, Pending
from plainloop.errors import NotPending, PlainloopError, UsageError
from plainloop.inspection.transcript import (
    ToolCall,
    Transcript,
    Turn,
    UserMessage,
    first_message,
    steering_message,
)
from plainloop.runtime import inbox
from plainloop.runtime.loading import check_sound
from plainloop.server.gate import Admitted
from plainloop.server.inputs import message_for
from plainloop.server.shapes import Name
from plainloop.service.accounts import MAX_NAME
from plainloop.service.errors import Conflict
from plainloop.service.jobs import Job
from plainloop.service.streams import Stream
from plainloop.stores import accepted, unread
from plainloop.typed.content import jsonable

ChatId = Annotated[Name, Field(pattern=r"^[^\n]*$")]
ChatInPath = Annotated[str, Path(min_length=1, max_length=MAX_NAME)]
Action = Callable[[], Awaitable[None]]

CUT_OFF = "This server is stopping, or cannot read the chat. The run may go on: reconnect."


class Chat:
    def __init__(self, request: Admitted, agent: str, session: str) -> None:
        self._runs, self._caller = request.service.runs, request.caller
        self._agent, self._runner = agent, self._runs.runner(agent)
        # Even an operator has only their own chats here.
        self._user, self._session = request.caller.user, session
        self._transcript = Transcript(session, self._user)
        self._job: Job | None = None  # the latest
        self.unread: list[UserMessage] = []  # sent to a run that has not got to them yet

    @classmethod
    async def open(cls, request: Admitted, agent: str, session: str) -> Self:
        chat = cls(request, agent, session)
        await chat.refresh()
        return chat

    # Reading.

    @property
    def turns(self) -> dict[str, Turn]:
        return self._transcript.turns

    @property
    def last_turn(self) -> Turn | None:
        return next(reversed(self.turns.values()), None)

    def find(self, id: str) -> tuple[Turn, UserMessage] | None:
        """A user's message, and the turn that has read it or is going to."""
        for turn in self.turns.values():
            coming = self.unread if turn is self.last_turn else []
            for message in (*turn.messages, *coming):
                if message.id == id:
                    return turn, message
        return None

    def asks_user(self, call: ToolCall) -> Pending | None:
        """What the call waits for, if that is to come from this chat."""
        pending = call.pending
        if not pending or (pending.expires is not None and pending.expires <= time.time()):
            return None
        if pending.kind == "result" and pending.decider != "user":
            return None  # even an operator's browser is not to answer a bank's callback
        return pending if self._runs.decisions.may_decide(self._caller, pending) else None

    def answer_of(self, turn: Turn) -> Any:
        """Its typed answer, if it has one."""
        if turn.output is None:
            return None
        with suppress(ValueError):  # it was another agent's, or the type has changed since
            value = jsonable(self._runner.answer(turn.output))
            return None if isinstance(value, str) else value
        return None

    def about(self, turn: Turn) -> Json:
        """How a turn stands. `elsewhere` has the calls that wait for an operator or a clock."""
        elsewhere = [call.id for call in turn.calls if call.pending and not self.asks_user(call)]
        return {"status": turn.status, "detail": turn.detail, "elsewhere": elsewhere}

    async def refresh(self) -> None:
        """Each thing is read before the journal that it moves to, so none is missed."""
        store = self._runs.store
        # The run that is being followed may just have had a successor.
        jobs = await self._runs.jobs.find(2, user=self._user, session=self._session)
        self._job = latest = jobs[0] if jobs else None
        queued = await accepted.message_of(store.db.select, latest.id) if latest else None
        posted = await unread.of_session(store, self._user, self._session)
        await self._read_journal()

        if latest and queued and latest.key not in self.turns:
            self.turns[latest.key] = Turn(latest.key, first_message(latest.key, queued))
        for job in jobs:
            self._show_status(job)
        self.unread = list(map(steering_message, posted))
        self._forget_read()
        undecided = [call.pending.id for call in self._open_calls if call.pending]
        for decision in (await store.inbox(self._user, self._session, undecided)).values():
            self._transcript.decide(decision)

    async def _read_journal(self, until: float = float("inf")) -> None:
        seq = self._transcript.seq
        records = await self._runs.store.read(self._user, self._session, seq)
        if not seq:
            await check_sound(records, self._session)
        for record in records:
            if record.seq < until:
                self._transcript.hear(Event(record.type, record.seq, None, record.data))

    def _show_status(self, job: Job) -> None:
        """The journal knows nothing of the queue, nor of a failure outside the run."""
        if turn := self.turns.get(job.key):
            knows_better = job.is_active or job.error or not turn.end
            turn.queue = {"status": job.status, "detail": job.error} if knows_better else {}

    def _forget_read(self) -> None:
        read = {message.id for turn in self.turns.values() for message in turn.messages}
        self.unread = [message for message in self.unread if message.id not in read]

    @property
    def _open_calls(self) -> list[ToolCall]:
        return [call for turn in self.turns.values() if not turn.is_over for call in turn.calls]

    # Acting.

    @property
    def questions(self) -> list[tuple[ToolCall, Pending]]:
        """All that a client can answer. Whatever else it says about a call is ignored."""
        return [(call, asked) for call in self._open_calls if (asked := self.asks_user(call))]

    async def take(self, sending: Action | None, answers: list[Action]) -> None:
        """The message goes first, so that the run which the answers wake is sure to read it."""
        try:
            if sending:
                await sending()
        except (UsageError, Conflict):
            # A client keeps a message that was refused, and it must not block every later answer.
            if not answers:
                raise
        for answer in answers:
            await answer()
        await self.refresh()

    async def send(self, id: str, parts: list[Json], *, after: str | None = None) -> None:
        """A message steers a run that is active or waits, so it withdraws no approval.

        To send one again under an id that is taken, say what it comes `after`.
        """
        if not 0 < len(id) <= MAX_NAME:
            raise UsageError(f"A message's id must have 1 to {MAX_NAME} characters.")
        key = self._key(id, parts, after)
        message = await message_for(self._runner, _as_input(parts))
        message["given_id"] = id if after is None else key
        await self._runs.submit(self._caller, self._agent, message, self._session, key, steer=True)

    async def edit(self, id: str, parts: list[Json]) -> None:
        """It may differ from the journal's only because a hook has changed that."""
        key, select = self._key(id, parts, None), self._runs.store.db.select
        has_steered = await unread.receipt_for(select, self._user, self._session, key)
        if not (has_steered or await self._runs.jobs.find(user=self._user, request_key=key)):
            await self.send(id, parts, after=id)

    def _key(self, id: str, parts: list[Json], after: str | None) -> str:
        request = dumps([self._agent, self._session, id, parts, after])
        return hashlib.sha256(request.encode()).hexdigest()

    async def regenerate(self, id: str, parts: list[Json]) -> None:
        """Nothing can be undone, so a run that broke off is resumed. Any other is asked again."""
        found, last, job = self.find(id), self.last_turn, self._job
        if not (found and last):
            await self.send(id, parts)
        elif job and last.status in ("failed", "cancelled") and _has_said(last, found[1]):
            await self._runs.resume(job)
        elif last.is_over:
            await self.send(id, parts, after=last.id)

    async def decide(self, approval: Pending, approved: bool, reason: str | None) -> None:
        choice: Json = {"deny": {approval.id: reason or ""}}
        if approved:
            choice = {"approve": [approval.id], "reason": reason}
        with suppress(NotPending):  # someone was quicker, and the client is shown what they chose
            await self._runs.decisions.decide(self._caller, approval.id, choice)

    async def give(self, wait: Pending, value: Any) -> None:
        with suppress(NotPending):
            await self._runs.decisions.give(self._caller, self._session, wait.id, value)

    async def give_up(self, wait: Pending) -> None:
        """For a tool that has failed in the browser. The wait ends as it would at its timeout."""
        timeout = {"id": wait.id, "decision": "timeout", "reason": None}
        decision = timeout | inbox.signature_of(self._user)
        if job := self._job_of(self.last_turn):
            with suppress(NotPending):
                await self._runs.jobs.reopen(job, 0, {wait.id: decision})
            self._runs.wake()

    async def stop(self) -> None:
        if self._job:
            await self._runs.cancel(self._job, self._user)

    # Following.

    async def follow(
        self, turn: Turn | None, news: Callable[[], Iterable[Json]]
    ) -> AsyncGenerator[bytes]:
        """The `news` after each change, until the turn ends or waits.

        The turn is left active if this server cannot follow it any further.
        """
        yield encoded(news())
        with suppress(PlainloopError):
            while turn and (job := self._job_of(turn)) and job.is_active:
                async with aclosing(Stream(self._runs, job, self._seen(turn)).batches()) as batches:
                    async for batch in batches:
                        await self._hear(batch)
                        if (chunk := encoded(news())) or not batch:
                            yield chunk
                await self.refresh()  # a decision that came meanwhile may have queued it again
                yield encoded(news())
                if self._runs.feeds.closed:
                    return

    def _job_of(self, turn: Turn | None) -> Job | None:
        return self._job if self._job and turn and self._job.key == turn.id else None

    def _seen(self, turn: Turn) -> int:
        """A reply's pieces come only to a reader who has heard its request."""
        step = turn.open_step
        return step.open_request - 1 if step and step.open_request else self._transcript.seq

    async def _hear(self, batch: list[Event]) -> None:
        for event in batch:
            if event.type == "start" and event.id:  # what closed the last run is in no stream
                await self._read_journal(until=event.id)
            if event.type != "end":  # which is read from the journal
                self._transcript.hear(event)
            if event.type in ("start", "message"):
                self._forget_read()


def attachment(media_type: str, url: str, name: str | None) -> Json:
    """As a part of an OpenAI message."""
    if media_type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"filename": name or "file", "file_data": url}}


def encoded(events: Iterable[Json]) -> bytes:
    # As ASCII, since some clients take other characters for line ends.
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()


def _as_input(parts: list[Json]) -> str | list[Json]:
    """A flow takes only text."""
    if all(part["type"] == "text" for part in parts):
        return "\n".join(part["text"] for part in parts)
    return parts


def _has_said(turn: Turn, message: UserMessage) -> bool:
    return any(one.text == message.text for one in turn.messages)
