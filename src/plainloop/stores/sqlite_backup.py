"""A whole copy of a SQLite store, as it stood at one moment, while others go on writing to it."""

import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from plainloop.errors import StoreError, UsageError
from plainloop.stores.sqlite_file import APPLICATION_ID, BUSY_SECONDS, paths_of
from plainloop.stores.sqlite_log import Leftovers, empty_log


def back_up(store: str, target: Path) -> None:
    """The target appears only once it is whole, and only its owner can read it."""
    _check_is_free(store, target)
    # A folder of its own, since SQLite puts more files beside one that it writes.
    with tempfile.TemporaryDirectory(prefix=".plainloop-", dir=target.parent) as folder:
        draft = Path(folder, "backup")
        draft.touch(0o600)
        try:
            _copy(store, draft)
        except sqlite3.Error as error:
            raise StoreError(f"Cannot back up {store}: {error}.") from None
        target.touch(0o600, exist_ok=False)  # in case the name was taken meanwhile
        draft.replace(target)


def _check_is_free(store: str, target: Path) -> None:
    if not target.parent.is_dir():
        raise UsageError(f"There is no folder {target.parent}. Check the path.")
    if os.path.realpath(target) in paths_of(store):
        raise UsageError(f"{target} is one of the store's own files. Choose another name.")
    # SQLite would take another file's log for part of the copy.
    for path in (str(target), *paths_of(str(target))):
        if os.path.lexists(path):
            raise UsageError(f"{path} already exists. Remove it, or choose another name.")


def _copy(store: str, draft: Path) -> None:
    """Not through SQLiteFile, which would upgrade an older store before it had its backup."""
    existing = f"{Path(store).as_uri()}?mode=rw"
    with closing(sqlite3.connect(existing, timeout=BUSY_SECONDS, uri=True)) as source:
        if source.execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
            raise StoreError(f"{store} is not a plainloop store. Check the path.")
        with closing(sqlite3.connect(draft)) as copy:
            source.backup(copy)
        # This reader may have held up an eraser. It need not wait for other readers.
        source.execute("PRAGMA busy_timeout = 0")
        Leftovers(store).remove_if_marked(lambda: empty_log(source))
