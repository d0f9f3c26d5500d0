"""The `file` parts of messages in OpenAI's shape, made ready for one model.

Each becomes `{"type": "file", "read": ENTRY}`, where the entry is as in a record's `files`.
"""

import asyncio
import base64

from plainloop.core.settings import Settings
from plainloop.core.text import Json
from plainloop.reading.attachments import attachment, examined, refusal, tidy_name
from plainloop.typed.content import to_content


def has_files(message: Json) -> bool:
    content = message.get("content")
    return isinstance(content, list) and any(part["type"] == "file" for part in content)


async def with_files_read(message: Json, model: Json) -> Json:
    """`model` is its settings, as they are journalled. Raises UsageError."""
    if not has_files(message):
        return message
    parts = []
    for part in message["content"]:
        if part["type"] == "file":
            part = await _read(part["file"], Settings(**model))
        parts.append(part)
    return {**message, "content": parts}


async def _read(given: Json, model: Settings) -> Json:
    found = await asyncio.to_thread(decoded, given)
    if isinstance(found, dict):
        return {"type": "file", "read": await examined(found, model)}
    (image,) = to_content(found).images
    url = f"data:{image['media_type']};base64,{image['data']}"
    return {"type": "image_url", "image_url": {"url": url}}


def decoded(given: Json) -> bytes | Json:
    """An image, or an entry of `files`. Raises UsageError."""
    name = tidy_name(str(given.get("filename") or ""))
    encoded = "".join(given["file_data"].rpartition(";base64,")[2].split())
    try:
        data = base64.b64decode(encoded, validate=True)
    except ValueError:
        raise refusal(name, "Its file_data is not base64.") from None
    return attachment(data, name)
