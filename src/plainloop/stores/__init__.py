"""Where journals are kept."""

import os

from plainloop.errors import UsageError
from plainloop.stores.base import Store
from plainloop.stores.sqlite import SQLiteStore


def open_store(location: str | os.PathLike[str] | None) -> Store:
    """Nothing is touched until the store is first used."""
    path = ":memory:" if location is None else os.fspath(location)
    if path == ":memory:":
        return SQLiteStore(None)
    if not path or "://" in path:
        # The location is left out of the message because a URL can hold a password.
        raise UsageError("The store must be the path of a SQLite file, such as agent.db.")
    return SQLiteStore(os.path.abspath(os.path.expanduser(path)))
