"""Decisions. Any process may post them; the lease's holder puts them in the journal.

- The store takes each approval's id once, so of two people who decide at once, one is refused.
- Only the agent that asked may carry a decision out. That is checked before it is posted.
"""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from plainloop.core.conversation import CallState
from plainloop.core.public import public_pending
from plainloop.core.state import Run, State
from plainloop.core.text import Json, clean, dumps, parse_json
from plainloop.core.values import Pending
from plainloop.errors import NotPending, UsageError
from plainloop.runtime.cancelling import signed
from plainloop.runtime.checks import Refusal, validate
from plainloop.runtime.journal import Journal, check_names, new_id
from plainloop.runtime.lease import read_state
from plainloop.runtime.loading import last_run
from plainloop.runtime.runner import Runner, check_extensions, check_kind
from plainloop.stores.base import Damaged
from plainloop.stores.store import Store
from plainloop.typed.context import Context


def decisions(
    approve: Iterable[str] = (),
    deny: Mapping[str, str] | None = None,
    edit: Mapping[str, Mapping[str, Any]] | None = None,
    reason: str | None = None,
    by: str | None = None,
) -> dict[str, Json]:
    """The arguments of `resume`, as a decision to post for each id."""
    if not all(isinstance(given, Mapping | None) for given in (deny, edit)):
        raise UsageError("deny and edit are mappings: deny={id: reason}, edit={id: arguments}.")
    approve = (
        list(approve)
        if isinstance(approve, Iterable) and not isinstance(approve, str)
        else [approve]
    )
    if not all(isinstance(id, str) for id in approve):
        raise UsageError("approve is a list of ids, as in approve=[result.pending[0].id].")
    approval = {"decision": "approve", "reason": reason}
    chosen: dict[str, Json] = dict.fromkeys(approve, approval)
    chosen |= {id: {**approval, "arguments": _as_json(new)} for id, new in (edit or {}).items()}
    if both := chosen.keys() & (deny or {}):
        raise UsageError(f"{both.pop()} cannot be both approved and denied.")
    chosen |= {
        id: {"decision": "deny", "reason": why and str(why)} for id, why in (deny or {}).items()
    }
    for id in chosen:
        check_names(**{"An approval's id": id})
    # The store knows its own second try by this. Two processes can sign at the very same time.
    signature = {**signed(by), "nonce": new_id()}
    return {id: clean({"id": id, **data, **signature}) for id, data in chosen.items()}


def _as_json(arguments: Mapping[str, Any]) -> Json:
    from pydantic_core import to_jsonable_python

    try:
        return dict(parse_json(dumps(to_jsonable_python({**arguments}))))
    except (TypeError, ValueError):
        raise UsageError("Edited arguments must be one JSON object.") from None


async def pending(store: Store, user: str | None = None, id: str | None = None) -> list[Pending]:
    """The approvals that nobody has decided: everyone's or one user's, all or the one named."""
    check_names(user=user, id=id)
    found = []
    for owner, session in await store.lookups.waiting(user, id):
        try:
            run = await last_run(store, owner, session)
        except Damaged as error:  # which must not hide everyone else's
            logging.getLogger("plainloop").warning("%s", error)
            continue
        if run:  # it may just have been deleted
            decided = await store.inbox(owner, session, run.undecided)
            asked = public_pending(run, session, owner or None)
            found += [item for item in asked if item.id not in decided and id in (None, item.id)]
    return found


def not_pending(id: str) -> NotPending:
    return NotPending(
        f"Approval {id} is not pending: it is already decided, void or unknown. "
        "Nothing was changed."
    )


async def check(
    store: Store, runner: Runner, caller: Context, chosen: dict[str, Json]
) -> tuple[str | None, Run]:
    """Refuse decisions that cannot be taken. Returns whose session it is, and its run.

    With no user given, the approval's id is enough to find them.
    """
    user, session = caller.user, caller.session
    check_names(user=user, session=session)
    first = next(iter(chosen))
    owners = [owner for owner, name in await store.lookups.waiting(user, first) if name == session]
    if not owners:
        raise not_pending(first)
    user = owners[0] or None
    state = await read_state(store, user, session)
    if unknown := chosen.keys() - state.run.undecided:
        raise not_pending(min(unknown))
    await _check_approvals(runner, runner.name, state, replace(caller, user=user), chosen)
    return user, state.run


def check_asker(name: str | None, run: Run) -> None:
    """An agent is known by its name, and those with none match one another."""
    if name != run.agent:
        asker = repr(run.agent) if run.agent else "an agent with no name"
        raise UsageError(
            f"This approval was asked for by {asker}, and only that one can carry the decision "
            "out. Decide with the agent that asked. Nothing was changed."
        )


async def _check_approvals(
    runner: Runner, name: str | None, state: State, caller: Context, chosen: dict[str, Json]
) -> None:
    """Each is checked by the agent or flow that asked for it."""
    run = state.run
    check_kind(runner, run)
    check_asker(name, run)
    check_extensions(runner, run)
    tools = await runner.tools_for(state, replace(caller, idempotency_key=run.key_prefix))
    for call in (*run.open_calls, *run.open_subcalls.values()):
        decided = _decisions_in(run, call, chosen)
        if not decided:
            continue
        tool = tools.get(call.name)
        if not tool:
            if any(decision["decision"] == "approve" for decision in decided):
                raise UsageError(
                    f"This agent has no tool {call.name}. Approve with the agent that asked."
                )
        elif call.child and tool._runner and not call.waits:
            child = tool._runner()
            child_state = state.at(call.child.path[-1:])
            await _check_approvals(child, child.name or call.name, child_state, caller, chosen)
        elif "arguments" in decided[0]:
            edited = replace(call, arguments=decided[0]["arguments"])
            checked = validate(tools, edited, state.prompts)
            if isinstance(checked, Refusal):
                raise UsageError(f"{checked.text} The call still waits.")


def _decisions_in(run: Run, call: CallState, chosen: dict[str, Json]) -> list[Json]:
    """Those for the call itself, or for calls of the child that it runs."""
    calls = [one for _, one in run.still_open([call])] if call.child else [call]
    ids = [one.approval.id for one in calls if one.approval]
    return [chosen[id] for id in ids if id in chosen]


async def record_decisions(journal: Journal) -> None:
    for decision in (await journal.inbox(journal.state.run.undecided)).values():
        decision.pop("nonce", None)
        await journal.append("decision", decision)
