"""The route for the images and files in a conversation."""

import base64
from typing import Annotated, Any

from fastapi import Path, Response

from plainloop.inspection.attachments import attachments
from plainloop.server.desk.owners import Position, owner
from plainloop.server.gate import Admitted, api
from plainloop.server.shapes import Whose
from plainloop.service.errors import NotFound

_BYTES = "application/octet-stream"
_HARMLESS = "image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf", "text/plain"
# Anyone can have written a file, so a browser must never take one for a page of this site.
_HEADERS = {
    "Content-Disposition": "attachment",
    "Content-Security-Policy": "default-src 'none'; sandbox",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_ANY_FILE: dict[Any, Any] = {200: {"content": {kind: {} for kind in (*_HARMLESS, _BYTES)}}}

router = api("Conversations")


@router.get("/files/{record}/{number}", response_class=Response, responses=_ANY_FILE)
async def get_file(
    request: Admitted,
    record: Position,
    number: Annotated[int, Path(ge=0)],
    session: str,
    user: Whose = None,
) -> Response:
    """One of the `files` that a turn lists."""
    found = await request.service.store.read_one(owner(request, user), session, record)
    files = attachments(found.data) if found else []
    if number >= len(files):
        raise NotFound("file")
    file = files[number]
    content = base64.b64decode(file["data"]) if "data" in file else file["text"].encode()
    media_type = file["media_type"] if file["media_type"] in _HARMLESS else _BYTES
    return Response(content, media_type=media_type, headers=_HEADERS)
