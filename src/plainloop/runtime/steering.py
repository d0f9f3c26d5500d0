"""A message that joins a busy run, from any process: `run(text, session=..., steer=True)`.

- The sender posts it to the session's inbox, and the holder reads it. See unread.py.
- The sender then waits for the session. If the run ended without reading it, the sender starts the
  next run with it. If the sender has died, the next message or resume reads it.
- A key begins a run or is posted, and never both. Once it is taken, only a holder may post it.
"""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import Any

from plainloop.core.state import Run, State
from plainloop.core.text import Json, clean
from plainloop.core.values import Event, Result, Usage
from plainloop.errors import SessionBusy, UsageError
from plainloop.runtime import runs, surprises
from plainloop.runtime.cancelling import record_cancel
from plainloop.runtime.journal import Journal, check_names, new_id
from plainloop.runtime.lease import hold
from plainloop.runtime.loading import load, run_of
from plainloop.runtime.runner import check_extensions, check_kind
from plainloop.runtime.runs import RunOptions
from plainloop.runtime.screening import refusal_in, screened
from plainloop.runtime.uninterrupted import uninterrupted
from plainloop.stores import accepted, unread
from plainloop.typed.context import Context


async def steer(options: RunOptions, input: Any, session: str, key: str | None) -> Result[Any]:
    check_names(session=session, key=key, user=options.user)
    if options.runner.is_flow:
        raise UsageError("A flow cannot be steered. Let it wait for a result with steps.wait.")
    await options.runner.connect()
    message = options.runner.message(input, ())
    receipt = await _send(options, message, session, key)
    if isinstance(receipt, Result):
        return receipt
    if "checksum" in receipt and receipt["checksum"] != surprises.checksum(message):
        options = replace(options, warnings=(surprises.OTHER_INPUT,))
    while True:
        with suppress(_InTheQueue):
            return await _once_it_is_free(options, session, receipt)
        await asyncio.sleep(0.1)


class _InTheQueue(Exception):
    """The service has a run for this session, and no worker holds it at this moment."""


async def _send(
    options: RunOptions, message: Json, session: str, key: str | None
) -> Json | Result[Any]:
    """As `post`, but with no run to join, it is a plain run and gives its Result."""
    while True:
        is_held = False
        try:
            async with hold(options.store, options.user, session, create=True, key=key) as journal:
                is_held = True
                if await _has_run_to_join(journal, key):
                    return await post(options, message, session, key, holds_session=True)
                return await runs.start_held(options, journal, message, key)
        except SessionBusy:
            if is_held:  # it is the plain run that has lost the session
                raise
        with suppress(unread.KeyTaken):  # the next try waits for whoever has taken it
            return await post(options, message, session, key)


async def _has_run_to_join(journal: Journal, key: str | None) -> bool:
    """One that is queued or waiting, or that this key has already joined."""
    where = journal.store.db.select, journal.user or "", journal.session
    if await runs.run_with(journal, key):
        return False
    if key is not None and await unread.receipt_for(*where, key):
        return True
    return bool(await accepted.active_key(*where)) or _is_waiting(journal.state)


def _is_waiting(state: State) -> bool:
    end = state.run.end if state.runs else None
    return bool(end and end["status"] == "waiting" and not state.run.flow)


async def post(
    options: RunOptions,
    message: Json,
    session: str,
    key: str | None = None,
    *,
    holds_session: bool = False,
) -> Json | Result[Any]:
    """The message's receipt, or the Result of a message that a hook has refused."""
    store, user = options.store, options.user or ""
    if key is not None and (known := await unread.receipt_for(store.db.select, user, session, key)):
        return known
    state = await load(store, options.user, session)
    if state.runs and state.run.is_unfinished:
        check_kind(options.runner, state.run)
        check_extensions(options.runner, state.run)  # or the message would get round them

    receipt = {"after": state.seq, "nonce": new_id()}
    if key is not None:
        receipt["checksum"] = surprises.checksum(message)
    context = Context(session, options.user, options.caller.deps, "")
    runner = await options.runner.holding(state, context)
    message = await screened(runner, message, "user", options.caller, context, state.shared)
    if refusal := refusal_in(message):
        result: Result[Any] = Result(
            refusal.status, None, session, Usage(), [], [], refusal.reason, refusal.detail
        )
        if options.emit:
            options.emit(Event("end", None, runner.name, result))
        return result
    letter = clean(message), state.steered, receipt, key
    return await uninterrupted(unread.post(store, user, session, *letter, holds_session))


async def _once_it_is_free(options: RunOptions, session: str, receipt: Json) -> Result[Any]:
    async with hold(options.store, options.user, session, wait=True) as journal:
        state = journal.state
        if state.runs:
            await record_cancel(journal)
        reader = await _run_that_read(journal, receipt)
        if reader and reader.end and reader.end["status"] != "waiting":
            return runs.result_for(options, journal, reader)
        if await accepted.active_key(options.store.db.select, options.user or "", session):
            raise _InTheQueue
        if state.runs and state.run.is_unfinished:
            return await runs.carry_on(options, journal)
        if not reader and state.runs and _was_cancelled_since(state.run, receipt):
            return runs.result_for(options, journal, state.run)
        return await runs.begin_with_unread(options, journal) or runs.result_for(
            options, journal, state.run
        )


def _was_cancelled_since(run: Run, receipt: Json) -> bool:
    """Then the message waits for the next run. To start one with it would undo the cancel."""
    return bool(run.end and run.end["status"] == "cancelled" and run.end_seq > receipt["after"])


async def _run_that_read(journal: Journal, receipt: Json) -> Run | None:
    if journal.state.steered < receipt["number"]:
        return None
    store, user, session = journal.store, journal.user or "", journal.session
    has_it = False
    for record in await store.read(user, session, after=receipt["after"]):
        has_it = has_it or record.data.get("steer") == receipt["number"]
        # One that was left over is recorded just before the start of the run that reads it.
        if has_it and record.type in ("start", "request", "end"):
            return await run_of(await store.read_run(user, session, record.seq), session)
    return journal.state.run
