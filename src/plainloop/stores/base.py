"""What a store must do, and who holds a lease."""

import os
import socket
from dataclasses import dataclass
from functools import cache
from typing import Protocol

from plainloop.core.events import Record

LEASE_SECONDS = 30.0


@dataclass(frozen=True)
class Lease:
    """The right to write to one session. Each new holder gets a higher number."""

    session: int
    number: int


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


@cache
def _machine() -> str:
    """Containers can share a host name, but a process id means something only in its namespace."""
    namespace = "/proc/self/ns/pid"
    return f"{socket.gethostname()}/{os.stat(namespace).st_ino if os.path.exists(namespace) else 0}"


@cache
def _holder(pid: int) -> str:
    return f"{_machine()} {pid} {os.urandom(4).hex()}"


def this_holder() -> str:
    return _holder(os.getpid())


def is_dead(holder: str) -> bool:
    """True only for a process of this machine that is known to be gone."""
    machine, pid, _ = holder.rsplit(" ", 2)
    if machine != _machine() or holder == this_holder():
        return False
    import psutil

    try:
        return int(pid) == os.getpid() or psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)
