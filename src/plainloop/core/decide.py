"""What to do next, from the state alone."""

import re
from dataclasses import dataclass, replace

from plainloop.core import json_steps, prompts
from plainloop.core.budget import (
    NOTE,
    Rates,
    is_shared,
    last_room,
    limit_reached,
    nearly_spent,
    shared_steps,
    step_room,
)
from plainloop.core.calls import with_inner
from plainloop.core.events import CallState, Reply
from plainloop.core.fitting import Compact, TooLarge, fit_budget, fit_context, fit_first_step
from plainloop.core.run import Run
from plainloop.core.state import State
from plainloop.core.text import Json, unfenced
from plainloop.core.values import Status

MAX_FAULTS = 3  # unusable replies in a row
MAX_PAUSES = 8  # times in a row that a provider may pause its own turn
MAX_REPEATS = 5  # steps in a row that learn nothing
MAX_TOO_DEEP = 3  # delegations that are refused for their depth


@dataclass(frozen=True)
class Ask:
    """Send a request. The `last` one offers no tools, and a JSON step none of those `without`."""

    max_tokens: int
    last: bool = False
    without: list[str] | None = None


@dataclass(frozen=True)
class RunCalls:
    calls: list[CallState]


@dataclass(frozen=True)
class Note:
    """Tell the model something, at the end of the conversation."""

    kind: str
    text: str
    limit: str | None = None


@dataclass(frozen=True)
class Finish:
    status: Status
    reason: str | None = None
    detail: str | None = None
    output: str | None = None
    shared: bool | None = None  # the limit that stopped it is that of a run above it


Action = Ask | RunCalls | Note | Compact | Finish


def as_record(action: Ask | Note | Finish) -> Json:
    return {name: value for name, value in vars(action).items() if value is not None}


_FAILURES = {
    "empty": "The model's replies were empty.",
    "truncated": "The model's replies were cut off at the output limit. Raise max_tokens.",
    "invalid": "The model's replies could not be used: {detail}",
    "written_call": 'The model writes tool calls as text. Try protocol="json".',
    "echoed_error": "The model gave a tool's error as its answer.",
    "output": "The model's answer does not fit the output type: {detail}",
    "required": "These tools never succeeded: {detail}.",
}
_STOPS = {
    "loop": "The model kept repeating calls that told it nothing new.",
    "depth": "The agents kept handing the task on.",
    "context": "The conversation does not fit the context window. Send less, or allow more.",
}


def decide(state: State, rates: Rates) -> Action:
    run, reply = state.run, state.run.reply
    if calls := run.open_calls:
        return RunCalls(calls)
    if run.stopping:
        return _wrap_up(state, run.stopping, rates)
    if run.reopened:
        return Note("carry_on", prompts.CARRY_ON)
    if reply and (action := _after_calls(state) if reply.calls else _judge(state, reply)):
        return action
    if shrinking := fit_first_step(state, rates) or _make_room(state, rates):
        return shrinking
    if limit := _stuck(run) or limit_reached(state, rates):
        return _at_limit(state, limit, rates)
    if run.steps and "economise" not in run.told and (limit := nearly_spent(state, rates)):
        return Note("economise", prompts.ECONOMISE.format(reason=limit))
    return Ask(step_room(state, rates), without=_stuck_on(state))


def correct(state: State, fault: str, detail: str = "") -> Note | Finish:
    """Ask for a better reply, unless the model has had its chances."""
    if state.run.faults >= MAX_FAULTS:
        return Finish("failed", fault, _FAILURES[fault].format(detail=detail))
    return Note(fault, prompts.CORRECTIONS[fault].format(detail=detail))


def _stuck(run: Run) -> str | None:
    if any(above.too_deep >= MAX_TOO_DEEP for above in run.chain):
        return "depth"
    return "loop" if run.repeats >= MAX_REPEATS else None


def _at_limit(state: State, limit: str, rates: Rates) -> Note | Compact | Finish:
    run = state.run
    # A flow stops too, and takes this run up where it is. Nor can a parent spare any time.
    if is_shared(run, limit) and (run.is_step or limit == "time"):
        return replace(stop(limit), shared=True)
    if shared_steps(run) < 1 or (limit == "depth" and run.parent):
        return stop(limit)
    if not last_room(state, rates, NOTE):
        return fit_budget(state, rates) or stop(limit)
    return Note("wrap_up", prompts.WRAP_UP.format(reason=limit), limit)


def _make_room(state: State, rates: Rates) -> Compact | Finish | None:
    try:
        return fit_context(state, rates)
    except TooLarge as error:
        return Finish("stopped", "context", str(error))


def _after_calls(state: State) -> Note | Finish | None:
    if state.run.faults >= MAX_FAULTS:
        return correct(state, "truncated")
    failing = json_steps.failing(state) if state.model.protocol == "json" else None
    if failing and state.run.repeats < MAX_REPEATS:
        return Note("repeating", json_steps.after_failing(state, failing))
    # One repeat can be a fair re-check, but a model that needs JSON steps is already stuck.
    patience = 1 if state.model.protocol == "json" else 2
    if patience <= state.run.repeats < MAX_REPEATS:
        return Note("repeating", prompts.REPEATING)
    return None


def _stuck_on(state: State) -> list[str] | None:
    """A small model ignores a hint, so its grammar loses the tools that it is stuck on."""
    if state.model.protocol != "json":
        return None
    run = state.run
    repeated = run.calls[-run.repeats :] if run.repeats else []
    names = {call.through or call.name for call in repeated if call.status == "ok"}
    return sorted(names | {*filter(None, [json_steps.failing(state)])}) or None


def _judge(state: State, reply: Reply) -> Note | Finish | None:
    """A reply with no calls is the answer, unless something is wrong with it."""
    run = state.run
    match reply.stop:
        case "pause" if run.faults <= MAX_PAUSES:
            intact = reply.native and state.last_break < len(state.history)
            return None if intact else Note("carry_on", prompts.CARRY_ON)
        case "pause" | "unfinished":
            return Finish("failed", "unfinished", f"The reply ended early ({reply.detail}).")
        case "refusal":
            return Finish("failed", "refusal", f"The model refused: {reply.detail}")
        case "length":
            return correct(state, "truncated")
        case "invalid":
            return correct(state, "invalid", reply.detail)
    if not reply.text.strip():
        return correct(state, "empty")
    if _is_written_call(state, reply.text):
        return correct(state, "written_call")
    if (
        run.calls
        and run.calls[-1].status == "error"
        and run.calls[-1].result.text == reply.text.strip()
    ):
        return correct(state, "echoed_error")
    if missing := set(run.require) - {c.name for c in with_inner(run.calls) if c.status == "ok"}:
        return correct(state, "required", ", ".join(sorted(missing)))
    return Finish("done", output=reply.text)


def _wrap_up(state: State, limit: str, rates: Rates) -> Ask | Compact | Finish:
    if reply := state.run.reply:
        usable = reply.text.strip() and not _is_written_call(state, reply.text)
        return stop(limit, reply.text if usable else None)
    if shrinking := _make_room(state, rates):
        return shrinking
    room = last_room(state, rates) if shared_steps(state.run) >= 1 else 0
    return Ask(room, last=True) if room and not state.run.gave_up else stop(limit)


def stop(limit: str, output: str | None = None) -> Finish:
    detail = _STOPS.get(limit, f"The run reached its {limit} limit. {prompts.RAISE_LIMIT}")
    return Finish("stopped", limit, detail, output)


# Markup from the chat templates of open models. In backticks it is being talked about.
_CALL_MARKUP = re.compile(
    r"(?<!`)(<(tool_call|tool_response|function_calls)>|<function=|<invoke name="
    r"|\[TOOL_CALLS]|<\W{1,3}(tool.calls?.(section.)?begin|DSML|python_tag))"
)


def _is_written_call(state: State, text: str) -> bool:
    if not state.setup["tools"]:
        return False
    if state.setup["output"] and unfenced(text).startswith(("{", "[")):
        return False  # the output type is the judge of JSON
    names = "|".join(tool["name"] for tool in state.setup["tools"])
    as_json = re.search(rf'"(name|tool|function|action)"\s*:\s*"({names})"', text)
    return bool(
        _CALL_MARKUP.search(text)
        or (as_json and re.search(r'"(arguments|parameters|args|input|action_input)"\s*:', text))
        or re.search(rf"^Action: *({names})\b", text, re.MULTILINE)
        or re.fullmatch(rf"\[?({names})\(.*\)]?", unfenced(text))
    )
