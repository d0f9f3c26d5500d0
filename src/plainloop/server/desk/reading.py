"""Routes for reading a conversation as turns."""

import asyncio
from typing import Annotated

from fastapi import Query, Response
from pydantic_core import to_json

from plainloop.core.text import Json
from plainloop.core.values import Pending
from plainloop.inspection.turns import everything_in
from plainloop.server.desk.markdown import rendered
from plainloop.server.desk.owners import owner
from plainloop.server.gate import Admitted, api
from plainloop.server.shapes import Whose
from plainloop.service.conversations import END, Conversation

TURNS = 20  # in a page

router = api("Conversations")


def conversation_of(request: Admitted, session: str, user: str | None) -> Conversation:
    return Conversation(request.service.runs, owner(request, user), session)


async def dressed(request: Admitted, page: Json) -> Json:
    """With its answers rendered, and with what this caller may decide."""
    for turn in page["turns"]:
        for item in everything_in(turn["items"]):
            for ask in item.get("asks", ()):
                ask["may_decide"] = bool(turn["run"]) and _may_decide(request, ask)
    await asyncio.to_thread(_render, page["turns"])  # a long answer would hold up the runs
    return page


def _may_decide(request: Admitted, ask: Json) -> bool:
    pending = Pending(
        ask["id"], ask["name"], {}, None, False, "", None, kind=ask["kind"], decider=ask["decider"]
    )
    return request.service.runs.decisions.may_decide(request.caller, pending)


def _render(turns: list[Json]) -> None:
    for turn in turns:
        for item in everything_in(turn["items"]):
            if item["kind"] == "request" and item.get("text"):
                item["prose"] = rendered(item["text"])
        said = [item.get("text") or "" for item in turn["items"] if item["kind"] == "request"]
        output = turn["output"]
        is_said = not output or (said and said[-1].strip() == output.strip())
        turn["prose"] = None if is_said else rendered(output)


@router.get("/turns")
async def list_turns(
    request: Admitted,
    session: str,
    user: Whose = None,
    before: Annotated[int | None, Query(ge=1, le=10**15, description="A turn's `seq`")] = None,
    limit: Annotated[int, Query(ge=1, le=100)] = TURNS,
) -> Response:
    """A session's last turns, each with its messages, requests and calls."""
    page = await conversation_of(request, session, user).page(limit, before=before or END)
    return Response(to_json(await dressed(request, page)), media_type="application/json")


@router.get("/outcomes/{id}")
async def get_outcome(request: Admitted, id: str, session: str, user: Whose = None) -> Response:
    """What has become of an approval or a wait."""
    ask = await conversation_of(request, session, user).ask(id)
    return Response(to_json(ask), media_type="application/json")
