"""Warnings of what a new message does that its sender may not expect."""

import hashlib
import json

from plainloop.core.state import Run, State
from plainloop.core.text import Json, shorten

OTHER_INPUT = (
    "This key was first used with another input. The result is that of the first run, "
    "and the new input was ignored. Give it a key of its own."
)


def checksum(message: Json) -> str:
    """Of the input as it was given. It is too short to give away what a hook then takes out."""
    given = json.dumps([message["text"], message.get("images", []), *message.get("files", [])])
    return hashlib.sha256(given.encode()).hexdigest()[:4]


def had_other_input(run: Run, message: Json) -> bool:
    return run.checksum is not None and run.checksum != checksum(message)


def withdrawal(state: State) -> str | None:
    """The warning for a message that takes the place of the last run, if approvals go with it."""
    if not state.runs:
        return None
    names = [call.name for _, call in state.run.still_open() if call.approval and not call.denial]
    if not names:
        return _withdrawn_waits(state.run)
    listed = shorten(", ".join(dict.fromkeys(names)), 200)
    return f"This message withdrew the approval that the last run had open, for: {listed}."


def _withdrawn_waits(run: Run) -> str | None:
    names = [call.name for _, call in run.still_open() if call.wait and not call.outcome]
    if not names:
        return None
    listed = shorten(", ".join(dict.fromkeys(names)), 200)
    return f"This message ended the last run's wait for the result of: {listed}."
