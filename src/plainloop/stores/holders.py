"""Who holds a lease or a job, and whether they still can.

An expiry is a time on the store's clock, which can step either way. So one that is overdue proves
nothing by itself. A living holder puts it right within a beat, and only one that stays as it is
for three beats has lapsed.
"""

import os
import socket
import time
from functools import cache, lru_cache
from pathlib import Path

from plainloop.stores import base

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")

# This process's own holders. One that failed to release its lease must not block the next.
_living: set[str] = set()


def _this_process() -> tuple[str, int]:
    """Its machine, and its id there."""
    return _identify(os.getpid())  # which a fork changes


@cache
def _identify(pid: int) -> tuple[str, int]:
    """Machines can share a host name, and an id means something only in one boot and namespace."""
    host = socket.gethostname()
    try:
        boot = _BOOT_ID.read_text().strip()
        namespace = os.stat("/proc/self/ns/pid").st_ino
        listed_as = int(os.readlink("/proc/self"))  # since /proc is where others look it up
    except OSError:  # not Linux
        import uuid

        import psutil

        return f"{host}/{uuid.getnode():x}/{psutil.boot_time():.0f}", pid
    return f"{host}/{boot}/{namespace}", listed_as


def new_holder() -> str:
    machine, pid = _this_process()
    holder = f"{machine} {pid} {os.urandom(6).hex()}"
    _living.add(holder)
    return holder


def retire(holder: str) -> None:
    _living.discard(holder)


def beat_seconds() -> float:
    """How often a holder looks whether it has anything to renew."""
    return base.LEASE_SECONDS / 30


def expires_outside(share: float) -> str:
    """SQL for a row with less than that share of a lease left, or with more than a whole one."""
    return f"expires - epoch() NOT BETWEEN {share * base.LEASE_SECONDS} AND {_most_left()}"


def _most_left() -> float:
    """More than this, and the clock has stepped back since the renewal."""
    return base.LEASE_SECONDS + beat_seconds()


def is_active(holder: str | None, seconds_left: float) -> bool:
    """Its heartbeat is on time, and it is not known to be gone."""
    return 0 < seconds_left <= _most_left() and not is_gone(holder)


def has_lapsed(holder: str | None, expires: float, seconds_left: float) -> bool:
    """Whether another may take its place. Of an overdue holder, that takes asking again."""
    if is_gone(holder):
        return True
    if 0 < seconds_left <= _most_left():
        return False
    overdue_since = _first_seen(holder, expires)
    return time.monotonic() - overdue_since >= 3 * beat_seconds()


@lru_cache(maxsize=2**16)
def _first_seen(holder: str, expires: float) -> float:
    return time.monotonic()


def is_gone(holder: str | None) -> bool:
    """That can be known only of a holder on this machine."""
    if not holder:
        return True
    machine, pid, _ = holder.rsplit(" ", 2)
    this_machine, this_pid = _this_process()
    if machine != this_machine:
        return False
    if int(pid) == this_pid:
        return holder not in _living
    import psutil

    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)
