"""The loop: take the next action, record what happened, and repeat until the run has an end.

- A new run and a resumed one are the same loop. They differ only in what the journal holds.
- `next_action` is the only place where an action is chosen, and replay calls it too.
- The kernel's `decide` proposes, and each extension in turn may change that. Open calls are the
  exception: they are always settled first, by the crash rules.
"""

from dataclasses import replace

from plainloop.core.conversation import Content, Reply
from plainloop.core.decide import (
    AbandonCalls,
    Action,
    Ask,
    Compact,
    Finish,
    Note,
    RunCalls,
    WrapUp,
    as_record,
    decide,
)
from plainloop.core.records import NoteData
from plainloop.core.rejections import rejection
from plainloop.core.results import abandoned
from plainloop.core.state import State
from plainloop.errors import UsageError
from plainloop.runtime.active import AgentRun
from plainloop.runtime.ask import ask
from plainloop.runtime.calls import run_calls
from plainloop.runtime.extension import Extension, Stop
from plainloop.runtime.setup import set_up
from plainloop.runtime.unread import read_between_steps

MAX_NOTES = 50  # in a row, beyond which an extension would never let a request be sent


async def loop(active: AgentRun) -> None:
    journal = active.journal
    set_up(active)
    await active.begin()
    holder = active.run.holder

    while not active.run.end and active.run.holder is holder:  # until a handoff
        await read_between_steps(journal)
        action = next_action(active)
        if rejected := rejection(active.run, action):
            journal.add("discarded", rejected)
        match action:
            case Ask():
                await ask(active, action)
            case RunCalls(calls):
                await run_calls(active, calls)
            case AbandonCalls(calls):
                for call in calls:
                    journal.add("result", abandoned(call, active.state.prompts))
            case Note() | WrapUp():
                journal.add("note", note_record(active.state, action))
            case Compact():
                await active.compact(action)
            case Finish():
                await journal.append("end", as_record(action))


def next_action(active: AgentRun) -> Action:
    action = _consult(active)
    if isinstance(action, (Ask, Compact)) and set_up(active):
        action = _consult(active)  # with another model or other tools, sizes and prices differ
    return action


def _consult(active: AgentRun) -> Action:
    action = decide(active.state)
    if active.run.open_calls or active.run.stopped:
        return action
    for extension, view in active.deciders:
        if not isinstance(action, (Ask, WrapUp, Finish)):
            break  # a Note or a Compact comes first, and then everything is decided again
        try:
            changed = extension.decide(view, action)
        except Stop as stop:
            active.journal.stop(stop.detail, active.chain.name_of(extension))
            return decide(active.state)
        if changed is not None and changed is not action:
            action = _within_rules(active.state, extension, action, changed)
    return _with_valid_output(active, action) if isinstance(action, Finish) else action


def _within_rules(state: State, extension: Extension, was: Action, now: object) -> Action:
    """Whatever an extension returns, the run can end, and its requests are valid."""
    run = state.run
    match now:
        case Finish(status="done"):
            return replace(now, output=now.output or "")
        case Finish(status="stopped" | "failed"):
            detail = now.detail or f"{extension.name} ended the run."
            return replace(now, reason=now.reason or "extension", detail=detail)
        case Compact():
            return now
        case Ask() if isinstance(was, Ask):
            return now if now.last == was.last else replace(now, last=was.last)
        case Ask() | Note() | WrapUp() if run.wrapping_up:
            return was  # a limit is reached, so there is one last answer and no more
        case Ask() if isinstance(state.history[-1], Reply):
            return Note("carry_on", state.prompts.carry_on)  # a model cannot answer itself
        case Ask():
            return replace(now, last=False)
        case Note() if _has_only_notes_lately(state):
            raise UsageError(f"{extension.name}.decide gives one Note after another, for ever.")
        case Note() | WrapUp():
            return now
    raise UsageError(
        f"{extension.name}.decide must return None, an Ask, a Note, a WrapUp, "
        "or a Finish that is done, stopped or failed."
    )


def _has_only_notes_lately(state: State) -> bool:
    latest = state.history[-MAX_NOTES:]
    return all(isinstance(item, Content) and item.role == "note" for item in latest)


def _with_valid_output(active: AgentRun, finish: Finish) -> Finish:
    """The caller never gets an answer that does not fit the output type."""
    problem = None if finish.output is None else active.answer_problem(finish.output)
    if problem is None:
        return finish
    if finish.status == "done":
        detail = f"The model's answer does not fit the output type: {problem}"
        return Finish("failed", "output", detail)
    return replace(finish, output=None)


def note_record(state: State, action: Note | WrapUp) -> NoteData:
    if isinstance(action, WrapUp):
        text = state.prompts.wrap_up.format(reason=action.reason)
        return NoteData(kind="wrap_up", text=text, limit=action.reason)
    return NoteData(kind=str(action.kind), text=str(action.text))
