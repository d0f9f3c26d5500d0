"""The route for what a request to the model changed."""

import asyncio

from plainloop.core.records import Record
from plainloop.core.text import Json
from plainloop.inspection.requests import changes, rebuild
from plainloop.runtime.loading import check_sound
from plainloop.server.desk.owners import Position, owner
from plainloop.server.gate import Admitted, api
from plainloop.server.shapes import Whose
from plainloop.service.errors import NotFound

router = api("Conversations")


@router.get("/changes/{record}")
async def get_changes(
    request: Admitted, record: Position, session: str, user: Whose = None
) -> Json:
    """A request's `number`, and its difference from the `previous` one of the same agent."""
    records = (await request.service.store.read(owner(request, user), session))[:record]
    if len(records) < record or records[-1].type != "request":
        raise NotFound("request")
    await check_sound(records, session)
    return await asyncio.to_thread(_compared, records)


def _compared(records: list[Record]) -> Json:
    *earlier, last = (record for record in records if record.type == "request")
    alike = [number for number, one in enumerate(earlier, 1) if _thread(one) == _thread(last)]
    number = len(earlier) + 1
    previous = alike[-1] if alike else None
    before = rebuild(records, previous)[0] if previous else b"{}"
    found = changes(before, rebuild(records, number)[0])
    return {"number": number, "previous": previous, "changes": [one._asdict() for one in found]}


def _thread(request: Record) -> object:
    """A child's request extends that child's last, and a summary's extends no ordinary one."""
    return request.data.get("in"), "summary" in request.data
