"""One run from its own records alone: enough for its Result, and not for a request."""

from collections.abc import Iterable

from plainloop.core.apply import apply
from plainloop.core.records import Record
from plainloop.core.state import Run, State
from plainloop.core.values import Usage


def fold_run(records: Iterable[Record]) -> Run:
    """Setups and compactions build on earlier runs, so they are passed over."""
    top = State()
    for record in records:
        state = top.at(record.data.get("in", ()))
        if not (state.runs or record.type in ("start", "child_start")):
            continue  # it closes what an earlier run left open in a named conversation
        if record.type == "compaction":
            for run in state.run.chain:
                run.usage += Usage(**record.data.get("usage", {}))
        elif record.type != "setup":
            state.setup["holds_back"] = True  # if it is not so, a call's own records say otherwise
            apply(top, record)
    return top.run
