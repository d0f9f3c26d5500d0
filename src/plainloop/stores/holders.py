"""Who holds a lease, and whether they still can."""

import os
import socket
from functools import cache

# This process's own holders. One that failed to release its lease must not block the next.
_living: set[str] = set()


@cache
def _machine() -> str:
    """Containers can share a host name, but a process id means something only in its namespace."""
    namespace = "/proc/self/ns/pid"
    return f"{socket.gethostname()}/{os.stat(namespace).st_ino if os.path.exists(namespace) else 0}"


def new_holder() -> str:
    _living.add(holder := f"{_machine()} {os.getpid()} {os.urandom(6).hex()}")
    return holder


def retire(holder: str) -> None:
    _living.discard(holder)


def is_active(holder: str | None, seconds_left: float) -> bool:
    """A lease lasts until it expires, unless its holder is on this machine and known to be gone."""
    if not holder or seconds_left <= 0:
        return False
    machine, pid, _ = holder.rsplit(" ", 2)
    if machine != _machine():
        return True
    if int(pid) == os.getpid():
        return holder in _living
    import psutil

    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return not isinstance(error, psutil.NoSuchProcess)
