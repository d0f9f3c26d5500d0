"""A recorded session against today's code, with no model and no tool run.

Two states walk the journal together. One is what happened. The other takes only what came from
outside (messages, replies, results, decisions, memories, compactions and the clock) and lets
today's agent do the rest.
"""

from dataclasses import dataclass, replace
from typing import Any

from plainloop.core.calls import result_record
from plainloop.core.decide import Action, Ask, Finish, Note, as_record
from plainloop.core.events import Content, Record
from plainloop.core.fitting import Compact
from plainloop.core.run import OUTSIDE_CAUSES
from plainloop.core.state import State, apply
from plainloop.core.text import Json, clean, shorten
from plainloop.errors import UsageError
from plainloop.inspection.requests import as_sent, difference
from plainloop.providers.request import Requests
from plainloop.runtime.blueprint import Blueprint
from plainloop.runtime.checks import needs_approval, validate
from plainloop.runtime.runner import Runner
from plainloop.runtime.steering import SetUp, Steering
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
    if not isinstance(agent, Blueprint):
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
    def __init__(self, agent: Blueprint, context: Context) -> None:
        self.agent, self.context = agent, context
        self.then, self.now, self.requests, self.matched = State(), State(), Requests(), 0

    async def follow(self, record: Record) -> None:
        _, kind, _, data = record
        apply(self.then, record)
        match kind:
            case _ if "in" in data:  # what a child did comes from outside, as a tool's work does
                self.matched += kind == "request"
            case "start" if "flow" in data:
                raise UsageError(_NOT_FLOWS)
            case "start" | "resume":
                limits = data["limits"] if data["own"] else vars(self.agent.limits)
                apply(self.now, record._replace(data={**data, "limits": limits}))
                if "result" not in data["limits"]:  # format 1, whose runs were never told this
                    self.now.run.told.add("economise")
                self.agent = self.agent.for_session(self.now)
                self.steering = Steering(self.agent, self.now)
                if changes := self.agent.changes(self.now, self.steering.model):
                    self._add("setup", changes)
                return
            case "setup":
                return
            case "note" if data["kind"] != "memory":
                if isinstance(action := self._decide(), Note):
                    self._add("note", as_record(action))
                return
            case "request" if "summary" in data:
                self.matched += 1
            case "compaction":
                if not isinstance(action := self._after_notes(), Compact):
                    raise _Parted(
                        f"The history was shrunk here. Now the run would {_told(action)}."
                    )
            case "request":
                self._compare_request(record)
            case "end" if data["status"] in ("done", "stopped", "failed"):
                self._compare_end(data)
            case "approval" | "call" | "result":
                record = record._replace(data=await self._compare_call(kind, data))
        apply(self.now, record)

    def _add(self, kind: str, data: Json) -> None:
        apply(self.now, Record(self.now.seq, kind, self.now.time, clean(data)))

    def _decide(self) -> Action:
        while isinstance(action := self.steering.next(), SetUp):
            self._add("setup", action.changes)
        return action

    def _after_notes(self) -> Action:
        while isinstance(action := self._decide(), Note):
            self._add("note", as_record(action))
        return action

    def _compare_request(self, record: Record) -> None:
        if not isinstance(action := self._after_notes(), Ask):
            raise _Parted(f"It would not be sent: the run would {_told(action)}.")
        then, now = self.then, self.now
        if (then.run.limits, then.model.max_tokens) == (now.run.limits, now.model.max_tokens):
            # What a budget leaves for the reply rests on estimates, which a release may improve.
            action = replace(action, max_tokens=record.data["max_tokens"])
        request = self.requests.build(now, action)
        if request.sha256 != record.data["sha256"]:
            if request.body == (recorded := as_sent(self.then, record).body):
                raise _Parted("The agent is the same, but this release renders it differently.")
            raise _Parted(difference(recorded, request.body))
        self.matched += 1

    def _compare_end(self, end: Json) -> None:
        if end.get("reason") in OUTSIDE_CAUSES:
            return
        action = self._decide()
        recorded = Finish(end["status"], end.get("reason"), output=end.get("output"))
        if (
            not isinstance(action, Finish)
            or Finish(action.status, action.reason, None, action.output) != recorded
        ):
            raise _Parted(f"The run ended here as {end['status']}. Now it would {_told(action)}.")

    async def _compare_call(self, kind: str, data: Json) -> Json:
        call = self.now.run.open_call(data.get("call") or data["id"])
        valid = validate(self.agent.toolbox.callable(self.now), call)
        if kind == "result":
            if call.started or data["status"] != "error":
                return data
            if not isinstance(valid, str):
                if valid.tool._preview:  # which depends on the world, as the tool itself does
                    return data
                raise _Parted(f"A call to {call.name} was refused, and would now be accepted.")
            return result_record(call, "error", Content(valid))
        if isinstance(valid, str):
            raise _Parted(f"A call to {call.name} would now be refused. {valid}")
        if not call.gated and not call.started:
            gated = await needs_approval(valid, self.context)
            if gated != (kind == "approval"):
                raise _Parted(
                    f"A call to {call.name} would {'now' if gated else 'no longer'} need approval."
                )
        return data


def _told(action: Action) -> str:
    match action:
        case Finish(status, reason):
            return f"end as {status}" + (f" ({reason})" if reason else "")
        case Note(text=text):
            return f"tell the model: {shorten(text, 300).rstrip('.')}"
        case Compact():
            return "shrink its history"
    return "go on"
