"""Ways to take a fix out, which show that the simulation would find its fault again."""

from plainloop import SessionBusy
from plainloop.runtime import cancelling, lease, runs
from plainloop.stores import unread
from plainloop.stores.store import KeyBusy, Store


def take_out(fix):
    if fix == "key with lease":
        Store.claim_key = _key_and_then_lease
    elif fix == "uninterrupted":
        lease.uninterrupted = cancelling.uninterrupted = runs.uninterrupted = lambda work: work
    elif fix == "receipts":
        unread.receipt_for = _no_receipt


async def _no_receipt(*_):
    return None


async def _key_and_then_lease(store, user, key, session):
    session, is_known = await store.db.transact(lambda sql: store._tie_key(sql, user, key, session))
    try:
        return session, await store.acquire(user, session, create=True)
    except SessionBusy as error:
        if is_known:
            raise KeyBusy(str(error)) from None
        await store.db.change('DELETE FROM run_keys WHERE "user" = ? AND key = ?', user, key)
        raise
