"""What a server returned, as a model is shown it. Nothing is dropped without a word."""

import base64
import json
from contextlib import suppress
from typing import Any

from mcp.types import CallToolResult

from plainloop.core.conversation import Content
from plainloop.errors import UsageError
from plainloop.file import File
from plainloop.reading.attachments import is_pdf
from plainloop.typed.content import is_image, to_content


def shown(result: CallToolResult) -> Content:
    parts = [part for block in result.content for part in _parts(block)]
    if (data := result.structured_content) is not None:
        if parts in ([], [_as_text(data)]) or _as_json(parts) == data:
            # Servers repeat it as text. A lone string in an object is only their wrapping.
            return to_content(*(parts if parts == [_as_text(data)] else [data]))
        parts.append(data)
    return to_content(*parts)


def _as_text(data: Any) -> str | None:
    values = list(data.values()) if isinstance(data, dict) else []
    return values[0] if len(values) == 1 and isinstance(values[0], str) else None


def _as_json(parts: list[Any]) -> Any:
    with suppress(ValueError, TypeError, RecursionError):
        (text,) = parts
        return json.loads(text)


def _parts(block: Any) -> list[Any]:
    match block.type:
        case "text":
            return [block.text]
        case "image" | "audio":
            return [_binary(block.data, block.mime_type)]
        case "resource":
            inner = block.resource
            if hasattr(inner, "text"):
                body = inner.text
            else:
                body = _binary(inner.blob, inner.mime_type, str(inner.uri).rpartition("/")[2])
            return [f"[Resource {inner.uri}]", body]
    return [block.model_dump(mode="json", by_alias=True, exclude_none=True)]


def _binary(encoded: str, kind: str | None, name: str = "") -> bytes | str | File:
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        return f"[Damaged data of type {kind}, which cannot be shown]"
    if is_image(data):
        return data
    if is_pdf(data):
        try:
            return File(data, name)
        except UsageError as error:
            return f"[{error}]"
    if kind and kind.startswith("text/"):
        return data.decode(errors="replace")
    return f"[{len(data):,} bytes of {kind or 'binary data'}, which cannot be shown]"
