"""The guarantees, checked against the journals and against the effects that really happened."""

import json
from collections import Counter

from plainloop.core.apply import apply
from plainloop.core.state import State
from plainloop.inspection.requests import as_sent
from simulation.agent import SECRET
from simulation.witnesses import speaker


def of_effects(effects, keyed):
    """`keyed` are the tasks that were only ever sent under one key."""
    unsafe = [effect for effect in effects if effect.kind != "read"]
    for key, count in Counter(effect.key for effect in unsafe).items():
        if count > 1:
            yield f"effect twice: call {key}"
    runs = Counter(task for task, _ in {(e.task, e.key.partition("-")[0]) for e in effects})
    for task, count in runs.items():
        if count > 1:
            fault = "one key, two runs" if task in keyed else "one message, two runs"
            yield f"{fault}: {[effect for effect in effects if effect.task == task]}"
    if any(effect.agent != "shop" for effect in unsafe if effect.kind in ("pay", "bid")):
        yield "another agent carried a decision out"


def of_journal(records, effects):
    """`effects` are all of this session's, and its journal has never been deleted."""
    if [record.seq for record in records] != list(range(1, len(records) + 1)):
        yield "two writers: the journal has a gap"
    if SECRET in json.dumps([record.data for record in records]):
        yield "a secret is in the journal"
    state, started, earlier = State(), Counter(), None
    holder = "shop"
    ran = {effect.key for effect in effects}
    for record in records:
        data = record.data
        if record.type in ("call", "result"):
            key = f"{state.run.id}-{data['id']}"
            call = state.run.open_call(data["id"])
        if record.type == "call":
            started[key] += 1
            decision = call.approval and call.approval.decision
            is_approved = decision and decision["decision"] == "approve"
            if data["name"] in ("pay", "bid") and not is_approved:
                yield f"a payment without its approval: {key}"
        if record.type == "result" and data["name"].startswith("to_"):
            holder = data["name"].removeprefix("to_") if data["status"] == "ok" else holder
        elif record.type == "result" and (data["status"], key in ran) in _UNTRUE:
            yield f"an untrue result: {key} is {data['status']}"
        if record.type in ("setup", "compaction", "break"):
            earlier = None
        apply(state, record)
        if record.type == "request":
            body, sha256 = as_sent(state, record)
            messages = json.loads(body)["messages"]
            if sha256 != data["sha256"]:
                yield f"request {record.seq} cannot be rebuilt"
            if earlier and messages[: len(earlier)] != earlier:
                yield f"request {record.seq} does not extend the one before"
            if speaker(messages) != holder:
                yield f"the holder was lost: request {record.seq} is not {holder}'s"
            earlier = messages
    for key, count in Counter(effect.key for effect in effects).items():
        if count > started[key]:
            yield f"acted on before it was recorded: {key}"


_UNTRUE = {("ok", False), ("skipped", True), ("denied", True)}


def happenings(records):
    for record in records:
        data = record.data
        if record.type == "message" and "steer" in data:
            yield "joined a run"
        if record.type == "result" and data["name"].startswith("to_") and data["status"] == "ok":
            yield data["name"]
        if record.type == "decision" and "expired" in data:
            yield "approval expired"
        if record.type == "decision" and data["decision"] == "timeout":
            yield "wait timed out"
