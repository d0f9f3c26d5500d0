"""Waking the runs whose deadline or timer is due. An index finds them, so the rest are free."""

import time
from contextlib import suppress

from plainloop.errors import SessionBusy
from plainloop.service.errors import OverLimit
from plainloop.service.runs import Runs


async def wake_what_is_due(runs: Runs) -> None:
    """Every worker does this. A job is queued only while it still waits, and so only once."""
    at_their_limit = set()
    for user, session, key in await runs.store.lookups.due_jobs(time.time(), list(runs.runners)):
        if user in at_their_limit:
            continue
        for job in await runs.jobs.find(user=user, session=session, key=key):
            try:
                with suppress(SessionBusy):  # someone is carrying it on
                    await runs.jobs.wake(job)
            except OverLimit:  # the next round tries again
                at_their_limit.add(user)
            runs.wake()
