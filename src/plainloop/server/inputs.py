"""A message as it comes over HTTP, with its attachments as `data:` URLs. None is ever fetched."""

import asyncio
import base64
import re
from typing import Any

from plainloop.core.text import Json
from plainloop.errors import UsageError
from plainloop.file import File
from plainloop.runtime.history import with_history
from plainloop.runtime.runner import Runner
from plainloop.teams.flow_runner import FlowRunner

_DATA_URL = re.compile(r"data:[^,]{0,200};base64,", re.IGNORECASE)


async def message_for(runner: Runner, input: Any, history: object = None) -> Json:
    """`input` is text, or a list of texts and of parts in OpenAI's shape. A flow takes any JSON."""

    def read() -> Json:
        return with_history(runner, runner.message(_decoded(runner, input), ()), history)

    is_quick = isinstance(input, str) and not _DATA_URL.match(input) and not history
    return read() if is_quick else await asyncio.to_thread(read)


def _decoded(runner: Runner, input: Any) -> Any:
    parts = input if isinstance(input, list) else [input]
    if isinstance(runner, FlowRunner) and not _is_a_message_for(runner, input):
        return input
    decoded = [_part(part) for part in parts]
    is_all_text = all(isinstance(part, str) for part in decoded)
    return "\n".join(map(str, decoded)) if is_all_text else decoded


def _is_a_message_for(flow: FlowRunner, input: Any) -> bool:
    """Any other JSON is the flow's own input, which reaches it unchanged."""
    if not (isinstance(input, list) and input):
        return False
    if flow.input.kind is str:
        return True
    kinds = [part.get("type") for part in input if isinstance(part, dict)]
    return flow.input.kind is Any and ("image_url" in kinds or "file" in kinds)


def _part(part: Any) -> str | File:
    match part:
        case str():
            return _file(part, None) if _DATA_URL.match(part) else part
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "image_url", "image_url": {"url": str(url)} | str(url)}:
            return _file(url, None)
        case {"type": "file", "file": {"file_data": str(url)} as file}:
            return _file(url, file.get("filename"))
    raise UsageError(
        "The input must be text, or a list of parts whose type is text, image_url or file."
    )


def _file(url: str, name: Any) -> File:
    if not (label := _DATA_URL.match(url)):
        raise UsageError("An attachment must be a base64 data: URL. The service fetches none.")
    try:
        data = base64.b64decode("".join(url[label.end() :].split()), validate=True)
    except ValueError:
        raise UsageError("An attachment's data: URL is not valid base64.") from None
    return File(data, name)
