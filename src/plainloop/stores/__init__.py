"""Where journals are kept."""

import importlib.util
import os

from plainloop.errors import UsageError, needs_extra
from plainloop.stores.base import is_url
from plainloop.stores.sqlite import SQLiteStore
from plainloop.stores.store import Store


def open_store(location: str | os.PathLike[str] | None) -> Store:
    """Nothing is touched until the store is first used."""
    path = ":memory:" if location is None else os.fspath(location)
    if path == ":memory:":
        return SQLiteStore(None)
    if is_url(path):
        if not importlib.util.find_spec("asyncpg"):
            raise UsageError(needs_extra("PostgreSQL", "cluster"))
        from plainloop.stores.postgres import PostgresStore

        return PostgresStore(path)
    if not path or "://" in path:
        # The location is left out of the message because a URL can hold a password.
        raise UsageError(
            "The store must be the path of a SQLite file, such as agent.db, or a postgresql:// URL."
        )
    return SQLiteStore(os.path.abspath(os.path.expanduser(path)))
