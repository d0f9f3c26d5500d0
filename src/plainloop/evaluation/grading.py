"""Whether what an agent did meets a case. It is by rule: no model is the judge."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from plainloop.core.text import dumps
from plainloop.core.values import Call, Usage
from plainloop.evaluation.cases import Case, Wanted, WantedCall

# A hyphen after a letter or a digit, as in A-42 or 3-5, is no minus sign.
_NUMBER = re.compile(r"(?:(?<![a-z\d])-)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?")


@dataclass
class Outcome:
    """The status and answer are those of a case's last message, and the rest is of them all."""

    status: str = "done"
    detail: str | None = None
    answer: str = ""
    calls: list[Call] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    seconds: float = 0.0


class Graded(NamedTuple):
    case: Case
    outcome: Outcome
    faults: list[str]


def grade(case: Case, outcome: Outcome) -> Graded:
    return Graded(case, outcome, list(_faults(case, outcome)))


def _faults(case: Case, outcome: Outcome) -> Iterator[str]:
    if outcome.status != case.status:
        yield f"It ended {outcome.status}. {outcome.detail or ''}".strip()
        return
    for options in case.expect:
        if not any(mentions(outcome.answer, option) for option in options):
            yield f"The answer lacks {' or '.join(map(_shown, options))}."
    for unwanted in case.avoid:
        if mentions(outcome.answer, unwanted):
            yield f"The answer has {_shown(unwanted)}."
    if case.pattern and not case.pattern.search(outcome.answer):
        yield f"The answer does not match {case.pattern.pattern}."
    if case.calls == [] and outcome.calls:
        yield f"It called {outcome.calls[0].name}, and needed no tool."
    for wanted in case.calls or ():
        if not any(_is_call(call, wanted) for call in outcome.calls):
            given = f" with {dumps(wanted.arguments)}" if wanted.arguments else ""
            yield f"It made no call of {wanted.name}{given} that worked."


def mentions(text: str, wanted: Wanted) -> bool:
    """A number by its value. Text in any letter case, but not as a part of a longer word."""
    if not isinstance(wanted, str):
        return wanted in (float(n.replace(",", "")) for n in _NUMBER.findall(_plain(text)))
    words = _plain(wanted)
    before, after = (end.isascii() and end.isalnum() for end in (words[0], words[-1]))
    pattern = r"(?<![a-z\d])" * before + re.escape(words) + r"(?![a-z\d])" * after
    return bool(re.search(pattern, _plain(text)))


def _plain(text: str) -> str:
    # Chinese lists are parted by a wide comma, which must not join two numbers into one.
    text = unicodedata.normalize("NFKC", text.replace("，", ", ").replace("−", "-"))
    return " ".join(text.casefold().split())


def _is_call(call: Call, wanted: WantedCall) -> bool:
    return (
        call.name == wanted.name
        and call.status in ("ok", "pending")
        and all(_holds(call.arguments.get(name), value) for name, value in wanted.arguments.items())
    )


def _holds(given: Any, wanted: Any) -> bool:
    as_text = isinstance(given, str) and type(wanted) in (str, int, float) and str(wanted).strip()
    return mentions(given, wanted) if as_text else bool(given == wanted)


def _shown(wanted: Wanted) -> str:
    return dumps(wanted) if isinstance(wanted, str) else f"{wanted:.15g}"
