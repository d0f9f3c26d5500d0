"""A listener hears a reply as it arrives, and must be told if it is not the answer after all."""

from plainloop.core.decide import Action, Finish, Note, WrapUp
from plainloop.core.records import DiscardedData
from plainloop.core.state import Run

OVERFLOWED = DiscardedData(reason="The reply did not fit the context window.", rejected=True)


def rejection(run: Run, action: Action) -> DiscardedData | None:
    """The record that goes before an action which turns the latest reply down."""
    reply = run.reply
    if not reply or reply.calls:  # words beside calls were never an answer
        return None
    match action:
        case Finish() if action.output != reply.text:
            reason = action.detail or "An extension gave another answer."
        case Note() if reply.stop != "pause":
            reason = f"The model is asked for another reply ({action.kind})."
        case WrapUp() if reply.stop != "pause":
            reason = f"The model is asked for a last answer ({action.reason})."
        case _:
            return None
    return DiscardedData(reason=reason, rejected=True)
