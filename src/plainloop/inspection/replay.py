"""A recorded session against today's code, with no model and no tool run.

Two states walk the journal together. One is what happened. The other takes only what came from
outside (messages, replies, results, decisions, memories, compactions and the clock) and lets
today's agent do the rest, through the loop's own `next_action`. What the text and call hooks did
counts as coming from outside, so they are not called.
"""

from dataclasses import dataclass, replace
from typing import Any

from plainloop.core.apply import apply
from plainloop.core.conversation import Content
from plainloop.core.decide import Action, Ask, Compact, Finish, Note, WrapUp
from plainloop.core.records import HandoffData, Record
from plainloop.core.results import result_record
from plainloop.core.state import OUTSIDE_CAUSES, State
from plainloop.core.text import Json, shorten
from plainloop.errors import UsageError
from plainloop.extensions.room.policy import Economising
from plainloop.inspection.defaults import RecordedDefaults
from plainloop.inspection.requests import as_sent, difference
from plainloop.runtime.checks import Refusal, rule_asks, validate
from plainloop.runtime.config import AgentConfig
from plainloop.runtime.loop import next_action, note_record
from plainloop.runtime.runner import Runner
from plainloop.runtime.setup import set_up
from plainloop.typed.context import Context

_NOT_FLOWS = "A flow cannot be replayed. Replay checks one agent's requests."


@dataclass(frozen=True)
class Difference:
    """Where today's code first parts from a recording: at, or just before, that request."""

    request: int
    detail: str

    def __str__(self) -> str:
        return f"Request {self.request} differs.\n{self.detail}"


class _Parted(Exception):
    pass


async def replay(
    agent: Runner, records: list[Record], session: str, user: str | None, deps: Any
) -> Difference | None:
    if not isinstance(agent, AgentConfig):
        raise UsageError(_NOT_FLOWS)
    await agent.toolbox.connect()
    walk = _Walk(agent, Context(session, user, deps, "replay"))
    try:
        for record in records:
            await walk.follow(record)
    except _Parted as parted:
        return Difference(walk.matched + 1, str(parted))
    return None


class _Walk:
    def __init__(self, agent: AgentConfig, context: Context) -> None:
        self.agent = agent
        self.context = context
        self.then = State()
        self.now = State()
        self.holder: HandoffData | None = None  # that `active` was made for
        self.matched = 0  # requests

    async def follow(self, record: Record) -> None:
        data = record.data
        apply(self.then, record)
        if "in" in data:  # what a child did comes from outside, as a tool's work does
            if record.type == "request":
                self.matched += 1
            apply(self.now, record)
            return

        match record.type:
            case "start" | "resume":
                await self._open(record)
                return
            case "setup":
                return
            case "note" if data["kind"] != "memory":
                self._add_note()
                return
            case "request" if "summary" in data:
                self.matched += 1
            case "request":
                self._compare_request(record)
            case "compaction":
                self._compare_compaction()
            case "end" if data["status"] in ("done", "stopped", "failed"):
                self._compare_end(data)
            case "approval" | "call":
                await self._compare_call(record)
            case "result":
                record = record._replace(data=self._todays_result(data))
        apply(self.now, record)
        if record.type == "tool":  # the reply that defined it may call it
            set_up(self.active)
        if self.now.run.holder is not self.holder:
            await self._rehearse()

    async def _open(self, record: Record) -> None:
        data = record.data
        if "flow" in data:
            raise UsageError(_NOT_FLOWS)
        limits = data["limits"] if data["own"] else vars(self.agent.limits)
        apply(self.now, record._replace(data={**data, "limits": limits}))
        if "result" not in data["limits"]:  # format 1, whose runs were never told to economise
            self.now.run.tally(Economising).was_told = True
        await self._rehearse()

    async def _rehearse(self) -> None:
        self.holder = self.now.run.holder
        try:
            agent = await self.agent.at_work(self.now, self.context)
        except UsageError as error:
            raise _Parted(str(error)) from None
        agent = await agent.filled_in(self.now, self.context)
        agent = replace(agent, chain_end=(*agent.chain_end, RecordedDefaults(self.then)))
        self.active = agent.rehearse(self.now, self.context)

    def _add_note(self) -> Action:
        """Add the note that today's agent would give here, if it would give one."""
        action = next_action(self.active)
        if isinstance(action, Note | WrapUp):
            self.active.journal.add("note", note_record(self.now, action))
        return action

    def _after_notes(self) -> Action:
        action = self._add_note()
        while isinstance(action, Note | WrapUp):
            action = self._add_note()
        return action

    def _compare_compaction(self) -> None:
        if self.now.run.stopped:  # by a hook that was given the summary
            return
        action = self._after_notes()
        if not isinstance(action, Compact):
            raise _Parted(f"The history was shrunk here. Now the run would {self._told(action)}.")

    def _compare_request(self, record: Record) -> None:
        action = self._after_notes()
        if not isinstance(action, Ask):
            raise _Parted(f"It would not be sent: the run would {self._told(action)}.")
        then, now = self.then, self.now
        if (then.run.limits, then.model.max_tokens) == (now.run.limits, now.model.max_tokens):
            # What a budget leaves for the reply rests on prices, which change.
            action = replace(action, max_tokens=record.data["max_tokens"])
        request = self.active.requests.build(now, action)
        if request.sha256 != record.data["sha256"]:
            recorded = as_sent(then, record).body
            if request.body == recorded:
                raise _Parted("The agent is the same, but this release renders it differently.")
            raise _Parted(difference(recorded, request.body))
        self.matched += 1

    def _compare_end(self, end: Json) -> None:
        if end.get("reason") in OUTSIDE_CAUSES:
            return
        action = next_action(self.active)
        recorded = Finish(end["status"], end.get("reason"), output=end.get("output"))
        if not isinstance(action, Finish) or replace(action, detail=None, shared=None) != recorded:
            status = end["status"]
            raise _Parted(f"The run ended here as {status}. Now it would {self._told(action)}.")

    async def _compare_call(self, record: Record) -> None:
        data = record.data
        call = self.now.run.open_call(data.get("call") or data["id"])
        if "source" in data:
            call = replace(call, arguments=data["arguments"])
        ready = validate(self.active.tools, call, self.now.prompts)
        if isinstance(ready, Refusal):
            raise _Parted(f"A call to {call.name} would now be refused. {ready.text}")
        if call.gated or call.started or "reason" in data:  # then the rule had no say in this
            return
        asks = await rule_asks(ready, self.context)
        if asks != (record.type == "approval"):
            when = "now" if asks else "no longer"
            raise _Parted(f"A call to {call.name} would {when} need approval.")

    def _todays_result(self, data: Json) -> Json:
        """Only the error for a call that was refused is today's code's to write."""
        call = self.now.run.open_call(data["id"])
        if call.started or data["status"] != "error" or "source" in data:
            return data
        checked = validate(self.active.tools, call, self.now.prompts)
        if isinstance(checked, Refusal):
            return dict(result_record(call, "error", Content(checked.text), self.now.prompts))
        if checked.tool._preview:  # which depends on the world, as the tool itself does
            return data
        raise _Parted(f"A call to {call.name} was refused, and would now be accepted.")

    def _told(self, action: Action) -> str:
        match action:
            case Finish(status, None):
                return f"end as {status}"
            case Finish(status, reason):
                return f"end as {status} ({reason})"
            case Note() | WrapUp():
                text = note_record(self.now, action)["text"]
                return f"tell the model: {shorten(text, 300).rstrip('.')}"
            case Compact():
                return "shrink its history"
        return "go on"
