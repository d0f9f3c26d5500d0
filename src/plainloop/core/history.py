"""The part of `apply` that follows a history which a session was begun with.

typed/history.py makes the turns from a user's messages. Frozen: requests are rebuilt through it.
"""

from typing import TYPE_CHECKING

from plainloop.core.arguments import parse_arguments
from plainloop.core.conversation import CallState, Item, Reply, content_of
from plainloop.core.files import stored_id
from plainloop.core.records import ExcerptsData, PastCall, Turn
from plainloop.core.text import estimate_tokens

if TYPE_CHECKING:
    from plainloop.core.state import State


def items(state: "State", turns: list[Turn]) -> list[Item]:
    """Their calls have results already, and belong to no run, so nothing can start them."""
    found: list[Item] = []
    request = ""
    for turn in _joined(turns):
        if turn["role"] != "assistant":
            # A system message too, so that compaction keeps it as it does the user's words.
            found.append(content_of(turn, "user"))
            request = turn["text"]
            state.has_images |= "images" in turn
            state.has_files |= "files" in turn
            continue
        past = turn.get("calls", [])
        calls = [_call(call) for call in past]
        written = turn["text"] + "".join(call["name"] + call["arguments"] for call in past)
        found.append(Reply(turn["text"], calls, request=request, tokens=estimate_tokens(written)))
        if calls:
            found.append(calls)
        state.call_count += len(calls)
        state.has_images |= any(call.result.images for call in calls)
        state.has_files |= any(call.result.files for call in calls)
    return found


def _joined(turns: list[Turn]) -> list[Turn]:
    """Replies in a row become one, since some providers refuse the second."""
    joined = []
    texts = []
    for turn, following in zip(turns, [*turns[1:], None], strict=False):
        texts.append(turn["text"])
        is_only_words = turn["role"] == "assistant" and "calls" not in turn
        if is_only_words and following and following["role"] == "assistant":
            continue
        whole = turn.copy()
        whole["text"] = "\n\n".join(text for text in texts if text)
        joined.append(whole)
        texts = []
    return joined


def _call(past: PastCall) -> CallState:
    arguments = parse_arguments(past["arguments"])
    call = CallState(past["id"], past["name"], arguments, arguments)
    call.status = past["status"]
    call.result = content_of(past["result"], "note")
    return call


def calls_in(state: "State") -> list[CallState]:
    """Those that come before the run's own message."""
    before = state.history[: state.run.message_at]
    return [call for item in before if isinstance(item, list) for call in item]


def cut(state: "State", data: ExcerptsData) -> None:
    for call in calls_in(state):
        call.excerpt = data["previews"].get(call.id, call.excerpt)
        for number, file in enumerate(call.result.files, 1):
            if preview := data["previews"].get(stored_id(call, number)):
                file["preview"] = preview
    state.has_hidden_text = True
    state.size = state.size.under(state.visible, state.history)
