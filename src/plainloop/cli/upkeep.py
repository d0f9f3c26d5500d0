"""The commands that look after a store as a whole."""

import math
import os
import time
from pathlib import Path

from plainloop.cli.options import Flag, Place
from plainloop.cli.terminal import say
from plainloop.core.text import counted
from plainloop.errors import UsageError
from plainloop.runtime import pruning
from plainloop.runtime.blocking import block_on
from plainloop.runtime.journal import check_names
from plainloop.stores.base import is_url
from plainloop.stores.sqlite_backup import back_up

_DAY = 24 * 60 * 60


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


def prune(*, older_than: float, dry_run: Flag = False, place: Place = Place()) -> int:
    """Erase for good the finished sessions that have not been used for some days.

    Args:
        older_than: Days since a session was last used.
        dry_run: Only say how many there are.
    """
    if not 0 <= older_than < math.inf:
        raise UsageError("--older-than is a number of days, from zero up.")
    check_names(user=place.user)
    store = place.sessions()._store
    old = block_on(pruning.finished_before(store, place.user, time.time() - older_than * _DAY))
    say(f"Found {counted(len(old), 'finished session')} of that age in {place.shown()}.")
    if dry_run or not old:
        return 0
    erased = block_on(pruning.prune(store, old))
    say(f"Erased {counted(erased, 'session')}.")
    if erased < len(old):
        say(f"Passed over {len(old) - erased}, used or deleted meanwhile.")
    return 0
