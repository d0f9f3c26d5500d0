"""Any past request, rebuilt from the journal alone."""

import json
from collections.abc import Iterator
from typing import Any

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


def difference(before: bytes, after: bytes) -> str:
    """What changed between two bodies, field by field and message by message."""
    old, new = json.loads(before), json.loads(after)
    lines = [
        line for name in {**old, **new} for line in _changes(name, old.get(name), new.get(name))
    ]
    return "\n".join(lines) or "Nothing changed."


def _changes(name: str, old: Any, new: Any) -> Iterator[str]:
    if dumps(old) == dumps(new):
        return
    yield f"{name}:"
    old, new = ([dumps(item) for item in _items(value)] for value in (old, new))
    start = _common(old, new)
    end = _common(old[start:][::-1], new[start:][::-1])
    if start:
        yield f"  ({start} unchanged)"
    for sign, items in (("-", old), ("+", new)):
        yield from (f"{sign} {item}" for item in items[start : len(items) - end])
    if end:
        yield f"  ({end} unchanged)"


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _common(old: list[str], new: list[str]) -> int:
    pairs = zip(old, new, strict=False)
    return next((n for n, (a, b) in enumerate(pairs) if a != b), min(len(old), len(new)))
