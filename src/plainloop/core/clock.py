"""A run's time, read from the times of its records."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from plainloop.core.records import DiscardedData, Record

if TYPE_CHECKING:
    from plainloop.core.state import Run, State

# Nobody was working on the run between the record before and one of these.
_AFTER_A_PAUSE = "resume", "child_resume", "fork", "decision"


@dataclass
class Clock:
    seconds: float = 0.0  # of work, and not of waiting for a person or a restart
    asked_at: float = 0.0  # when the latest request was sent
    slowest_reply: float = 0.0
    timed_out: bool = False  # the latest request was given up, because the run's time was up


def deadline(run: "Run") -> float:
    """When ordinary work ends: early enough for a reply that is under way, and a last answer."""
    limit = run.limits.seconds or math.inf
    return limit - min(2 * run.clock.slowest_reply, limit / 2)


def follows_a_pause(record: Record) -> bool:
    cancelled_by_someone = record.type == "end" and "by" in record.data
    return cancelled_by_someone or record.type in _AFTER_A_PAUSE


def advance(state: "State", record: Record, *, working: bool) -> None:
    if working and state.runs and not state.run.end:
        state.run.clock.seconds += max(0.0, record.time - state.time)
    state.seq = record.seq
    state.time = record.time


def discarded(state: "State", data: DiscardedData) -> None:
    wait = data.get("retry_in")
    if wait is not None:  # the wait before another attempt is no part of a slow reply
        state.run.clock.asked_at = state.time + wait
    elif data.get("out_of_time"):
        _time_out(state.run)


def _time_out(run: "Run") -> None:
    """A timer can fire a moment early, so the clock is moved on to the limit that was nearest."""
    ends = {above: deadline(above) for above in run.chain}
    ends[run] = run.limits.seconds or math.inf
    nearest = min(ends, key=lambda one: ends[one] - one.clock.seconds)
    nearest.clock.seconds = max(nearest.clock.seconds, ends[nearest])
    run.clock.timed_out = True
