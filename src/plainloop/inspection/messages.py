"""A session's conversation as messages in the shape of OpenAI's Chat API.

They are always fit to be sent: each call has a result, even one that is still open.
"""

import base64
from collections.abc import Iterator

from plainloop.core.apply import apply
from plainloop.core.conversation import CallState, Content, Item, Reply
from plainloop.core.records import PastCall, Record, Said, Turn
from plainloop.core.state import State
from plainloop.core.text import Json, dumps, unquoted, words_of
from plainloop.providers.wire import data_url

_AWAITED = "It is still waiting for its result."
_WAITS = "Not run yet: it waits for a person's approval."
_BEGUN = "This call began, and has no result yet. It may have taken effect."
_NOT_BEGUN = "Not run: this call has not begun."


def messages_of(records: list[Record]) -> list[Json]:
    return [message for turn in _turns(records) for message in _messages(turn)]


def _turns(records: list[Record]) -> Iterator[Turn]:
    """Whatever a record adds to the history has that record's time."""
    state = State()
    timed: list[tuple[Item | Turn, float]] = []
    ended: dict[str, float] = {}  # by call id
    for record in records:
        known = len(state.history)
        apply(state, record)
        if record.type == "start" and record.data.get("history"):
            # The record has more than the state does, such as names.
            timed += [(turn, record.time) for turn in record.data["history"]]
            known = state.run.message_at
        elif record.type == "result" and "in" not in record.data:
            ended[record.data["id"]] = record.time
        timed += [(item, record.time) for item in state.history[known:]]
        if state.run.flow:
            timed += [(item, record.time) for item in _of_flow(record)]

    for item, time in timed:
        if isinstance(item, dict):
            yield {"time": time, **item}
        elif isinstance(item, Reply):
            calls = [_call(call, ended.get(call.id, time)) for call in item.calls]
            if calls or item.text.strip():
                yield Turn(role="assistant", text=item.text, time=time, calls=calls)
        elif isinstance(item, Content) and item.role == "user":
            yield Turn(role="user", text=item.text, images=item.images, files=item.files, time=time)


def _of_flow(record: Record) -> Iterator[Item]:
    """A flow has no history, so its input and its output stand for one."""
    if record.type == "start" and not record.data.get("refused"):
        yield Content(words_of(record.data), role="user")
    elif record.type == "end" and "output" in record.data:
        yield Reply(unquoted(record.data["output"]))


def _call(call: CallState, time: float) -> PastCall:
    """As the model wrote it. Its result says so if a person changed it."""
    result = call.result if call.status else Content(_so_far(call))
    return PastCall(
        id=call.id,
        name=call.through or call.name,
        arguments=dumps(call.proposed),
        status=call.status or "pending",
        result=Said(text=result.text, images=result.images, files=result.files, time=time),
    )


def _so_far(call: CallState) -> str:
    if call.wait and call.waits:
        return _AWAITED
    if call.started:
        return _BEGUN
    return _WAITS if call.waits else _NOT_BEGUN


def _messages(turn: Turn) -> Iterator[Json]:
    message = {"role": turn["role"], **_fields(turn)}
    results = []
    for call in turn.get("calls", ()):
        id = call.get("given_id", call["id"])
        function = {"name": call["name"], "arguments": call["arguments"]}
        entry = {"id": id, "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(entry)
        result = {"role": "tool", "tool_call_id": id, **_fields(call["result"])}
        result.setdefault("time", turn["time"])
        results.append(result)
    yield message
    yield from results


def _fields(said: Said) -> Json:
    fields: Json = {"content": said["text"]}
    media = [*map(_image_part, said.get("images", ())), *map(_file_part, said.get("files", ()))]
    if media:
        words = [{"type": "text", "text": said["text"]}] if said["text"] else []
        fields["content"] = [*words, *media]
    if "name" in said:
        fields["name"] = said["name"]
    if "time" in said:
        fields["time"] = said["time"]
    return fields


def _image_part(image: Json) -> Json:
    return {"type": "image_url", "image_url": {"url": data_url(image)}}


def _file_part(file: Json) -> Json:
    if "data" not in file:  # a text file, of which only the text is kept
        file = {**file, "data": base64.b64encode(file["text"].encode()).decode()}
    return {"type": "file", "file": {"filename": file["name"], "file_data": data_url(file)}}
