"""One session's journal, held for writing. Every change of state goes through `add`.

- `add` applies a record at once, and the Writer stores it a moment later.
- `append` also waits until it is stored. Use it before anything outside acts on the record.
- A stored record outlives a kill. Only one that is also synced is sure to outlive a power cut.
"""

import asyncio
import copy
import logging
import os
import time
from collections.abc import Callable, Mapping
from typing import Any

from pydantic_core import to_json

from plainloop.core.apply import apply
from plainloop.core.clock import deadline
from plainloop.core.conversation import CallState
from plainloop.core.records import Record, StartData, StopData, WarningData
from plainloop.core.state import Run, State, Tally
from plainloop.core.text import Json, check_storable, clean, clean_text, redacted, shorten
from plainloop.core.values import Event, Limits
from plainloop.errors import UsageError
from plainloop.providers.keys import every_secret
from plainloop.providers.model import Model
from plainloop.runtime.writer import Writer
from plainloop.stores.base import Lease
from plainloop.stores.store import Store
from plainloop.typed.context import Context

MAX_NAME = 1000  # characters in a session id, a key or a user

Emit = Callable[[Event], None]


class Journal:
    """The session's own conversation, or with `for_child`, a child's. All go into one list."""

    def __init__(
        self, store: Store, lease: Lease, user: str | None, session: str, state: State
    ) -> None:
        self.store = store
        self.lease = lease
        self.writer = Writer(store, lease)
        self._open(user, session, state)

    def _open(self, user: str | None, session: str, state: State) -> None:
        # A child's journal shares these with its parent's...
        self.user = user
        self.session = session
        self.root = state
        self.emit: Emit | None = None
        self.secrets: set[str] = set()  # of every model that may work here
        self.judging = asyncio.Lock()  # held while the hooks judge a call
        self.starting = asyncio.Lock()  # held while a child starts
        # ...and has these of its own.
        self.state = state
        self.name: str | None = None  # labels its events
        self.path: list[str] = []
        self._above: list[tuple[Journal, CallState]] = []

    def for_child(self, parent_call: CallState, place: str, name: str) -> "Journal":
        child = copy.copy(self)
        child.state = self.state.at([place])
        child.name = name
        child.path = [*self.path, place]
        child._above = [*self._above, (self, parent_call)]
        return child

    async def append(self, kind: str, data: Mapping[str, Any]) -> None:
        self.add(kind, data)
        await self.writer.commit()

    def add(self, kind: str, data: Mapping[str, Any]) -> None:
        if self.path:
            if any(above.state.run.end or call.status for above, call in self._above):
                raise asyncio.CancelledError  # its parent has gone on without it
            if kind in ("start", "resume", "end"):
                kind = f"child_{kind}"
            data = {**data, "in": self.path}
        stored = dict(data) if _can_be_kept_as_it_is(kind, data) else _storable(kind, data)
        record = Record(self.root.seq + 1, kind, time.time(), stored)
        try:
            apply(self.root, record)
        except Exception:
            self.root.seq = record.seq - 1  # so that the journal is left with no gap
            raise
        # The `end` event is sent later, with the Result, when the session is free again.
        self.writer.add(record, self._announce if self.emit and kind != "end" else None)

    def _announce(self, record: Record) -> None:
        self.tell(record.type, record.data, record.seq)

    def tell(self, kind: str, data: Any, seq: int | None = None) -> None:
        if self.emit:
            self.emit(Event(kind, seq, self.name, data))

    def stop(self, detail: str, source: str, *, failed: bool = False) -> None:
        """Stop the run for good. From here on `decide` closes its calls, and ends it."""
        if not self.state.run.stop:
            stop = StopData(detail=detail, source=source)
            self.add("stop", {**stop, "failed": True} if failed else stop)

    async def warn(self, kind: str, text: str) -> None:
        """Each kind is given once in a run."""
        if kind not in self.state.run.tally(_Warned).kinds:
            logging.getLogger("plainloop").warning(text)
            await self.append("warning", WarningData(kind=kind, text=text))

    def keep_secrets_of(self, model: Model) -> None:
        for one in model._with_fallbacks:
            self.secrets |= one._endpoint.secrets

    def redact(self, text: str) -> str:
        """For an error or a log, which loses nothing by hiding other runs' secrets too."""
        return redacted(text, self.secrets | every_secret())

    def redact_own(self, text: str) -> str:
        """For what a tool gives, which a key that someone else has chosen must not blank out."""
        return redacted(text, self.secrets)

    async def inbox(self, ids: list[str]) -> dict[str, Json]:
        """What other processes have posted to the session under these ids."""
        return await self.store.inbox(self.user or "", self.session, ids) if ids else {}

    def seconds_left(self, *, to_the_end: bool = False) -> float | None:
        """For ordinary work, which leaves time for a last answer, or to the limit itself."""
        run = self.state.run
        parents = self._above[-1][0].seconds_left() if self._above else None
        if not run.limits.seconds:
            return parents
        used = run.clock.seconds + time.time() - self.state.time
        own = max(0.0, (run.limits.seconds if to_the_end else deadline(run)) - used)
        return own if parents is None else min(own, parents)


def _can_be_kept_as_it_is(kind: str, data: Mapping[str, Any]) -> bool:
    """`clean` copies a record piece by piece, which is too slow for those of every step."""
    if kind == "setup":  # it was cleaned when it was made, and all of an agent's runs share it
        return True
    if kind not in ("request", "reply", "result"):  # nothing outside keeps hold of these
        return False
    try:
        return b"\\u0000" not in to_json(data)
    except ValueError:  # half of a surrogate pair
        return False


def _storable(kind: str, data: Mapping[str, Any]) -> Json:
    try:
        cleaned: Json = clean(data)
        if kind != "call":  # whose arguments were read from JSON, or come from a checked record
            check_storable(cleaned)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"This {kind} cannot be stored: {error}.") from None
    return cleaned


class Rehearsal(Journal):
    """Applies records and stores none, to see what today's code would do."""

    def __init__(self, state: State, context: Context) -> None:
        self._open(context.user, context.session, state)
        self._run_id = context.idempotency_key

    def add(self, kind: str, data: Mapping[str, Any]) -> None:
        apply(self.state, Record(self.state.seq, kind, self.state.time, clean(data)))

    def start(self, agent: str | None, limits: Limits) -> None:
        """Begin a run that has no message yet."""
        start = StartData(
            run=self._run_id, key=None, agent=agent, text="", require=[], limits={}, own=False
        )
        self.add("start", start)
        self.state.run.limits = limits


class _Warned(Tally):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.kinds: set[str] = set()

    def add(self, record: Record) -> None:
        if record.type == "warning":
            self.kinds.add(record.data.get("kind", "truncation"))  # format 1 had no other kind


def new_id() -> str:
    return os.urandom(8).hex()


def check_names(**names: str | None) -> None:
    for what, name in names.items():
        if name is None and what != "session":
            continue
        if not (isinstance(name, str) and len(name) <= MAX_NAME and clean_text(name) == name):
            raise UsageError(
                f"{what} must be valid text of at most {MAX_NAME:,} characters, with no NUL, "
                f"not {shorten(ascii(name), 40)}."
            )
