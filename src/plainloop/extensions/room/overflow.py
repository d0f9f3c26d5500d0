"""A provider refuses a request as too large, or in a way that may mean that."""

import math

from plainloop.core.records import ReplyData, WindowData
from plainloop.errors import ModelError
from plainloop.extensions.room.fitting import has_fitted, may_be_overflow
from plainloop.providers.failures import Overflow, StaleThinking
from plainloop.runtime.active import ActiveRun
from plainloop.runtime.ask import Request
from plainloop.runtime.extension import Proceed


async def caught(active: ActiveRun, request: Request, proceed: Proceed) -> ReplyData | None:
    """Record an overflow, so that the next decision is to shrink the request."""
    try:
        return await proceed(request)
    except StaleThinking:
        raise
    except ModelError as error:
        if isinstance(error, Overflow) and error.window:
            cause = "stated"
            request.model._stated_window = error.window  # which spares other sessions the error
        elif error.kind == "overflow" and not has_fitted(active.state, request.max_tokens):
            cause = "unstated"
        elif _gives_no_cause(error) and may_be_overflow(active.state):
            cause = "doubtful"
        else:
            raise
    active.journal.add("overflow", {"cause": cause})
    note_stated_window(active)
    return None


def _gives_no_cause(error: ModelError) -> bool:
    return error.status in (400, 422, 500) and error.kind != "quota"


def note_stated_window(active: ActiveRun) -> bool:
    """Record a window that the provider has named, in any session, if it is news to this one."""
    stated = active.model._stated_window
    if not stated or stated >= (active.state.windows.learned(active.state.model) or math.inf):
        return False
    active.journal.add("window", WindowData(tokens=stated))
    return True
