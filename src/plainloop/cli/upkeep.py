"""The commands that look after a store as a whole."""

import os
from pathlib import Path

from plainloop.cli.options import Place
from plainloop.cli.terminal import say
from plainloop.errors import UsageError
from plainloop.stores.base import is_url
from plainloop.stores.sqlite_backup import back_up


def backup(file: str, /, *, place: Place = Place()) -> int:
    """Copy a SQLite store whole, even while it is in use.

    Args:
        file: The copy. It must not exist yet.
    """
    if place.user is not None:
        raise UsageError("A backup holds every user's sessions. Leave --user out.")
    store = place.location()
    if is_url(store):
        raise UsageError("Back up PostgreSQL with its own tool: pg_dump --schema plainloop.")
    if not os.path.exists(store):
        raise UsageError(f"There is no store {store}. Check the path.")
    back_up(store, Path(os.path.expanduser(file)))
    say(f"Copied {store} to {file}.")
    return 0
