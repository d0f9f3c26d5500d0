"""Who holds a lease, and whether they still can."""

import os
import socket
from functools import cache
from pathlib import Path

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


def is_active(holder: str | None, seconds_left: float) -> bool:
    """A lease lasts until it expires, unless its holder is on this machine and known to be gone."""
    if not holder or seconds_left <= 0:
        return False
    machine, pid, _ = holder.rsplit(" ", 2)
    this_machine, this_pid = _this_process()
    if machine != this_machine:
        return True
    if int(pid) == this_pid:
        return holder in _living
    import psutil

    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return not isinstance(error, psutil.NoSuchProcess)
