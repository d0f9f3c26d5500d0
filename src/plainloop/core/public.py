"""The state's calls as callers are shown them."""

from dataclasses import replace

from plainloop.core.conversation import Approval, CallState, Waiting
from plainloop.core.results import with_subcalls
from plainloop.core.state import Run
from plainloop.core.text import Json
from plainloop.core.values import Call, Pending


def public_call(call: CallState, *, waiting: bool = False) -> Call:
    """A call that is open is `pending` if its run waits for a person."""
    return Call(
        id=call.id,
        name=call.name,
        arguments=call.arguments,
        status=call.status or ("pending" if waiting else call.status_if_abandoned),
        result=call.result.text if call.status else None,
        parent=call.parent,
        inside=public_calls(call.child) if call.child else [],
        usage=call.child.usage if call.child else None,
    )


def public_calls(run: Run, *, active: bool = False) -> list[Call]:
    waiting = active or bool(run.undecided)
    return [public_call(call, waiting=waiting) for call in with_subcalls(run.calls)]


def public_pending(top: Run, session: str, user: str | None) -> list[Pending]:
    found = []
    for run, call in top.still_open():
        question = call.question
        if not question:
            continue
        pending = Pending(
            id=question.id,
            name=call.name,
            arguments=call.arguments,
            agent=run.speaker,
            in_doubt=False,
            session=session,
            user=user,
            asked=question.asked,
            expires=question.expires,
        )
        found.append(replace(pending, **_particulars(question)))
    return found


def _particulars(question: Approval | Waiting) -> Json:
    if isinstance(question, Waiting):
        data = question.data
        return {"kind": "result", "decider": data["decider"], "question": data.get("question")}
    return {name: getattr(question, name) for name in ("in_doubt", "preview", "reason", "decider")}
