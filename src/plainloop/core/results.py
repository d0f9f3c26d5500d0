"""The `result` record of a call, and the records that close whatever a run left open.

Every call gets a result in the end, and it tells the truth about how far the call got.
"""

from collections import Counter

from plainloop.core.conversation import CallState, Content
from plainloop.core.prompts import Prompts
from plainloop.core.records import CallStatus, DecisionData, ResultData
from plainloop.core.state import State
from plainloop.core.text import Json, counted, dumps


def result_record(
    call: CallState, status: CallStatus, content: Content, prompts: Prompts
) -> ResultData:
    text = _for_model(call, content.text, prompts) if call.by_model else content.text
    record: ResultData = {"id": call.id, "name": call.name, "status": status, "text": text}
    if not call.started:
        record["arguments"] = call.arguments
    if call.parent:
        record["parent"] = call.parent
        record["structured"] = content.structured
    if content.images:
        record["images"] = content.images
    if content.files:
        record["files"] = content.files
    return record


def _for_model(call: CallState, text: str, prompts: Prompts) -> str:
    """The model also learns what was really done, whatever the tool or the child says."""
    if call.edit:
        reason = _reason(call.edit, prompts)
        text = prompts.edited.format(arguments=dumps(call.arguments), reason=reason) + text
    if call.subcalls:
        inside = prompts.calls_inside.format(tally=_tally(with_subcalls(call.subcalls)))
        text = f"{text}\n{inside}".lstrip("\n")
    if call.child:
        made = with_subcalls(call.child.calls)
        count = counted(len(made), "step" if call.child.flow else "tool call")
        tally = f": {_tally(made)}" if made else ""
        text += "\n" + prompts.delegated.format(count=count, tally=tally)
    return text


def abandoned(call: CallState, prompts: Prompts) -> ResultData:
    """The result of a call that will not be run, or not be run again."""
    if call.outcome and "result" in call.outcome:
        return result_record(call, "ok", Content(**call.outcome["result"]), prompts)
    if call.wait:
        text = prompts.never_answered
    elif call.started:
        text = prompts.interrupted
        if call.denial:
            text += prompts.not_repeated.format(reason=_reason(call.denial, prompts))
    elif call.denial and call.denial.get("expired"):
        text = prompts.expired
    elif call.denial:
        text = prompts.denied.format(reason=_reason(call.denial, prompts))
    elif call.waits or (call.gated and not call.approval):
        text = prompts.never_approved
    else:
        text = prompts.not_started
    return result_record(call, call.status_if_abandoned, Content(text), prompts)


def replacing(state: State) -> list[tuple[str, Json]]:
    """The records that close the last run, so that a new message can follow it."""
    if not state.runs:
        return []
    detail = "A new message took the run's place."
    return _abandoning(state) + _cancelling(state, "replaced", detail)


def copying(state: State) -> list[tuple[str, Json]]:
    """The records that close the last run of a copy, which inherits no open call."""
    detail = "The session was copied here. Resume it to carry on."
    return _abandoning_all_but_steps(state) + _cancelling(state, "copied", detail)


def _abandoning(state: State) -> list[tuple[str, Json]]:
    run = state.run
    place: Json = {"in": list(run.path)} if run.path else {}
    return [("result", {**abandoned(call, state.prompts), **place}) for call in run.open_calls]


def _abandoning_all_but_steps(state: State) -> list[tuple[str, Json]]:
    """A flow's steps stay open, because its copy could not go on without them."""
    if not state.run.flow:
        return _abandoning(state)
    records = []
    for step in state.run.open_calls:
        if step.child:
            records += _abandoning_all_but_steps(state.at(step.child.path[-1:]))
    return records


def _cancelling(state: State, reason: str, detail: str) -> list[tuple[str, Json]]:
    if not state.run.is_unfinished:
        return []
    return [("end", {"status": "cancelled", "reason": reason, "detail": detail})]


def with_subcalls(calls: list[CallState]) -> list[CallState]:
    """Each call, followed by those that it made."""
    found = []
    for call in calls:
        found.append(call)
        if call.subcalls:
            found += with_subcalls(call.subcalls)
    return found


def _tally(calls: list[CallState]) -> str:
    counts: Counter[str] = Counter()
    for call in calls:
        outcome = f"{call.name} {call.status or call.status_if_abandoned}"
        if call.edit:
            outcome += f" (a person changed it to {dumps(call.arguments)})"
        counts[outcome] += 1
    return ", ".join(f"{count} {outcome}" for outcome, count in counts.items())


def _reason(decision: DecisionData, prompts: Prompts) -> str:
    return prompts.their_reason.format(reason=decision["reason"]) if decision.get("reason") else ""
