"""Erased text stays in SQLite's log until that is emptied, which any reader holds up.

So an eraser that is held up keeps trying. It also leaves a mark beside the store, for whichever
process writes there next, in case the reader outlasts it.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from plainloop.errors import StoreError

_PAUSE = 0.05  # seconds between tries

Empty = Callable[[], bool]  # tries once, and says whether the log is empty


def empty_log(db: sqlite3.Connection) -> bool:
    is_held_up, *_ = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    return not is_held_up


class Leftovers:
    """The erased text that one store's log may still hold."""

    def __init__(self, store: str) -> None:
        self._mark = f"{os.path.realpath(store)}-erasing"
        self._looked = 0.0
        self._thread: threading.Thread | None = None

    def remove_when_possible(self, empty: Empty) -> None:
        with suppress(OSError):  # this process can do without the mark
            os.close(os.open(self._mark, os.O_CREAT, 0o600))
        if not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(target=self._keep_trying, args=[empty])
            self._thread.start()

    def remove_if_marked(self, empty: Empty) -> None:
        """Cheap enough to follow every commit."""
        if time.monotonic() < self._looked + _PAUSE:
            return
        self._looked = time.monotonic()
        if os.path.exists(self._mark):
            with suppress(sqlite3.Error, OSError, StoreError):  # the mark stays
                self._try(empty)

    def _keep_trying(self, empty: Empty) -> None:
        # Not a daemon, which Python's exit could stop in the middle of a write.
        with suppress(sqlite3.Error, OSError, StoreError):  # the mark stays
            while threading.main_thread().is_alive():
                time.sleep(_PAUSE)
                if self._try(empty):
                    return

    def _try(self, empty: Empty) -> bool:
        if not empty():
            return False
        with suppress(FileNotFoundError):
            os.unlink(self._mark)
        return True
