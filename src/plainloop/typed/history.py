"""A user's messages as the turns that a `start` record keeps: repaired, or refused by position.

The turns are plain JSON, so they can wait in a queue.
"""

import base64
import re
from collections.abc import Callable, Mapping
from typing import Any, cast

from plainloop.core.arguments import parse_arguments
from plainloop.core.records import PastCall, Said, Turn
from plainloop.core.replies import our_call_id
from plainloop.core.text import Json, clean_text, dumps, shorten
from plainloop.errors import UsageError
from plainloop.typed.content import is_image, to_content

MAX_MESSAGES = 50_000
MAX_SIZE = 50_000_000  # characters, with images and PDFs in base64

OPENING = "(The conversation begins.)"
NO_RESULT = "No result was recorded for this call. It may or may not have taken effect."

_ROLES = "system", "developer", "user", "assistant", "tool"
# Any other id is refused by some provider, or could be taken for one of ours.
_USABLE_ID = re.compile(r"(?!call\d{5,}$)[a-zA-Z0-9_-]{1,40}")
_LAST_TIME = 10**11  # a larger number is in milliseconds

ReadFile = Callable[[Json], bytes | Json]  # gives an image, or an entry of `files`


def turns_of(messages: object, read_file: ReadFile) -> list[Turn]:
    if not isinstance(messages, list | tuple):
        raise UsageError('history is a list, as in [{"role": "user", "content": "Hello"}].')
    if len(messages) > MAX_MESSAGES:
        raise UsageError(f"history is over the limit of {MAX_MESSAGES:,} messages.")
    reader = _Reader(read_file)
    for position, message in enumerate(messages):
        try:
            reader.add(position, message)
        except ValueError as error:
            raise UsageError(f"history[{position}] {error}.") from None
    if reader.early:
        position, _ = next(iter(reader.early.values()))
        raise UsageError(f"history[{position}] is a result, but no call has its tool_call_id.")
    return _with_opening(reader.turns)


def _with_opening(turns: list[Turn]) -> list[Turn]:
    """Some providers refuse a conversation that the assistant begins."""
    for position, turn in enumerate(turns):
        if turn["role"] == "user":
            break
        if turn["role"] == "assistant":
            return [*turns[:position], Turn(role="user", text=OPENING), *turns[position:]]
    return turns


class _Reader:
    """Puts each result with its call. The ids that it goes by are the user's, which may repeat."""

    def __init__(self, read_file: ReadFile) -> None:
        self._read_file = read_file
        self.turns: list[Turn] = []
        self.early: dict[str, tuple[int, Said]] = {}  # results whose calls are yet to come
        self._unanswered: dict[str, list[PastCall]] = {}  # the last of a list is answered first
        self._call_count = 0
        self._size = 0

    def add(self, position: int, message: Any) -> None:
        if not isinstance(message, Mapping) or message.get("role") not in _ROLES:
            raise ValueError(f"must be a dict whose role is one of: {', '.join(_ROLES)}")
        role = message["role"]
        if message.get("function_call"):
            raise ValueError("has a function_call. Give it as one of tool_calls")
        if message.get("tool_calls") and role != "assistant":
            raise ValueError("has tool_calls, which only the assistant can make")
        said = _said(message, self._read_file)
        self._count(said["text"], said.get("name", ""))
        self._count(*(image["data"] for image in said.get("images", ())))
        self._count(*(file.get("data") or file["text"] for file in said.get("files", ())))
        if role == "tool":
            self._add_result(position, _id(message.get("tool_call_id")), said)
            return
        has_media = "images" in said or "files" in said
        if has_media and role != "user":
            raise ValueError("has an image or a file, which only a user or a tool can give")

        turn = cast(Turn, {"role": role, **said})
        if entries := message.get("tool_calls"):
            turn["calls"] = self._calls(entries)
        if turn["text"].strip() or has_media or "calls" in turn:
            self.turns.append(turn)

    def _calls(self, entries: Any) -> list[PastCall]:
        if not isinstance(entries, list | tuple):
            raise ValueError("must have a list as its tool_calls")
        calls = []
        by_id: dict[str, list[PastCall]] = {}
        for entry in entries:
            self._call_count += 1
            call = _call(entry, our_call_id(self._call_count))
            self._count(call["name"], call["arguments"])
            id = _id(entry.get("id"))
            is_repeat = id in self._unanswered or id in by_id
            if _USABLE_ID.fullmatch(id) and not is_repeat:
                call["given_id"] = id
            by_id.setdefault(id, []).append(call)
            calls.append(call)
        for id, same in by_id.items():
            self._unanswered.setdefault(id, []).extend(reversed(same))
            if id in self.early:
                self._answer(id, self.early.pop(id)[1])
        return calls

    def _add_result(self, position: int, id: str, result: Said) -> None:
        if self._unanswered.get(id):
            self._answer(id, result)
        elif id in self._unanswered or id in self.early:
            raise ValueError(f"is a second result for the call {shorten(id, 40)!r}")
        else:
            self.early[id] = position, result

    def _answer(self, id: str, result: Said) -> None:
        call = self._unanswered[id].pop()
        call["status"] = "ok"
        call["result"] = result

    def _count(self, *texts: str) -> None:
        self._size += sum(map(len, texts))
        if self._size > MAX_SIZE:
            raise ValueError(f"takes the history over the limit of {MAX_SIZE:,} characters")


def _id(given: object) -> str:
    return "" if given is None else str(given)


def _call(entry: Any, id: str) -> PastCall:
    function = entry.get("function") if isinstance(entry, Mapping) else None
    if not (isinstance(function, Mapping) and isinstance(function.get("name"), str)):
        raise ValueError("needs a function with a name in each of tool_calls")
    return PastCall(
        id=id,
        name=clean_text(function["name"]),
        arguments=_arguments(function.get("arguments")),
        status="unknown",
        result=Said(text=NO_RESULT),
    )


def _arguments(given: Any) -> str:
    try:
        written = given if isinstance(given, str) else dumps(given)
    except (TypeError, ValueError, RecursionError):
        raise ValueError("has a call whose arguments are not JSON values") from None
    try:
        arguments = parse_arguments(written)
    except ValueError:  # a model wrote them badly, and the loop sends its own back like this too
        return "{}"
    is_plain_object = written.lstrip().startswith("{") and clean_text(written) == written
    return written if is_plain_object else dumps(arguments)


def _said(message: Mapping[str, Any], read_file: ReadFile) -> Said:
    content = message.get("content")
    said = _content(message.get("refusal") if content is None else content, read_file)
    if (name := message.get("name")) is not None:
        if not isinstance(name, str):
            raise ValueError("must have text as its name")
        said["name"] = clean_text(name)
    if (time := message.get("time")) is not None:
        is_number = isinstance(time, int | float) and not isinstance(time, bool)
        if not (is_number and 0 <= time < _LAST_TIME):
            raise ValueError("must have Unix seconds as its time")
        said["time"] = time
    return said


def _content(given: Any, read_file: ReadFile) -> Said:
    if isinstance(given, str | None):
        return Said(text=clean_text(given or ""))
    if not isinstance(given, list | tuple):
        raise ValueError("must have as its content text, or a list of parts")
    texts = []
    images = []
    files = []
    for part in given:
        match part:
            case {"type": "text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
                texts.append(text)
            case {"type": "image_url", "image_url": {"url": str(url)} | str(url)}:
                images.append(_image(url))
            case {"type": "file", "file": file}:
                found = _file(file, read_file)
                if isinstance(found, bytes):
                    images += to_content(found).images
                else:
                    files.append(found)
            case _:
                raise ValueError("has a part that is not text, an image_url or a file")
    said = Said(text=clean_text("\n".join(texts)))
    if images:
        said["images"] = images
    if files:
        said["files"] = files
    return said


def _file(given: Any, read_file: ReadFile) -> bytes | Json:
    if not (isinstance(given, Mapping) and isinstance(given.get("file_data"), str)):
        raise ValueError("must give its file as file_data, in base64")
    try:
        return read_file(dict(given))
    except UsageError as error:
        raise ValueError(f"has a bad file. {str(error).removesuffix('.')}") from None


def _image(url: str) -> Json:
    """Its type is taken from its bytes, since providers refuse one that is labelled wrongly."""
    label, _, encoded = url.partition(";base64,")
    if not (label.startswith("data:") and encoded):
        raise ValueError("must give its image as a data: URL in base64")
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        raise ValueError("has an image that is not valid base64") from None
    if not is_image(data):
        raise ValueError("has an image that is not PNG, JPEG, GIF or WebP")
    try:
        return to_content(data).images[0]
    except ValueError as error:
        raise ValueError(f"is too large: {error}") from None
