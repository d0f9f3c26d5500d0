"""What has happened in a session: `apply` folds the journal into a State, one record at a time."""

import math
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce

from plainloop.core import prompts
from plainloop.core.events import (
    Approval,
    CallState,
    Content,
    CutOff,
    Item,
    Record,
    Reply,
    Settings,
    parse_arguments,
)
from plainloop.core.run import Run
from plainloop.core.text import Json, dumps, estimate_tokens
from plainloop.core.values import Limits, Usage
from plainloop.core.visible import INSTRUCTIONS, TOOLS, Size, Visible, weigh


@dataclass
class State:
    setup: Json = field(default_factory=dict)  # system, tools, output and model
    model: Settings = field(default_factory=lambda: Settings("", "", "", 0))
    history: list[Item] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    run: Run = field(init=False, repr=False, compare=False)  # the last of them, once there is one
    last_break: int = 0  # what comes before this item is not what the model saw at the time
    view: Visible = field(default_factory=Visible)
    size: Size = field(default_factory=Size)
    stored: bool = False  # there is text that the model has to ask for
    accepted: int = 0  # the largest request that this model has taken
    windows: dict[object, int] = field(default_factory=dict)  # as overflows have shown them
    guessed_in: set[int] = field(default_factory=set)  # the runs that had to guess at a window
    has_images: bool = False
    call_count: int = 0
    provider_ids: set[str] = field(default_factory=set)
    doubts: set[str] = field(default_factory=set)  # calls whose outcome was unknown
    defined: dict[str, Json] = field(default_factory=dict)  # the tools that the model has written
    flags: Json = field(default_factory=dict)  # how the command line last ran it
    overrides: Json = field(default_factory=dict)  # a fork's model and instructions
    children: dict[str, "State"] = field(default_factory=dict)
    last_step: int = 0  # the number in its id
    seq: int = 0
    time: float = 0.0

    def at(self, path: Iterable[str]) -> "State":
        """A child's conversation. It shares nothing with this one but what is in doubt."""
        for name in path:
            if name not in self.children:
                self.children[name] = State(doubts=self.doubts)
            self = self.children[name]
        return self

    @property
    def learned_window(self) -> int | None:
        """Giving the model another `window` makes it forget what was learned."""
        return self.windows.get((self.model.origin, self.model.window)) if self.windows else None


def fold(records: Iterable[Record]) -> State:
    return reduce(apply, records, State())


def apply(state: State, record: Record) -> State:
    """Add one record. The state is updated in place, so a step costs the same however late."""
    inside, parent = state, None
    for name in record.data.get("in", ()):  # a child's record says where it belongs
        _tick(inside, record, gap=False)
        inside, parent = inside.at([name]), inside.run
    kind = record.type.removeprefix("child_") if parent else record.type
    _tick(inside, record, gap=kind in ("resume", "fork", "decision") or "by" in record.data)
    _apply(inside, kind, record, parent)
    return state


def _tick(state: State, record: Record, *, gap: bool) -> None:
    """Time that passed with no process working on the run is not the run's."""
    if state.runs and not state.run.end and not gap:
        state.run.seconds += max(0.0, record.time - state.time)
    state.seq, state.time = record.seq, record.time


def _apply(state: State, kind: str, record: Record, parent: Run | None) -> None:
    data = record.data
    match kind:
        case "start":
            _start(state, record, parent)
        case "setup":
            _set_up(state, data)
        case "break":
            state.last_break = len(state.history)
        case "request" if "summary" not in data:
            state.run.asked = data["max_tokens"], record.time
        case "window":
            _learn_window(state, data["tokens"])
            state.guessed_in.add(0)  # as good as a second run's word for it
        case "overflow":
            _overflow(state, data["cause"])
        case "compaction":
            for run in state.run.chain:
                run.usage += Usage(**data.get("usage", {}))
            if data["why"] == "budget":
                state.run.before_budget = state.run.before_budget or state.view
            _look_at(
                state, Visible(data["start"], tuple(data["keep"]), data["summary"], data["stubs"])
            )
        case "reply":
            _reply(state, data)
        case "approval":
            call = state.run.open_call(data["call"])
            call.approval = Approval(data["id"], data["in_doubt"], data.get("preview"))
            call.gated, call.arguments = True, data["arguments"]
            state.run.chain[-1].questions[data["id"]] = state.run, call
        case "inner":
            given = data["arguments"]
            call = CallState(data["id"], data["name"], given, given, parent=data["parent"])
            state.run.open_call(data["parent"]).inner.append(call)
            state.run.open_inner[call.id] = call
        case "step":
            run, given = state.run, data["arguments"]
            call = CallState(data["id"], data["name"], given, given, step=data)
            run.calls.append(call)
            run.named[call.name] = run.open_steps[call.id] = call
            run.last_failures, state.last_step = [], int(call.id.removeprefix("step"))
        case "switch" if "down" in data:
            state.run.outages[data["down"]] += 1
        case "tool":
            state.defined = {**state.defined, data["name"]: data}
        case "decision":
            _decision(state.run, data)
        case "call":
            call = state.run.open_call(data["id"])
            call.began = call.began or record.time
            call.started, call.repeatable = True, data["repeatable"]
            call.arguments, call.approval = data["arguments"], None
        case "result":
            _result(state, data)
        case "note":
            state.run.reply, state.run.reopened = None, False
            state.run.stopping = data.get("limit")
            state.run.told.add(data["kind"])
            if data["kind"] in ("repeating", *prompts.CORRECTIONS):
                state.run.setbacks.append(data["kind"])
            _say(state, Content(data["text"], [], "memory" if data["kind"] == "memory" else "note"))
        case "discarded" if data.get("retry_in") is not None:  # waiting is not a slow reply
            state.run.asked = state.run.asked[0], record.time + data["retry_in"]
        case "discarded" if data.get("out_of_time"):
            _time_out(state.run)
        case "warning":
            _warn(state.run, data.get("kind", "truncation"), data["text"])
        case "end":
            state.run.end, state.run.end_seq = data, record.seq
            _end(state, data["status"])
        case "resume":
            _resume(state, data)
            state.run.opened, state.flags = record.seq, data.get("flags", state.flags)
        case "fork":
            _fork(state, data)


def _start(state: State, record: Record, parent: Run | None) -> None:
    data = record.data
    if state.guessed_in == {len(state.runs)}:  # one run's errors may have been a fluke
        state.windows.pop((state.model.origin, state.model.window), None)
    names = data["run"], data["key"], data["agent"]
    limits = Limits(**data["limits"]), data["own"]
    for role, text in data.get("earlier", ()):  # a conversation that a client keeps for itself
        said = Reply(text, [], "end", "", (), None, None, "", estimate_tokens(text))
        _add(state, said if role == "assistant" else Content(text, [], "user"))
    places = record.seq, len(state.history)
    run = state.run = Run(*names, data["text"], data["require"], *limits, *places, "flow" in data)
    state.runs.append(run)
    state.flags = data.get("flags", {})
    if not run.is_flow:
        _say(state, Content(data["text"], data.get("images", []), "user"))
    if parent:
        run.parent, run.holder, run.path = parent, parent.open_call(data["call"]), tuple(data["in"])
        run.holder.child, run.decided = run, parent.decided
        if not run.is_step:  # a model cannot get round a refusal by delegating
            run.refused, run.denials = parent.refused, parent.denials


def _time_out(run: Run) -> None:
    """Timers can fire a moment early, and this must count as the nearest limit all the same."""
    ends = {r: r.limits.seconds or math.inf if r is run else r.deadline for r in run.chain}
    late = min(ends, key=lambda r: ends[r] - r.seconds)
    late.seconds, run.gave_up = max(late.seconds, ends[late]), bool(run.stopping)


def _warn(run: Run, kind: str, text: str) -> None:
    run.told.add(kind)
    for above in run.chain:
        above.warnings += [text] * (text not in above.warnings)
    for above in run.chain if kind == "depth" else ():
        above.too_deep += 1
        if above.is_step:  # a flow's own code decides what follows
            break


def _end(state: State, status: str) -> None:
    run = state.run
    if status != "waiting":
        view = run.before_budget or run.before_overflow
        run.before_budget, run.before_overflow, run.doubted = None, None, False
        if view and view != state.view:
            _look_at(state, view)
        _void(run, approved_too=status == "cancelled")


def _void(run: Run, *, approved_too: bool = True) -> None:
    for _, call in run.still_open():
        if call.waits or (approved_too and not call.denial):
            call.approval = None


def _say(state: State, content: Content) -> None:
    last = state.history[-1] if state.history else None
    if isinstance(last, Reply) and last.stop == "pause":
        state.last_break = len(state.history)  # half a turn is valid only as the last message
    state.has_images |= bool(content.images)
    _add(state, content)


def _add(state: State, item: Item) -> None:
    state.history.append(item)
    for part, tokens in weigh(item):
        state.size.add(part, tokens)


def _look_at(state: State, view: Visible) -> None:
    state.view, state.size = view, state.size.under(view, state.history)
    state.last_break, state.stored = len(state.history), True
    state.run.refused_room, state.run.sizes = 0, []


def _learn_window(state: State, tokens: int) -> None:
    state.windows[state.model.origin, state.model.window] = tokens


def _overflow(state: State, cause: str) -> None:
    """`cause` is stated (a `window` record follows), unstated, or doubtful."""
    run, size = state.run, state.size.believed
    run.overflows, run.refused_room = run.overflows + 1, run.asked[0]
    run.before_overflow, run.doubted = run.before_overflow or state.view, cause == "doubtful"
    if cause == "unstated":
        state.guessed_in.add(len(state.runs))
        # If no request has been taken yet, the room asked for the reply may be to blame.
        _learn_window(state, size if state.accepted else (size + run.refused_room) // 2)


def _set_up(state: State, changes: Json) -> None:
    before = _prefix(state)
    state.setup = {**state.setup, **changes}
    state.model = Settings(**state.setup["model"])
    if (after := _prefix(state)) != before:
        state.last_break = len(state.history)
        state.accepted *= after[1] == before[1]
        system = estimate_tokens(state.setup["system"])
        tools = estimate_tokens(dumps(state.setup["tools"]))
        if state.model.protocol == "json":  # they are listed in the system prompt
            tools = estimate_tokens(state.setup["system"].partition("\n\nTools:\n")[2])
            system -= tools
        for part, tokens in ((INSTRUCTIONS, system), (TOOLS, tools)):
            state.size.add(part, tokens - state.size.parts[part])


def _prefix(state: State) -> tuple[str, tuple[str, ...]]:
    tools = state.model.protocol == "native" and state.setup.get("tools")  # else in `system`
    return dumps([state.setup.get("system"), tools]) if state.setup else "", state.model.origin


def _reply(state: State, data: Json) -> None:
    run, stop, usage = state.run, data["stop"], Usage(**data["usage"], steps=1)
    calls = [_new_call(call, stop) for call in data.get("calls", [])]
    for call in calls if state.setup.get("holds_back") else ():
        _redirect(call)
    written = [data.get("text", ""), data.get("thought", "") if "native" in data else ""]
    written += [call["name"] + call["arguments"] for call in data.get("calls", [])]
    reply = Reply(
        data.get("text", ""),
        calls,
        stop,
        data.get("detail", ""),
        state.model.origin,
        data.get("native"),
        data.get("step"),
        run.input,
        estimate_tokens(data.get("step") or "".join(written)),
    )
    for payer in run.chain:
        payer.usage += usage
        payer.steps += payer is not run or not run.stopping
    run.calls += calls
    state.call_count += len(calls)
    state.provider_ids.update(call.provider_id for call in calls)
    state.size.anchor(usage.input_tokens)
    run.sizes.append(usage.input_tokens)
    run.slowest_reply = max(run.slowest_reply, state.time - run.asked[1])
    if stop == "overflow":
        return _overflow(state, "unstated")
    usable = calls and not any(call.problem == prompts.CUT_OFF for call in calls)
    run.reply, run.faults = reply, 0 if usable else run.faults + 1
    run.overflows, run.refused_room, run.before_overflow, run.doubted = 0, 0, None, False
    state.accepted = max(state.accepted, state.size.believed)
    # Providers refuse an empty message, and reasoning that led to nothing.
    if calls or reply.text.strip() or (stop == "pause" and reply.native):
        _add(state, reply)
        state.size.tokens = usage.input_tokens + usage.output_tokens


def _new_call(data: Json, stop: str) -> CallState:
    call = CallState(data["id"], data["name"], {}, {}, data.get("provider_id", ""))
    try:
        call.proposed = call.arguments = parse_arguments(data["arguments"])
    except CutOff:
        call.problem = prompts.CUT_OFF
    except ValueError as error:
        call.problem = prompts.BAD_ARGUMENTS.format(detail=error)
    # A cut can leave arguments that parse, and none at all looks like a call that takes none.
    if stop == "length" or (stop == "unfinished" and not call.arguments):
        call.problem = prompts.CUT_OFF
    return call


def _redirect(call: CallState) -> None:
    """A call of a tool that is held back is checked, gated and recorded as that tool's."""
    if call.name != prompts.CALLER or call.problem:
        return
    name, arguments = call.proposed.get("name"), call.proposed.get("arguments") or {}
    with suppress(ValueError):
        arguments = parse_arguments(arguments) if isinstance(arguments, str) else arguments
    alone = call.proposed.keys() <= {"name", "arguments"}
    if alone and isinstance(name, str) and isinstance(arguments, dict):
        call.through, call.name, call.arguments = call.name, name, arguments


def _decision(root: Run, data: Json) -> None:
    run, call = root.questions.pop(data["id"])
    assert call.approval and call.approval.id == data["id"]
    call.approval.decision = data
    run.decided.add(data["id"])
    denied, arguments = data["decision"] == "deny", data.get("arguments", call.arguments)
    run.denials[call.name] = run.denials[call.name] + 1 if denied else 0
    if denied or arguments != call.arguments:
        run.refused.add(call.key)
    if arguments != call.arguments:
        call.arguments, call.edit = arguments, data


def _result(state: State, data: Json) -> None:
    run, call = state.run, state.run.open_call(data["id"])
    call.status, call.result = data["status"], Content(data["text"], data.get("images", []))
    call.result.structured = data.get("structured", False)
    call.preview = data.get("preview")
    state.stored |= bool(call.preview)
    state.has_images |= bool(call.result.images and not call.parent)
    # What a call leaves open inside it ends with it.
    for ended in [call, *(c for id, c in run.open_inner.items() if id.startswith(f"{call.id}."))]:
        ended.status = ended.status or ended.fate
        run.open_inner.pop(ended.id, None)
        if ended.status == "unknown":
            state.doubts.add(ended.key)
        if ended.child:
            _void(ended.child)
            state.doubts |= {c.key for _, c in ended.child.still_open() if c.started}
    if run.open_steps.pop(call.id, None):
        run.ended_steps[call.name] = None
        if call.status in ("error", "unknown"):
            run.last_failures.append(call)
    if run.reply and not run.open_calls:
        _add(state, run.reply.calls)
        # Only the latest result of each call counts, so a poll that changes is never a repeat.
        learned = False
        for done in run.reply.calls:
            learned |= run.last_results.get(key := done.key) != done.result
            run.last_results[key] = done.result
        run.repeats = 0 if learned else run.repeats + 1


def _resume(state: State, data: Json) -> None:
    run = state.run
    run.outages, run.too_deep, run.tried_again = Counter(), 0, False
    if run.is_flow:
        if run.end and run.end.get("reason") == "step":
            _try_again(run)
    elif run.end and not run.open_calls and (run.stopping or run.end["status"] != "cancelled"):
        run.reopened = bool(run.stopping) or isinstance(state.history[-1], Reply)
        run.reply, run.stopping, run.faults, run.repeats = None, None, 0, 0
        run.gave_up, run.overflows, run.refused_room = False, 0, 0
    if (limits := Limits(**data["limits"])) != run.limits:
        run.told.discard("economise")
    run.limits, run.own_limits, run.end = limits, data["own"], None


def _try_again(run: Run) -> None:
    """A failure that another step has followed stands: that step may have made up for it."""
    for call in run.last_failures:
        call.status, call.approval, run.open_steps[call.id] = None, None, call
        del run.ended_steps[call.name]
        if call.child:
            call.child.tried_again = True
    run.last_failures = []


def _fork(state: State, data: Json) -> None:
    state.run.id = data["run"]  # and so new idempotency keys
    _void(state.run)
    _forget_keys(state.run)
    state.overrides |= data["overrides"]
    # Flags name a file to run, which is not something to take from someone else's journal.
    inherited = {} if data["imported"] else state.flags
    state.flags = {name: flag for name, flag in inherited.items() if name not in data["overrides"]}


def _forget_keys(run: Run) -> None:
    """Under a new key, and with no approval, a step that was started is not safe to repeat."""
    for call in (*run.open_steps.values(), *run.last_failures):
        call.repeatable &= bool(call.child) and not call.gated
        if call.child:
            _forget_keys(call.child)
