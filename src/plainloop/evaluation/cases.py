"""A file of cases: JSON objects, one to a line."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    FiniteFloat,
    StrictStr,
    StringConstraints,
    model_validator,
)

from plainloop.core.records import Status
from plainloop.core.text import MAX_DEPTH, Json, clean
from plainloop.errors import UsageError, not_text
from plainloop.typed.parameters import explain

MAX_FILE = 64 * 2**20  # bytes

# What may stand between two cases, so that a JSON list of them reads the same.
_BETWEEN = re.compile(r"[\s,\[\]]*")

_one_or_more = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
_Text = Annotated[StrictStr, StringConstraints(pattern=r"\S")]
Wanted = _Text | Annotated[FiniteFloat, Field(strict=True)]


class WantedCall(BaseModel, extra="forbid"):
    name: _Text
    arguments: Json = {}

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given


class Case(BaseModel, extra="forbid"):
    """docs/evaluation.md says what each field checks."""

    name: _Text
    input: Annotated[list[_Text], Field(min_length=1), _one_or_more]
    tags: Annotated[list[_Text], _one_or_more] = []
    status: Status = "done"
    expect: Annotated[
        list[Annotated[list[Wanted], Field(min_length=1), _one_or_more]], _one_or_more
    ] = []
    avoid: Annotated[list[Wanted], _one_or_more] = []
    pattern: re.Pattern[str] | None = None
    calls: Annotated[list[WantedCall], _one_or_more] | None = None

    def is_among(self, labels: list[str]) -> bool:
        mine = {label.casefold() for label in (self.name, *self.tags)}
        return any(label.casefold() in mine for label in labels)


def read_cases(path: str) -> list[Case]:
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(MAX_FILE + 1)
        if len(data) > MAX_FILE:
            raise UsageError(f"{path} is larger than {MAX_FILE >> 20} MB. Split it.")
        text = re.sub("\r\n?", "\n", data.decode(json.detect_encoding(data)))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise not_text(path) from None
    if not (cases := list(_cases(path, text))):
        raise UsageError(f'{path} has no cases. Add one, as in {{"input": "6*7?", "expect": 42}}.')
    name, count = Counter(case.name for case in cases).most_common(1)[0]
    if count > 1:
        raise UsageError(f"{path} has {count} cases named {name!r}. Give each its own name.")
    return cases


def choose(cases: list[Case], only: list[str], skip: list[str]) -> list[Case]:
    for label in (*only, *skip):
        if not any(case.is_among([label]) for case in cases):
            raise UsageError(f"No case has the name or tag {label!r}.")
    chosen = [c for c in cases if (not only or c.is_among(only)) and not c.is_among(skip)]
    if not chosen:
        raise UsageError("--skip leaves no case to run.")
    return chosen


def _cases(path: str, text: str) -> Iterator[Case]:
    decoder, end, number = json.JSONDecoder(strict=False), 0, 0
    while (gap := _BETWEEN.match(text, end)) and (start := gap.end()) < len(text):
        try:
            given, end = decoder.raw_decode(text, start)
            yield _case(clean(given, MAX_DEPTH), number := number + 1)
        except json.JSONDecodeError as error:
            raise UsageError(f"{path}, line {error.lineno}, is not JSON: {error.msg}.") from None
        except (ValueError, RecursionError) as error:
            line = text.count("\n", 0, start) + 1
            raise UsageError(f"{path}, line {line}: {explain(error)}") from None


def _case(given: Any, number: int) -> Case:
    if not isinstance(given, dict):
        raise ValueError("A case must be a JSON object.")
    fields = {name.strip().lower(): value for name, value in given.items() if value is not None}
    if unknown := fields.keys() - Case.model_fields.keys():
        raise ValueError(f"A case has no {min(unknown)!r}, only {', '.join(Case.model_fields)}.")
    case = Case.model_validate({"name": str(number), **fields})
    if not (case.expect or case.avoid or case.pattern or fields.keys() & {"calls", "status"}):
        raise ValueError("It checks nothing. Add expect, avoid, pattern, calls or status.")
    return case
