"""What a store must do."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from plainloop.core.events import Record
from plainloop.core.text import Json
from plainloop.core.values import Fact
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


class Entry(NamedTuple):
    """A memory to be saved. It supersedes any with the same user, slot and key."""

    user: str
    slot: str  # empty for a fact
    key: str
    text: str
    source: str
    terms: list[str]


class MemoryStore(Protocol):
    async def add(self, entry: Entry, replaces: list[int]) -> tuple[Fact, list[Fact]]:
        """The memory, which is the old one if the text is the same, and those it superseded."""

    async def rewrite(self, id: int, entry: Entry) -> None: ...

    async def delete(self, user: str, ids: list[int]) -> None:
        """Erase these, and those that they superseded."""

    async def get(self, user: str, ids: list[int]) -> list[Fact]: ...

    async def latest(
        self, user: str | None, slot: str | None, *, replaced: bool = False, limit: int = -1
    ) -> list[Fact]: ...

    async def matching(
        self, user: str, slot: str, terms: list[str], limit: int
    ) -> tuple[list[int], dict[str, int]]:
        """The likeliest current memories with any of the terms, and about how many have each."""

    async def unembedded(self, user: str, slot: str, embedder: str, after: int) -> list[Fact]:
        """The next batch, by id, of current memories that have no vector from this embedder."""

    async def add_vectors(self, embedder: str, vectors: dict[Fact, bytes]) -> None: ...

    async def vectors(
        self, user: str, slot: str, embedder: str, after: int
    ) -> list[tuple[int, bytes]]:
        """The next batch, by id."""


class Store(Protocol):
    """Sessions are named within a user; the empty string is nobody in particular."""

    location: str | None  # None in memory
    memories: MemoryStore

    async def acquire(self, user: str, session: str, *, create: bool) -> Lease:
        """Become the session's one writer, or raise SessionBusy."""

    async def renew(self, lease: Lease) -> None: ...

    async def release(self, lease: Lease) -> None: ...

    async def append(self, lease: Lease, records: list[Record], *, sync: bool) -> None:
        """Commit all the records, or raise SessionBusy if the lease has passed to someone else.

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
