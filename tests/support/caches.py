"""The check that reading part of a session gives what reading all of it does."""

from plainloop.core import snapshot
from plainloop.core.apply import apply, fold
from plainloop.core.one_run import fold_run
from plainloop.core.state import State
from plainloop.runtime.loading import load
from plainloop.runtime.runs import result_of


def what_lasts(state):
    """All of a state that a later run can depend on, in a form that can be compared."""
    fields = dict(vars(state))
    for name in ("runs", "run", "snapshot_seq", "restored", "history", "earlier_steps"):
        fields.pop(name, None)
    saved = snapshot.take(state)["conversation"]
    return fields | {
        "prompts": vars(state.prompts),
        "length": len(state.history),
        **{name: saved[name] for name in ("kept", "history", "earlier_steps")},
        "children": {name: what_lasts(state.children[name]) for name in saved["children"]},
    }


async def assert_read_alike(store, session, user=None):
    records = await store.read(user or "", session)
    whole = fold(records)
    loaded, wanted = what_lasts(await load(store, user, session)), what_lasts(whole)
    assert loaded == wanted, [(loaded[k], wanted[k]) for k in wanted if loaded[k] != wanted[k]]
    so_far = State()
    for record, following in zip(records, [*records[1:], None], strict=True):
        apply(so_far, record)
        if following is None or following.type == "start":
            alone = fold_run(await store.read_run(user or "", session, record.seq))
            assert result_of(None, alone, "", None) == result_of(None, so_far.run, "", None)
