"""The history that comes with a session's first message: who may give one, and its hooks."""

import copy

from plainloop.core.arguments import parse_arguments
from plainloop.core.records import Said, Turn
from plainloop.core.text import Json
from plainloop.core.values import Call
from plainloop.errors import UsageError
from plainloop.reading.file_parts import decoded
from plainloop.runtime import hooks
from plainloop.runtime.active import ActiveRun
from plainloop.runtime.runner import Runner
from plainloop.stores.store import Store
from plainloop.typed.history import turns_of


def with_history(runner: Runner, message: Json, history: object) -> Json:
    if history is None:
        return message
    if runner.is_flow:
        raise UsageError("history is for agents. A flow has steps, and no conversation.")
    turns = turns_of(history, decoded)
    return {**message, "history": turns} if history else message


def too_late(session: str) -> UsageError:
    return UsageError(
        f"history can only begin a session, and {session!r} exists. "
        "Leave it out, since the session has its own, or name a new session."
    )


async def refuse_early(store: Store, user: str, session: str, key: str) -> None:
    """Before a new key is taken, which would tie it for good to the session that refuses it."""
    # In this order, because a run takes its key before it stores a record.
    if await store.read_run(user, session) and not await store.knows_key(user, key):
        raise too_late(session)


async def screened_turns(active: ActiveRun, turns: list[Turn]) -> list[Turn]:
    """Each text passes `on_message`, and then the hook that it would have passed in a run.

    So a history gets round no guard, whichever hook that uses. Raises Refused.
    """

    async def screen(said: Said, hook: str, *about: Call) -> None:
        if said["text"]:
            said["text"] = await hooks.on_given(active, hook, said["text"], "history", *about)

    async def screen_files(said: Said, hook: str, *about: Call) -> None:
        for file in said.get("files", ()):
            for field in ("name", "text"):
                if field in file:
                    file[field] = await hooks.on_given(active, hook, file[field], "file", *about)

    turns = copy.deepcopy(turns)
    for turn in turns:
        await screen(turn, "on_message")
        await screen_files(turn, "on_message")
        if turn["role"] == "assistant":
            await screen(turn, "on_reply")
        for call in turn.get("calls", ()):
            arguments = parse_arguments(call["arguments"])
            shown = Call(call["id"], call["name"], arguments, call["status"], None)
            await screen(call["result"], "on_message")
            await screen(call["result"], "on_result", shown)
            await screen_files(call["result"], "on_result", shown)
    return turns
