"""Any past request, rebuilt from the journal alone."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from plainloop.core import given
from plainloop.core.apply import fold
from plainloop.core.decide import Ask
from plainloop.core.records import Record
from plainloop.core.settings import RENDERER
from plainloop.core.state import State
from plainloop.core.text import dumps
from plainloop.errors import UsageError
from plainloop.providers.request import Encoded, Requests, lone_state


def rebuild(records: list[Record], number: int) -> tuple[bytes, str | None]:
    """The body of request `number`, counting from 1, and a warning if its hash does not match."""
    sent = [record for record in records if record.type == "request"]
    if number not in range(1, len(sent) + 1):
        raise UsageError(
            f"There is no request {number!r}: the session has {len(sent)}, counted from 1."
        )
    record = sent[number - 1]
    state = fold(records[: record.seq]).at(record.data.get("in", ()))
    request = as_sent(state, record)
    warning = (
        f"This is not exactly what was sent: the hash of request {number} differs. It was made by "
        f"renderer {state.model.renderer}, and this is renderer {RENDERER}."
    )
    return request.body, None if request.sha256 == record.data["sha256"] else warning


def as_sent(state: State, request: Record) -> Encoded:
    data = request.data
    if "summary" in data:
        state = lone_state(data["summary"])
    elif "given" in data:
        state = given.state_of(state.shared.given, data["given"])
    return Requests().build(state, Ask(data["max_tokens"], data["last"], data.get("without")))


class Change(NamedTuple):
    """Of one field of a body. A list is compared item by item, each as JSON text."""

    field: str
    same_before: int
    removed: list[str]
    added: list[str]
    same_after: int


def changes(before: bytes, after: bytes) -> list[Change]:
    old, new = json.loads(before), json.loads(after)
    pairs = {name: (old.get(name), new.get(name)) for name in {**old, **new}}
    return [
        _change(name, *pair) for name, pair in pairs.items() if dumps(pair[0]) != dumps(pair[1])
    ]


def difference(before: bytes, after: bytes) -> str:
    """What changed between two bodies, field by field and message by message."""
    lines = [line for change in changes(before, after) for line in _lines(change)]
    return "\n".join(lines) or "Nothing changed."


def _change(name: str, old: Any, new: Any) -> Change:
    old, new = ([dumps(item) for item in _items(value)] for value in (old, new))
    start = _common(old, new)
    end = _common(old[start:][::-1], new[start:][::-1])
    return Change(name, start, old[start : len(old) - end], new[start : len(new) - end], end)


def _lines(change: Change) -> Iterator[str]:
    yield f"{change.field}:"
    if change.same_before:
        yield f"  ({change.same_before} unchanged)"
    yield from (f"- {item}" for item in change.removed)
    yield from (f"+ {item}" for item in change.added)
    if change.same_after:
        yield f"  ({change.same_after} unchanged)"


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _common(old: list[str], new: list[str]) -> int:
    pairs = zip(old, new, strict=False)
    return next((n for n, (a, b) in enumerate(pairs) if a != b), min(len(old), len(new)))
