"""Routes for what waits: approvals, questions and results from outside."""

from fastapi import Response

from plainloop.core.text import Json
from plainloop.errors import UsageError
from plainloop.server.gate import Admitted, api
from plainloop.server.runs import accepted, whose
from plainloop.server.shapes import Accepted, Count, Decision, NewResult, Offset, Whose
from plainloop.stores import kept_decisions
from plainloop.typed.content import jsonable

router = api("Decisions")


@router.get("/pending")
async def list_pending(request: Admitted, user: Whose = None, session: str | None = None) -> Json:
    """Everything that waits, oldest first, each with its `run` and whether you `may_decide`."""
    caller, decisions = request.caller, request.service.runs.decisions
    found = []
    for pending, job in await decisions.pending(whose(caller, user), session):
        may_decide = decisions.may_decide(caller, pending)
        found.append({**jsonable(pending), "run": job.id, "may_decide": may_decide})
    return {"data": found}


@router.get("/approvals")
async def list_approvals(request: Admitted, user: Whose = None) -> Json:
    """The calls that wait for a person to approve them, oldest first, each with its `run`."""
    listed = await list_pending(request, user)
    return {"data": [item for item in listed["data"] if item["kind"] == "approval"]}


@router.post("/approvals/{id}", response_model=Accepted)
async def decide(request: Admitted, id: str, body: Decision) -> Response:
    """Approve, edit or deny a call, and queue its run. Whoever comes second gets 409."""
    choice: Json = {"approve": [id], "reason": body.reason}
    if body.decision == "deny":
        if body.arguments is not None:
            raise UsageError("arguments go with approve, not with deny.")
        choice = {"deny": {id: body.reason or ""}}
    elif body.arguments is not None:
        choice["edit"] = {id: body.arguments}
    return accepted(await request.service.runs.decisions.decide(request.caller, id, choice), 200)


@router.post("/results", response_model=Accepted)
async def give_result(request: Admitted, body: NewResult, user: Whose = None) -> Response:
    """Answer a question or a wait, and queue its run. Whoever comes second gets 409."""
    caller, decisions = request.caller, request.service.runs.decisions
    job = await decisions.give(caller, body.session, body.id, body.value, whose(caller, user))
    return accepted(job, 200)


@router.get("/decisions")
async def list_kept_decisions(
    request: Admitted, user: Whose = None, limit: Count = 100, offset: Offset = 0
) -> Json:
    """What operators decided in sessions that their users have deleted, the latest first."""
    select, owner = request.service.store.db.select, whose(request.caller, user)
    return {"data": await kept_decisions.latest(select, owner, limit, offset)}
