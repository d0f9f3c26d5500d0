"""How much of a run's limits is left for the next request."""

import math
from typing import NamedTuple

from plainloop.core.state import State

MIN_REPLY = 64  # the least output worth a request, in tokens
NOTE = 48  # the note that asks for a wrap-up, in tokens


class Rates(NamedTuple):
    """USD for one uncached input token and one output token."""

    input: float = 0.0
    output: float = 0.0


def limit_reached(state: State, rates: Rates) -> str | None:
    """The limit that forbids another ordinary step, if any."""
    run = state.run
    if run.limits.steps and run.steps >= run.limits.steps:
        return "steps"
    if run.limits.seconds and run.seconds >= run.limits.seconds:
        return "time"
    limit, room = _room(state, rates, state.tokens, reserve=run.steps > 0)
    return None if room else limit


def step_room(state: State, rates: Rates) -> int:
    """The output allowed in an ordinary step. After the first, a wrap-up must stay affordable."""
    return _room(state, rates, state.tokens, reserve=state.run.steps > 0)[1]


def last_room(state: State, rates: Rates, added: int = 0) -> int:
    """The output allowed in a wrap-up, which may use all that is left."""
    return _room(state, rates, state.tokens + added, reserve=False)[1]


def _room(state: State, rates: Rates, size: int, *, reserve: bool) -> tuple[str, int]:
    """The tightest limit, and the output tokens that it allows: zero if too few to be of use."""
    run, model = state.run, state.model

    def affordable(left: float, input_rate: float, output_rate: float) -> float:
        left -= size * input_rate
        if reserve:  # the wrap-up sends everything again, this reply included
            left -= (size + NOTE) * input_rate + MIN_REPLY * output_rate
            output_rate += input_rate
        return left / output_rate if output_rate else math.copysign(math.inf, left)

    rooms = {"output": float(model.max_tokens)}
    if run.limits.tokens:
        spent = run.usage.input_tokens + run.usage.output_tokens
        rooms["tokens"] = affordable(run.limits.tokens - spent, 1, 1)
    if run.limits.cost:
        rooms["cost"] = affordable(run.limits.cost - (run.usage.cost or 0), *rates)
    if model.window:
        rooms["context"] = model.window - size
    if run.limits.context and size > run.limits.context:
        rooms["context"] = 0
    limit = min(rooms, key=rooms.__getitem__)
    return limit, int(rooms[limit]) if rooms[limit] >= min(MIN_REPLY, model.max_tokens) else 0
