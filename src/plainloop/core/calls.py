"""What a call's result says, and what is said when it has none."""

from collections import Counter

from plainloop.core import prompts
from plainloop.core.events import CallState, CallStatus, Content
from plainloop.core.run import Run
from plainloop.core.text import Json, dumps
from plainloop.core.values import Call, Pending

MAX_DENIALS = 5  # of one tool in a row, after which a run stops asking about it


def result_record(call: CallState, status: CallStatus, content: Content) -> Json:
    text = content.text
    if call.edit and call.by_model:
        arguments = dumps(call.arguments)
        text = prompts.EDITED.format(arguments=arguments, reason=_reason(call.edit)) + text
    if call.inner and call.by_model:  # the model must learn what was done, whatever was printed
        text = f"{text}\n{prompts.INSIDE.format(tally=_tally(with_inner(call.inner)))}".lstrip("\n")
    if call.child and call.by_model:  # and whatever the child claims
        made = with_inner(call.child.calls)
        count = (
            f"{len(made)} {'step' if call.child.is_flow else 'tool call'}{'s' * (len(made) != 1)}"
        )
        text += "\n" + prompts.DELEGATED.format(count=count, tally=f": {_tally(made)}" * bool(made))
    record: Json = {"id": call.id, "name": call.name, "status": status, "text": text}
    if not call.started:  # no `call` record shows what was asked for
        record["arguments"] = call.arguments
    if call.parent:
        record |= {"parent": call.parent, "structured": content.structured}
    return record | ({"images": content.images} if content.images else {})


def with_inner(calls: list[CallState]) -> list[CallState]:
    """Each call, followed by those that it made."""
    return [one for call in calls for one in (call, *(call.inner and with_inner(call.inner)))]


def _tally(calls: list[CallState]) -> str:
    counts = Counter(
        f"{call.name} {call.status or call.fate}"
        + (f" (a person changed it to {dumps(call.arguments)})" if call.edit else "")
        for call in calls
    )
    return ", ".join(f"{count} {outcome}" for outcome, count in counts.items())


def abandoned(call: CallState) -> Json:
    """The result of a call that will not be run: the truth about how far it got."""
    denial, approved = call.denial, call.approval and call.approval.decision
    if call.started:
        again = prompts.NOT_REPEATED.format(reason=_reason(denial)) if denial else ""
        return result_record(call, "unknown", Content(prompts.INTERRUPTED + again))
    if denial:
        return result_record(call, "denied", Content(prompts.DENIED.format(reason=_reason(denial))))
    text = prompts.VOIDED if call.gated and not approved else prompts.NOT_STARTED
    return result_record(call, "skipped", Content(text))


def closing(run: Run, reason: str, detail: str) -> list[tuple[str, Json]]:
    """The records that close whatever a run left open, so that anything can follow it."""
    records = _close_calls(run) if reason == "copied" else _abandon(run)
    if run.is_unfinished:
        records.append(("end", {"status": "cancelled", "reason": reason, "detail": detail}))
    return records


def replacing(run: Run) -> list[tuple[str, Json]]:
    return closing(run, "replaced", "A new message took the run's place.")


def _abandon(run: Run) -> list[tuple[str, Json]]:
    place = {"in": list(run.path)} if run.path else {}
    return [("result", abandoned(call) | place) for call in run.open_calls]


def _close_calls(run: Run) -> list[tuple[str, Json]]:
    """A flow's steps stay open, because a copy of it could not go on without them."""
    if not run.is_flow:
        return _abandon(run)
    children = (step.child for step in run.open_calls if step.child)
    return [record for child in children for record in _close_calls(child)]


def refused_before(run: Run, call: CallState) -> bool:
    return call.key in run.refused or run.denials[call.name] >= MAX_DENIALS


def public_call(call: CallState, *, waiting: bool = False) -> Call:
    status = call.status or ("pending" if waiting else call.fate)
    text, child = call.result.text if call.status else None, call.child
    inside = public_calls(child) if child else []
    usage = child.usage if child else None
    return Call(call.id, call.name, call.arguments, status, text, call.parent, inside, usage)


def public_calls(run: Run) -> list[Call]:
    waiting = bool(run.undecided)
    return [public_call(call, waiting=waiting) for call in with_inner(run.calls)]


def public_pending(root: Run, session: str, user: str | None) -> list[Pending]:
    return [
        Pending(it.id, c.name, c.arguments, run.agent, it.in_doubt, session, user, it.preview)
        for run, c in root.still_open()
        if (it := c.approval) and c.waits
    ]


def _reason(decision: Json) -> str:
    return prompts.REASON.format(reason=decision["reason"]) if decision.get("reason") else ""
