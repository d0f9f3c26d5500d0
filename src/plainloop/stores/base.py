"""What a store must do."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from plainloop.core.events import Record
from plainloop.core.text import Json
from plainloop.errors import UsageError

LEASE_SECONDS = 30.0


@dataclass(frozen=True)
class Lease:
    """The right to write to one session. Each new holder gets a higher number."""

    session: int
    number: int
    holder: str


class Row(NamedTuple):
    """What a list of sessions shows, without reading their journals whole."""

    user: str
    session: str
    active: bool
    updated: float
    first: Json  # the `start` record that began it
    end: Json | None  # the `end` of its last run, if that has one


class Store(Protocol):
    """Sessions are named within a user; the empty string is nobody in particular."""

    location: str | None  # None in memory

    async def acquire(self, user: str, session: str, *, create: bool) -> Lease:
        """Become the session's one writer, or raise SessionBusy."""

    async def renew(self, lease: Lease) -> None: ...

    async def release(self, lease: Lease) -> None: ...

    async def append(self, lease: Lease, record: Record, *, sync: bool) -> None:
        """Commit a record, or raise SessionBusy if the lease has passed to someone else.

        A commit outlives the process. With `sync` it also outlives a power cut.
        """

    async def read(self, user: str, session: str) -> list[Record]: ...

    async def claim_key(self, user: str, key: str, session: str) -> str | None:
        """Tie a run key to a session. If it is already tied, return that session instead."""

    async def drop_key(self, user: str, key: str) -> None: ...

    async def post(self, user: str, session: str, messages: dict[str, Json]) -> bool:
        """Leave messages for the session's writer, with no lease. Each id is taken only once.

        Returns False, having left none of them, if any id is already taken.
        """

    async def inbox(self, user: str, session: str, ids: list[str]) -> dict[str, Json]: ...

    async def waiting(self, user: str | None, approval: str | None) -> list[tuple[str, str]]:
        """(user, session) of each session that may be waiting for an approval, or for that one."""

    async def rows(self, user: str | None) -> list[Row]:
        """The sessions, latest first."""

    async def create(self, user: str, session: str, records: list[Record]) -> None:
        """Make a whole session at once, under a name that is not taken."""

    async def delete(self, lease: Lease) -> None: ...


def no_session(session: str) -> UsageError:
    return UsageError(f"There is no session {session!r} here. Check the store and the user.")
