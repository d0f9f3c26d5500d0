"""Copies of a session: forks and JSON Lines files. None inherits an approval or an open call."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from plainloop.core.apply import apply, fold
from plainloop.core.decide import Ask
from plainloop.core.records import Record
from plainloop.core.results import copying
from plainloop.core.state import State
from plainloop.core.text import MAX_DEPTH, Json, clean, dumps, parse_json
from plainloop.errors import UsageError, not_text
from plainloop.inspection.timeline import is_step, timeline
from plainloop.providers.request import Requests
from plainloop.runtime.journal import new_id
from plainloop.stores.migrations import FORMAT_VERSION

MAX_FILE_BYTES = 2**30


def steps_in(records: list[Record]) -> list[Record]:
    """The top agent's replies, or the results of the top flow's steps."""
    own = (record for record in records if "in" not in record.data)
    return [r for r in own if r.type == "reply" or (r.type == "result" and is_step(r.data))]


def up_to_step(records: list[Record], step: int) -> list[Record]:
    """Through that model turn and its calls, or until that many of a flow's steps have ended.

    Step 0 is the first message alone.
    """
    own = [record for record in records if "in" not in record.data]
    steps = steps_in(records)
    if step not in range(len(steps) + 1):
        raise UsageError(f"There is no step {step!r}: the session has {len(steps)}.")
    last = steps[step - 1] if step else records[0]
    if last.type == "result" or "flow" in last.data:
        return records[: last.seq]
    following = (r.seq for r in own if r.seq > last.seq and r.type in ("request", "start"))
    return records[: next(following, len(records) + 1) - 1]


def branch(records: list[Record], source: str, overrides: Json, *, imported: bool) -> list[Record]:
    """The records of a new session that goes on from these."""
    fork = {
        "source": source,
        "run": new_id() + new_id(),
        "overrides": overrides,
        "imported": imported,
    }
    state = fold(records)
    if state.run.flow and overrides:
        raise UsageError("A flow's agents have their own models and instructions. Change those.")
    added = [("fork", fork), *copying(state)]
    numbered = enumerate(added, len(records) + 1)
    return records + [Record(seq, kind, time.time(), clean(data)) for seq, (kind, data) in numbered]


def export(records: list[Record], session: str, user: str | None) -> str:
    header = {
        "plainloop": FORMAT_VERSION,
        "session": session,
        "user": user,
        "records": len(records),
    }
    lines = "".join(f"{dumps(line)}\n" for line in [header, *(r._asdict() for r in records)])
    # Some readers take these for line ends.
    return lines.translate({code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)})


def read_export(path: str | os.PathLike[str]) -> tuple[Json, list[Record]]:
    """The header and records of an exported file, checked to be a journal that works."""
    lines = _lines(Path(path))
    header = next(lines, (0, None))[1]
    if not isinstance(header, dict) or not isinstance(header.get("plainloop"), int):
        raise UsageError(
            f"{path} does not begin with a plainloop header. Make it with plainloop export."
        )
    if header["plainloop"] > FORMAT_VERSION:
        raise UsageError(f"{path} was written by a newer plainloop. Upgrade plainloop.")
    records, state = list[Record](), State()
    for number, line in lines:
        try:
            records.append(_record(line, len(records) + 1))
            apply(state, records[-1])
        except Exception:  # a file can be wrong in any way
            raise UsageError(
                f"{path}, line {number}: this record is damaged or out of order."
            ) from None
    if not records or len(records) != header.get("records"):
        raise UsageError(
            f"{path} is incomplete: it has {len(records)} records of {header.get('records')}."
        )
    try:
        timeline(records, full=False)
        if state.setup:
            Requests().build(state, Ask(1))
    except Exception:
        raise UsageError(f"{path} is not a valid journal. Export the session again.") from None
    return header, records


def _record(line: Json, seq: int) -> Record:
    record = Record(**line)
    if list(map(type, record)) not in ([int, str, float, dict], [int, str, int, dict]):
        raise TypeError
    if record.seq != seq or (seq == 1 and record.type != "start"):
        raise ValueError
    return record


def _lines(path: Path) -> Iterator[tuple[int, Json]]:
    number = 0
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UsageError(f"{path} is over the limit of {MAX_FILE_BYTES >> 30} GB.")
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                if line.strip():
                    yield number, parse_json(line, MAX_DEPTH + 10)  # a record wraps its arguments
    except UsageError:
        raise
    except UnicodeDecodeError:
        raise not_text(path) from None
    except ValueError as error:
        raise UsageError(
            f"{path}, line {number}: each line must be one JSON value ({error})."
        ) from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
