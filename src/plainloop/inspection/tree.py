"""The steps and children of a session's runs, with what each cost."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from plainloop.core.conversation import CallState
from plainloop.core.results import with_subcalls
from plainloop.core.state import Run
from plainloop.core.text import shorten
from plainloop.inspection.wording import total_text


class _Node(NamedTuple):
    name: str
    facts: str
    below: list["_Node"]


def as_text(runs: list[Run]) -> str:
    def lines(node: _Node, first: str, rest: str) -> Iterator[str]:
        yield f"{first}{node.name} · {node.facts}"
        for number, child in enumerate(node.below, 1):
            last = number == len(node.below)
            yield from lines(
                child, rest + ("└─ " if last else "├─ "), rest + ("   " if last else "│  ")
            )

    return "\n".join(line for run in runs for line in lines(_of_run(run), "", ""))


def as_mermaid(runs: list[Run]) -> str:
    numbers = itertools.count(1)

    def lines(node: _Node, above: str) -> Iterator[str]:
        id = f"n{next(numbers)}"
        yield f'    {above}{id}["{_escaped(node.name)}<br/>{_escaped(node.facts)}"]'
        for child in node.below:
            yield from lines(child, f"{id} --> ")

    return "\n".join(["flowchart LR", *(line for run in runs for line in lines(_of_run(run), ""))])


def _of_run(run: Run, status: str | None = None) -> _Node:
    status = status or (run.end["status"] if run.end else "unfinished")
    if status == "waiting" and not run.undecided:  # its question is void, or has been answered
        status = "unfinished"
    below = [_of_call(call) for call in with_subcalls(run.calls) if call.child or call.step]
    return _Node(
        _short(run.agent or "agent"),
        f"{status} · {total_text(run.usage, run.clock.seconds)}",
        below,
    )


def _of_call(call: CallState) -> _Node:
    if call.child:
        # A call can be closed while its child still waits.
        node = _of_run(call.child, call.status if call.child.is_unfinished else None)
        same = call.child.agent == call.name
        return node if same else node._replace(name=f"{_short(call.name)} ({node.name})")
    ended = "done" if call.status == "ok" else call.status
    status = ended or ("waiting" if call.waits else "unfinished")
    what = _short(call.step["what"]) if call.step else ""
    return _Node(f"{_short(call.name)} ({what})", status, [])


def _short(name: str) -> str:
    return shorten(" ".join(name.split()), 60)


def _escaped(text: str) -> str:
    """A name can come from a model, and must not become markup."""
    return re.sub(r"[^\w ,.·()-]", lambda match: f"#{ord(match[0])};", text)
