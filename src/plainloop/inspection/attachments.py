"""The images and files in a record, numbered from 0 so that each can be asked for."""

from plainloop.core.text import Json

SHOWN = 4000  # characters of a result. A longer one is also a file.


def attachments(data: Json) -> list[Json]:
    """Each has `media_type`, and either `data` in base64 or `text`."""
    found = [*data.get("images", ()), *data.get("files", ())]
    if "status" in data and len(data.get("text", "")) > SHOWN:
        found.append({"name": "result.txt", "media_type": "text/plain", "text": data["text"]})
    return found


def listed(seq: int, data: Json) -> list[Json]:
    """Without their content."""
    return [
        {"record": seq, "number": number, "name": one.get("name"), "media_type": one["media_type"]}
        for number, one in enumerate(attachments(data))
    ]
