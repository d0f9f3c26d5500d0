"""Cancels. Any process may post one; the lease's holder stops the run, and records it."""

import asyncio
import getpass
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from plainloop.core.state import Run
from plainloop.core.text import Json, clean
from plainloop.errors import PlainloopError, SessionBusy, StoreError, UsageError
from plainloop.runtime.journal import Journal, check_names
from plainloop.runtime.lease import hold
from plainloop.runtime.loading import last_run
from plainloop.runtime.uninterrupted import uninterrupted
from plainloop.stores import accepted
from plainloop.stores.base import Damaged, no_session
from plainloop.stores.store import Store

POLL_SECONDS = 0.25

_Asked = dict[tuple[int, str], asyncio.Future[Json]]
_watches: dict[tuple[asyncio.AbstractEventLoop, Store], tuple[_Asked, asyncio.Task[None]]] = {}


def _cancel_id(run: Run) -> str:
    """It names one stretch of work, so it can never stop a later resume."""
    return f"cancel-{run.opened_seq}"


def signed(by: str | None) -> Json:
    """Who cancelled or decided, and when."""
    if by is None:
        with suppress(KeyError, OSError):  # a container's user can have no name
            by = getpass.getuser()
    return {"by": str(by or "unknown"), "at": time.time()}


def cancelled(signature: Json) -> Json:
    return {
        "status": "cancelled",
        "reason": "cancelled",
        "detail": "The run was cancelled.",
        **signature,
    }


class Cancel(Exception):
    """Someone has asked for the run to stop. The argument says who and when."""


async def raise_if_cancelled(journal: Journal) -> None:
    for signature in (await journal.inbox([_cancel_id(journal.root.run)])).values():
        raise Cancel(signature)


async def until_cancelled(
    journal: Journal, work: Callable[[], Coroutine[Any, Any, None]], *, hand_over: bool
) -> None:
    """Store the run's opening and do its work, unless this task or another process cancels it.

    With `hand_over`, cancelling this task leaves the run unfinished, for another to take up.
    """
    task: asyncio.Task[None] | None = None

    async def stop(signature: Json | None) -> None:
        # Open calls stay open, as after a crash: the next resume or message settles them.
        if task:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
        if signature is not None and not journal.state.run.end:
            journal.add("end", cancelled(signature))
        await journal.writer.commit()

    try:
        await journal.writer.commit()
        task = asyncio.create_task(work())
        with _watching(journal) as asked:
            either: list[asyncio.Future[Any]] = [task, asked]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise Cancel(asked.result())
        task.result()
    except Cancel as cancel:
        await uninterrupted(stop(*cancel.args))
    except asyncio.CancelledError:
        # Work that raises this by itself would do so again for whoever took it up.
        from_outside = (this := asyncio.current_task()) and this.cancelling()
        with suppress(PlainloopError):  # a cancelled task must raise that, and nothing else
            await uninterrupted(stop(None if hand_over and from_outside else {}))
        raise
    finally:
        if task:
            task.cancel()


@contextmanager
def _watching(journal: Journal) -> Iterator[asyncio.Future[Json]]:
    """One query serves all the runs that a loop has in a store."""
    loop = asyncio.get_running_loop()
    if (place := (loop, journal.store)) not in _watches:
        asked = _Asked()
        _watches[place] = asked, loop.create_task(_poll(journal.store, asked))
    (asked, poll), key = _watches[place], (journal.lease.session, _cancel_id(journal.root.run))
    asked[key] = loop.create_future()
    try:
        yield asked[key]
    finally:
        del asked[key]
        if not asked:
            poll.cancel()
            del _watches[place]


async def _poll(store: Store, asked: _Asked) -> None:
    while True:
        await asyncio.sleep(POLL_SECONDS)
        with suppress(StoreError):  # the next append reports it
            for key, signature in (await store.cancels([id for id, _ in asked])).items():
                if key in asked and not asked[key].done():
                    asked[key].set_result(signature)


async def record_cancel(journal: Journal) -> None:
    """Act on a cancel that came too late for the last holder, or when there was none."""
    try:
        await raise_if_cancelled(journal)
    except Cancel as asked:
        if journal.state.run.is_unfinished:
            await journal.append("end", cancelled(*asked.args))


async def cancel_if_unspent(
    store: Store, user: str | None, session: str, decisions: dict[str, Json]
) -> None:
    """For a caller who is cancelled between posting decisions and acting on them.

    The run would otherwise be left waiting, with nothing for anyone to decide.
    """
    with suppress(PlainloopError):  # such as SessionBusy: then its holder acts on them
        async with hold(store, user, session) as journal:
            if not journal.state.runs:
                return
            run = journal.state.run
            unspent = await journal.inbox(run.undecided)
            if not any(decision in unspent.values() for decision in decisions.values()):
                return
            await journal.append("end", cancelled({}))
            if run.key is not None:
                await accepted.withdraw(store, user or "", session, run.key)


async def cancel(
    store: Store, user: str | None, session: str, by: str | None, key: str | None = None
) -> bool:
    """Returns once the run has ended, and says whether that was by being cancelled.

    A run in the service's queue is cancelled too. With a `key`, any other run is left alone.
    """
    check_names(session=session, user=user)
    owner, select = user or "", store.db.select
    signature = clean(signed(by))
    if not await accepted.has_any(select, owner, session):
        return await _cancel_begun(store, user, session, signature, key)

    job_key = key or await accepted.active_key(select, owner, session)
    was_cancelled = await _cancel_if_begun(store, user, session, signature, key)
    while job_key and job_key == await accepted.active_key(select, owner, session):
        if await accepted.withdraw(store, owner, session, job_key):
            await _shut_out_a_stalled_worker(store, user, session)
            was_cancelled = True
        else:  # a worker has the job, and may not yet have opened the run
            await asyncio.sleep(0.05)
        if await _cancel_if_begun(store, user, session, signature, job_key):
            was_cancelled = True
    if job_key and was_cancelled:
        await accepted.end_if_waiting(store, owner, session, job_key)
    return was_cancelled


async def _shut_out_a_stalled_worker(store: Store, user: str | None, session: str) -> None:
    """A lapsed lease works until another is taken, so its holder could still begin the run."""
    with suppress(SessionBusy, UsageError, Damaged):
        async with hold(store, user, session):
            pass


async def _cancel_if_begun(
    store: Store, user: str | None, session: str, signature: Json, key: str | None
) -> bool:
    try:
        return await _cancel_begun(store, user, session, signature, key)
    except (UsageError, Damaged):  # with no journal to write to, the job can still be withdrawn
        return False


async def _cancel_begun(
    store: Store, user: str | None, session: str, signature: Json, key: str | None
) -> bool:
    run = await last_run(store, user, session)
    if not run:
        raise no_session(session)
    seen = run.records[-1].seq
    while run and run.is_unfinished and key in (None, run.key):
        await store.post(user or "", session, {_cancel_id(run): signature})
        with suppress(SessionBusy):
            async with hold(store, user, session) as journal:
                await record_cancel(journal)
        run = await last_run(store, user, session)
        for record in await store.read(user or "", session, after=seen):
            if record.type == "end" and record.data["status"] != "waiting":
                return bool(record.data["status"] == "cancelled")
        await asyncio.sleep(POLL_SECONDS / 2)
    return False
