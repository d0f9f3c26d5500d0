"""Children that run side by side spend from one budget, so each request holds its share first."""

import math
from collections.abc import Awaitable, Callable
from typing import TypeVar

from plainloop.core.records import ReplyData
from plainloop.core.state import Run
from plainloop.extensions.room import limits
from plainloop.extensions.room.limits import Share, reserved
from plainloop.runtime.active import ActiveRun, AgentRun
from plainloop.runtime.ask import Request
from plainloop.runtime.extension import Proceed

T = TypeVar("T")

ALL = Share(0, math.inf, math.inf)  # for a summary, whose size is not known beforehand


def keep_room_above(active: ActiveRun) -> None:
    """Each agent above this run keeps enough to read its children's answers, and give its own."""
    parent = active.caller.parent
    while parent:
        if isinstance(parent, AgentRun):
            rates = limits.rates_of(parent.run, parent.model)
            reserved(parent.run).kept = limits.last_share(parent.state, rates)
        parent = parent.caller.parent


async def within_share(active: ActiveRun, request: Request, proceed: Proceed) -> ReplyData | None:
    if not active.run.parent:
        return await proceed(request)
    rates = limits.rates_of(active.run, request.model)
    share = limits.share_of(request.state, rates, request.max_tokens)
    return await holding(active.run, share, lambda: proceed(request))


async def holding(run: Run, share: Share, work: Callable[[], Awaitable[T]]) -> T | None:
    """If the share does not fit, wait for another to be let go, and return None to decide anew."""
    let_go = reserved(run.chain[-1]).let_go
    if not limits.has_room(run, share):
        await let_go.wait()
        return None
    for above in run.chain[1:]:
        reserved(above).held.append(share)
    try:
        return await work()
    finally:
        for above in run.chain[1:]:
            reserved(above).held.remove(share)
        let_go.set()
        let_go.clear()
