"""Notices a model that goes round in circles: first it gets a hint, and then the run wraps up."""

from dataclasses import replace

from plainloop.core.conversation import call_key
from plainloop.core.decide import Action, Ask, Finish, Note, WrapUp
from plainloop.core.json_steps import final
from plainloop.core.records import Record
from plainloop.core.state import Run, State, Tally
from plainloop.core.text import Json, shorten
from plainloop.core.values import check_positive
from plainloop.runtime.extension import Extension
from plainloop.runtime.run_view import RunView

MAX_TOO_DEEP = 3  # delegations that are refused for their depth


class Repeats(Extension):
    """Ends a run whose calls keep giving the results that they gave before.

    Args:
        limit: The run wraps up after this many steps in a row that learn nothing.
    """

    def __init__(self, limit: int = 5) -> None:
        check_positive("limit", limit)
        self._limit = limit

    def decide(self, run: RunView, action: Ask | WrapUp | Finish) -> Action | None:
        state = run._active.state
        if not isinstance(action, Ask) or action.last:
            return None
        repeats = state.run.tally(_Repeated).steps
        just_called = state.run.reply and state.run.reply.calls
        if just_called and repeats < self._limit and (hint := _hint(state, repeats)):
            return Note("repeating", hint)
        if any(above.too_deep >= MAX_TOO_DEEP for above in state.run.chain):
            return WrapUp("depth")
        if repeats >= self._limit:
            return WrapUp("loop")
        if state.model.protocol == "json":
            return replace(action, without=_stuck_on(state, repeats) or None)
        return None


class _Repeated(Tally):
    """Only the latest result of each call counts, so a poll that changes is never a repeat."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.steps = 0  # in a row that learned nothing
        self._latest: dict[str, object] = {}  # each call's latest result, by its key
        self._started: dict[str, Json] = {}  # the arguments of calls under way, by id
        self._open = 0  # calls of the latest reply
        self._learned = False

    def add(self, record: Record) -> None:
        data = record.data
        match record.type:
            case "reply":
                self._open = len(data.get("calls", ()))
                self._learned = False
            case "call" if "parent" not in data:
                self._started[data["id"]] = data["arguments"]
            case "result" if "parent" not in data:
                self._add_result(data)
            case "resume" | "child_resume" if record.seq == self.run.afresh_seq:
                self.steps = 0

    def _add_result(self, data: Json) -> None:
        key = call_key(data["name"], self._started.pop(data["id"], data.get("arguments", {})))
        result = data["text"], data.get("images"), data.get("files")
        if self._latest.get(key) != result:
            self._learned = True
        self._latest[key] = result
        self._open -= 1
        if self._open == 0:
            self.steps = 0 if self._learned else self.steps + 1


def _hint(state: State, repeats: int) -> str | None:
    """One repeat can be a fair re-check, but a model that needs JSON steps is already stuck."""
    if state.model.protocol != "json":
        return state.prompts.repeating if repeats >= 2 else None
    if name := _failing(state):
        request = shorten(state.run.input, 300)
        answering = final(state.setup["tools"])
        return state.prompts.failing.format(name=name, request=request, final=answering)
    return state.prompts.repeating if repeats >= 1 else None


def _failing(state: State) -> str | None:
    """The tool whose calls are the last two, if both failed and there is another to turn to."""
    failed = [call.name for call in state.run.calls[-2:] if call.status == "error"]
    twice = len(failed) == 2 and failed[0] == failed[1]
    return failed[0] if twice and len(state.setup["tools"]) > 1 else None


def _stuck_on(state: State, repeats: int) -> list[str]:
    """A small model ignores a hint, so its grammar loses the tools that it is stuck on."""
    repeated = state.run.calls[-repeats:] if repeats else []
    names = {call.through or call.name for call in repeated if call.status == "ok"}
    if failing := _failing(state):
        names.add(failing)
    return sorted(names)
