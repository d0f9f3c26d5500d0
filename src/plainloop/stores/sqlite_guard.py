"""Notices when an open SQLite file has lost its log or its locks, which SQLite itself does not.

A process loses its locks on a file when it closes any descriptor of that file. The next process to
leave then believes that it is the last, and deletes the log. Whatever this one committed after
that, no other would see.
"""

import os
import time
import weakref
from contextlib import suppress

from plainloop.errors import StoreError

Identity = tuple[int, int]  # the device and the inode, which all of a file's names share

_RECENT = 0.05  # seconds


def identity_of(path: str | os.PathLike[str]) -> Identity | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


class Guard:
    """Made just after connecting, when the files and their locks are as they should stay."""

    def __init__(self, paths: list[str]) -> None:
        self._store = paths[0]
        self.files = {path: identity for path in paths if (identity := identity_of(path))}
        self._locks = _locks_on(set(self.files.values()))
        self._checked = 0.0

    def check_now_and_then(self) -> None:
        """For a commit that no effect depends on. A check costs about as much as the commit."""
        if time.monotonic() > self._checked + _RECENT:
            self.check()

    def check(self) -> None:
        self._check()
        self._checked = time.monotonic()

    def _check(self) -> None:
        for path, identity in self.files.items():
            if identity_of(path) != identity:
                raise self._refusal(f"{os.path.basename(path)} was removed or replaced")
        if all(lock.is_held() for lock in self._locks.values()):
            return
        # Another of SQLite's descriptors may have taken a lock over.
        locks = _locks_on(set(self._locks))
        if locks.keys() != self._locks.keys():
            raise self._refusal("its locks were dropped")
        self._locks = locks

    def _refusal(self, what: str) -> StoreError:
        return StoreError(
            f"Cannot write to the store {self._store}: {what} while it was open. Restart this "
            "process. Nothing else in it may open the store's files, even to read or copy them."
        )


class _Lock:
    """What Linux says of one of this process's descriptors, which includes its locks."""

    def __init__(self, descriptor: str) -> None:
        # Kept open, because it is read often.
        self._report = os.open(f"/proc/self/fdinfo/{descriptor}", os.O_RDONLY)
        weakref.finalize(self, os.close, self._report)

    def is_held(self) -> bool:
        try:
            return b"\nlock:" in os.pread(self._report, 4096, 0)
        except FileNotFoundError:  # the descriptor is closed
            return False


def _locks_on(files: set[Identity]) -> dict[Identity, _Lock]:
    """Those that this process holds. None are found on a system that does not show them."""
    locks = {}
    with suppress(OSError):
        for descriptor in os.listdir("/proc/self/fd"):
            identity = identity_of(f"/proc/self/fd/{descriptor}")
            if identity and identity in files and (lock := _Lock(descriptor)).is_held():
                locks[identity] = lock
    return locks
