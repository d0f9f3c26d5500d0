"""What a reply's usage can reveal. Each warning is given once in a run."""

from collections.abc import Iterator

from plainloop.core.state import State
from plainloop.core.text import Json

_GROWTH_STEPS = 5
_GROWTH_TOKENS = 20_000


def alarms(state: State, counted: int) -> Iterator[Json]:
    """The `warning` records for the request just sent, which the provider counted as this."""
    for kind, check in (("truncation", _truncation), ("growth", _growth), ("doubt", _doubt)):
        if kind not in state.run.told and (text := check(state, counted)):
            yield {"kind": kind, "text": text}


def _truncation(state: State, counted: int) -> str | None:
    """Some servers drop what does not fit their window, and answer as if nothing happened."""
    sent = min(state.size.tokens, state.size.estimate)
    # What an image costs varies too much for the estimate to be evidence.
    if sent - counted < 1000 or counted > sent * 0.5 or state.has_images:
        return None
    return (
        f"The server seems to have truncated the prompt: about {sent:,} tokens were sent and it "
        f"counted {counted:,}. Raise its context size, and give that size as Model(window=...)."
    )


def _growth(state: State, counted: int) -> str | None:
    earlier = state.run.sizes[-_GROWTH_STEPS:]
    if not earlier or counted < max(3 * earlier[0], earlier[0] + _GROWTH_TOKENS):
        return None
    return (
        f"Token use is growing fast: from {earlier[0]:,} to {counted:,} tokens a request in "
        f"{len(earlier)} step{'s' * (len(earlier) > 1)}. "
        f"The largest part is the {state.size.parts.most_common(1)[0][0]}."
    )


def _doubt(state: State, counted: int) -> str | None:
    if not (state.run.doubted or (state.run.overflows and len(state.runs) in state.guessed_in)):
        return None
    return (
        "The provider refused a request without stating a limit, and then took a shorter one. "
        "If its context size is the cause, give that size as Model(window=...)."
    )
