"""A run of the service that the library or the command line carries on.

The caller holds the run's job meanwhile, as a worker would. So the service shows the run as
running, and takes it up again if the caller dies.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from plainloop.errors import PlainloopError
from plainloop.runtime.journal import Journal
from plainloop.runtime.uninterrupted import uninterrupted
from plainloop.stores import accepted


@asynccontextmanager
async def standing_in(journal: Journal) -> AsyncIterator[None]:
    """Around the resumption of the journal's last run. Nothing can be appended afterwards."""
    store, lease, run = journal.store, journal.lease, journal.state.run
    user, session = journal.user or "", journal.session
    opened_before = run.opened_seq
    job: accepted.Accepted | None = None

    async def take_over(key: str) -> None:
        nonlocal job
        job = await accepted.take_over(store, lease, user, session, key)

    def next_status(taken: accepted.Accepted) -> str:
        if run.opened_seq == opened_before:  # it was never resumed
            return "queued" if taken.is_active else taken.status
        return run.end["status"] if run.end else "queued"

    async def hand_back(taken: accepted.Accepted) -> None:
        with suppress(PlainloopError):  # then the service takes it back, as after a crash
            await journal.writer.commit()
            await accepted.hand_back(store, lease, taken.id, next_status(taken))

    await accepted.refuse_if_active(store.db.select, user, session, but=run.key)
    try:
        if run.key is not None:
            await uninterrupted(take_over(run.key))
        yield
    finally:
        if job:
            await uninterrupted(hand_back(job))
