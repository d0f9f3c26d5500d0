"""When the history is shrunk, and when shrinking cannot help."""

from plainloop.core.conversation import Content
from plainloop.core.decide import Compact
from plainloop.core.settings import Rates
from plainloop.core.state import State
from plainloop.core.visible import INSTRUCTIONS, TOOLS, weigh
from plainloop.extensions.room.limits import NOTE, affordable, context_limit, hard_limit, last_room
from plainloop.extensions.room.planner import Planner

MAX_OVERFLOWS = 6  # in a row
_SMALLEST_WINDOW = 2000  # tokens; an unexplained error below this is not about size


class TooLarge(Exception):
    """No request can be made to fit. The argument names the part that is to blame."""


def fit_context(state: State, rates: Rates) -> Compact | None:
    """The compaction that the next request needs, if any."""
    run, size, limit = state.run, state.size.believed, context_limit(state)
    if run.fit.refused_room:
        return _after_overflow(state, rates)
    if size <= limit:
        return None
    after, hard = _planned(state, limit), hard_limit(state)
    # A small gain is not worth the cache, unless the request could not be sent otherwise.
    if after <= hard and (after < size * 0.9 or size > hard):
        return Compact(int(limit), "limit")
    if state.size.tokens > hard:
        raise TooLarge(_culprit(state))
    return None


def fit_budget(state: State, rates: Rates) -> Compact | None:
    """The compaction that makes a last answer affordable, if there is one."""
    size = state.size.believed
    limit = int(min(affordable(state, rates) * 0.8, hard_limit(state), size) - NOTE)
    planner = Planner(state, limit)
    after = planner.tokens(planner.plan(as_little_as_possible=True))
    fits = after < size and last_room(state, rates, after + NOTE - state.size.tokens)
    return Compact(limit, "budget") if fits else None


def fit_first_step(state: State, rates: Rates) -> Compact | None:
    """An earlier run's history must not cost so much that one call leaves nothing for an answer."""
    run, size = state.run, state.size.believed
    if run.steps or run.fit.before_budget or not (run.message_at and state.setup["tools"]):
        return None
    limit = affordable(state, rates) / 3
    if size > limit * 1.25 and _planned(state, limit) < size * 0.9:
        return Compact(int(limit), "budget")
    return None


def has_fitted(state: State, room: int) -> bool:
    """Whether a request is too small for a vague error about its size to be believed."""
    return state.size.believed + room <= max(state.windows.accepted, _SMALLEST_WINDOW)


def may_be_overflow(state: State) -> bool:
    """Whether an error that gives no cause is worth one more try with a smaller request."""
    size = state.size.believed
    if state.run.fit.suspected or size <= max(state.windows.accepted, _SMALLEST_WINDOW):
        return False
    return _planned(state, size * 0.75) <= size * 0.75


def _after_overflow(state: State, rates: Rates) -> Compact | None:
    """The refused request is never sent again: either it shrinks, or the room for its reply."""
    run, size = state.run, state.size.believed
    less_room = last_room(state, rates) < run.fit.refused_room
    if run.fit.overflows < MAX_OVERFLOWS:
        if less_room and size < (state.windows.learned(state.model) or 0) / 3:
            return None
        limit = min(context_limit(state), size * 0.75)
        if _planned(state, limit) < size:
            return Compact(int(limit), "doubt" if run.fit.suspected else "overflow")
        if less_room:
            return None
    raise TooLarge(_culprit(state))


def _planned(state: State, limit: float) -> int:
    planner = Planner(state, int(limit))
    return planner.tokens(planner.plan())


def _culprit(state: State) -> str:
    parts = {f"the {part}": state.size.parts[part] for part in (INSTRUCTIONS, TOOLS)}
    messages = [state.history[state.run.message_at]]
    if isinstance(last := state.history[-1], Content) and last.role == "user":  # one that steers
        messages.append(last)
    parts["the message"] = max(sum(tokens for _, tokens in weigh(one)) for one in messages)
    largest = max(parts, key=parts.__getitem__)
    limits = state.run.limits.context, state.model.window, state.windows.learned(state.model)
    known = min(filter(None, limits), default=0)
    place = f"in {known:,} tokens"
    if state.run.fit.refused_room or not known:  # then no figure that we have is the cause
        place = "the context window"
    return (
        f"The request does not fit {place}, "
        f"even with the history left out. Its largest part is {largest}, at about "
        f"{round(parts[largest] * state.size.scale):,} tokens. Shorten that, or allow more context."
    )
