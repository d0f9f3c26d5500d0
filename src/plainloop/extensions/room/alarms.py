"""What a reply's usage can reveal. Each warning is given once in a run."""

from plainloop.core.records import Record, ReplyData
from plainloop.core.state import Run, State, Tally
from plainloop.core.text import counted
from plainloop.runtime.active import ActiveRun
from plainloop.runtime.ask import Request
from plainloop.runtime.extension import Proceed

_GROWTH_STEPS = 5
_GROWTH_TOKENS = 20_000
_OLLAMA_WINDOW = 4096  # its default on most machines, which no request can change
_DOUBT = (
    "The provider refused a request without stating a limit, and then took a shorter one. "
    "If its context size is the cause, give that size as Model(window=...)."
)


async def watched(active: ActiveRun, request: Request, proceed: Proceed) -> ReplyData | None:
    state = active.state
    sent = min(state.size.tokens, state.size.estimate)
    is_a_guess = state.run.fit.suspected or (
        state.run.fit.overflows and state.run_count in state.windows.guessed_in
    )
    reply = await proceed(request)
    if not reply:
        return None
    count = reply["usage"]["input_tokens"]
    if text := _truncation(state, sent, count):
        await active.journal.warn("truncation", text)
    if text := _growth(state, count):
        await active.journal.warn("growth", text)
    if is_a_guess:
        await active.journal.warn("doubt", _DOUBT)
    return reply


def _truncation(state: State, sent: int, count: int) -> str | None:
    """Some servers drop what does not fit their window, and answer as if nothing happened."""
    # What an image or a PDF costs varies too much for the estimate to be evidence.
    if state.has_images or (state.has_files and state.model.pdfs):
        return None
    is_ollama = state.model.vendor == "ollama"
    lost_half = sent - count >= 1000 and count <= sent * 0.5
    stopped_at_default = is_ollama and count <= _OLLAMA_WINDOW < sent * 0.85
    if not (lost_half or stopped_at_default):
        return None
    how = " with OLLAMA_CONTEXT_LENGTH" if is_ollama else ""
    return (
        f"The server seems to have truncated the prompt: about {sent:,} tokens were sent and it "
        f"counted {count:,}. Raise its context size{how}, and give that size as Model(window=...)."
    )


def _growth(state: State, count: int) -> str | None:
    if count < _GROWTH_TOKENS:
        return None
    earlier = state.run.tally(_Sizes).sizes[-_GROWTH_STEPS - 1 : -1]
    if not earlier or count < max(3 * earlier[0], earlier[0] + _GROWTH_TOKENS):
        return None
    largest, _ = state.size.parts.most_common(1)[0]
    return (
        f"Token use is growing fast: from {earlier[0]:,} to {count:,} tokens a request in "
        f"{counted(len(earlier), 'step')}. The largest part is the {largest}."
    )


class _Sizes(Tally):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.sizes: list[int] = []  # of its requests, since any compaction

    def add(self, record: Record) -> None:
        if record.type == "reply":
            self.sizes.append(record.data["usage"]["input_tokens"])
        elif record.type == "compaction":
            self.sizes = []
