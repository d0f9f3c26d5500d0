"""The images and files in a record, numbered from 0 so that each can be asked for."""

from collections.abc import Iterator

from plainloop.core.text import Json

SHOWN = 4000  # characters of a result. A longer one is also a file.


def attachments(data: Json) -> list[Json]:
    """Each has `media_type`, and either `data` in base64 or `text`. A history's come last."""
    return [one for said in (data, *history_in(data)) for one in _own(said)]


def listed(seq: int, said: Json, first: int = 0) -> list[Json]:
    """Those of one message or result, without their content."""
    return [
        {"record": seq, "number": number, "name": one.get("name"), "media_type": one["media_type"]}
        for number, one in enumerate(_own(said), first)
    ]


def history_in(data: Json) -> Iterator[Json]:
    """The messages that a session was begun with. Each call's result is one too."""
    for role, text in data.get("earlier", ()):
        yield {"role": role, "text": text}
    for turn in data.get("history", ()):
        yield turn
        for call in turn.get("calls", ()):
            yield {"role": "tool", "status": call["status"], **call["result"]}


def _own(said: Json) -> list[Json]:
    found = [*said.get("images", ()), *said.get("files", ())]
    if "status" in said and len(said.get("text", "")) > SHOWN:
        found.append({"name": "result.txt", "media_type": "text/plain", "text": said["text"]})
    return found
