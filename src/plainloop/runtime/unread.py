"""Reading the messages that were sent to a busy session. steering.py sends them.

Each becomes a `message` record with its number, in order. Whoever holds the session reads them:
before a request, before an answer may end the run, and before any new message.
"""

from plainloop.core.text import Json
from plainloop.errors import UsageError
from plainloop.runtime.journal import Journal
from plainloop.runtime.screening import add_screened
from plainloop.stores import unread


async def unread_messages(journal: Journal) -> list[Json]:
    return await unread.after(journal.store, journal.lease.session, journal.root.steered)


async def refuse_if_posted(journal: Journal, key: str | None) -> None:
    """Or the message would be read twice, and its second copy would withdraw what waits."""
    if key is None or not journal.state.runs:
        return
    if await unread.receipt_for(journal.store.db.select, journal.user or "", journal.session, key):
        raise UsageError("This key belongs to a steering message. Repeat it with steer=True.")


async def read_between_steps(journal: Journal) -> None:
    """Only the top agent reads them, and only while it can still act on them."""
    run = journal.state.run
    if journal.path or run.open_calls or run.stopped or run.wrapping_up:
        return
    await read(journal, await unread_messages(journal))


async def read(journal: Journal, messages: list[Json]) -> None:
    if not messages:
        return
    for message in messages:
        add_screened(journal, "message", without_envelope(message))
    await journal.writer.commit()
    first, last = messages[0]["steer"], messages[-1]["steer"]
    await unread.forget(journal.store, journal.lease.session, first, last)


def without_envelope(message: Json) -> Json:
    return {name: value for name, value in message.items() if name not in ("behind", "require")}
