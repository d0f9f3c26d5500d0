"""The part of `apply` that follows which agent holds a conversation. See runtime/handoffs.py.

`State.holder` answers the next message. `Run.holder` is at work now: it lags until the other calls
of the reply that made the handoff have ended, since those are still the old agent's to run.
"""

from typing import TYPE_CHECKING

from plainloop.core.conversation import CallState
from plainloop.core.records import HandoffData

if TYPE_CHECKING:
    from plainloop.core.state import State


def handed(state: "State", data: HandoffData) -> None:
    if "call" in data:
        state.run.open_call(data["call"]).handoff = data
    else:  # a run says who it begins with, so that it can be read alone
        state.holder = data if data["to"] else None
        state.run.holder = state.holder


def call_ended(state: "State", call: CallState) -> None:
    if call.handoff and call.status == "ok":
        state.holder = call.handoff
    if not state.run.open_in_reply:
        state.run.holder = state.holder
