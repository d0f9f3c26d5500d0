"""`steps.ask`: one request that a flow's code has put together.

It runs as a child of the flow, so it shares the budget, the hooks and the journal as an agent's
step does. core/given.py says how its messages are stored.
"""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

from plainloop.core import given, messages
from plainloop.core.decide import Finish, as_record, decide, stopped_at
from plainloop.core.records import GivenData, ReplyData
from plainloop.core.state import Run, State
from plainloop.core.text import Json
from plainloop.core.values import Limits, ModelReply
from plainloop.extensions.models import Fallback, first_that_is_up
from plainloop.extensions.room import limits, shares
from plainloop.providers.failures import StaleThinking
from plainloop.providers.model import Model
from plainloop.reading.attachments import UnusableFile
from plainloop.reading.file_parts import has_files, with_files_read
from plainloop.runtime import attaching, hooks
from plainloop.runtime.active import ActiveRun, Caller
from plainloop.runtime.ask import OUT_OF_TIME, STALE_THINKING, Request, send
from plainloop.runtime.extension import Chain, Extension, Proceed
from plainloop.runtime.journal import Journal
from plainloop.tool import Tool
from plainloop.typed.context import Context
from plainloop.typed.output import Output


class _Shares(Extension):
    async def _around_request(
        self, active: ActiveRun, request: Request, proceed: Proceed
    ) -> ReplyData | None:
        return await shares.within_share(active, request, proceed)


class _GivenRequest(Request):
    def keep(self, journal: Journal, reply: ReplyData) -> None:
        """Its calls are only proposed: the flow's code runs them, or does not."""
        kept = reply.copy()
        kept["proposed"] = kept.pop("calls", [])
        kept["origin"] = list(self.state.model.origin)
        journal.add("reply", kept)


@dataclass
class AskRunner:
    model: Model
    messages: list[Json]
    definitions: list[Json]  # of the tools
    name: str | None = None
    limits: Limits = field(default_factory=lambda: Limits(steps=None))
    flags: Json = field(default_factory=dict)
    extensions: tuple[Extension, ...] = ()

    is_flow = False
    chain = Chain([Fallback(), _Shares()])
    output = Output(str)

    @property
    def tools(self) -> list[Tool]:
        return []

    async def connect(self) -> None:
        """It has no servers."""

    def check_prices(self) -> None:
        for model in self.model._with_fallbacks:
            _ = model._rates

    def message(self, input: Any, require: Iterable[str]) -> Json:
        return {"text": "", "require": []}

    async def for_run(self, state: State, context: Context, require: Iterable[str] = ()) -> Self:
        return self

    async def holding(self, state: State, context: Context) -> Self:
        return self

    at_work = holding

    async def tools_for(self, state: State, context: Context) -> dict[str, Tool]:
        return {}

    def answer(self, text: str) -> str:
        return text

    async def work(self, journal: Journal, caller: Caller) -> None:
        active = ActiveRun(journal, caller, self.chain)
        shares.keep_room_above(active)
        finish = _finish(journal.state)
        while not finish:
            finish = await self._ask(active) or _finish(journal.state)
        await journal.append("end", as_record(finish))

    async def _ask(self, active: ActiveRun) -> Finish | None:
        """Try once. A Finish says why no request can be made."""
        model = first_that_is_up(active.run, self.model)._serving(bool(self.definitions))
        try:
            made_of = await self._store_parts(active, model)
        except hooks.Refused as refused:
            return Finish("failed", "extension", refused.detail) if refused.failed else None
        except UnusableFile as error:
            return Finish("failed", "file", str(error))
        state = given.state_of(active.state.shared.given, made_of)

        budgeted = copy.copy(state)
        budgeted.run = active.run
        rates = limits.rates_of(active.run, model)
        if limit := limits.limit_reached(budgeted, rates):
            return replace(stopped_at(limit), shared=limits.is_shared(active.run, limit) or None)
        room = limits.step_room(budgeted, rates)
        try:
            await send(active, _GivenRequest(model, state, room, made_of={"given": made_of}))
        except TimeoutError:
            await active.journal.append("discarded", OUT_OF_TIME)
        except StaleThinking:
            if active.state.last_break:
                raise
            await active.journal.append("break", STALE_THINKING)
        return None

    async def _store_parts(self, active: ActiveRun, model: Model) -> Json:
        """Record what the session does not have yet, and say what the request is made of."""
        stored = active.state.shared.given
        frame = messages.frame(model._record, self.definitions)
        hooked = [owner.chain.name_of(one) for one, owner in active.watchers("on_message")]
        shaped_by = list(hooked)
        if any(map(has_files, self.messages)):  # a PDF is stored with its text, or without
            shaped_by.append(f"pdfs {model._settings.pdfs} in {model._record['window']}")
        key, parts = given.new_parts(stored, self.messages, shaped_by)
        for digest, part in parts.items():
            if "role" in part:
                read = await with_files_read(part, model._record)
                parts[digest] = await _screened(active, read) if hooked else read
        if given.digest(frame) not in stored:
            parts[given.digest(frame)] = frame
        if parts:
            active.journal.add("given", GivenData(parts=parts))
        return {
            "frame": given.digest(frame),
            "messages": key,
            "stale": bool(active.state.last_break),
        }


async def _screened(active: ActiveRun, message: Json) -> Json:
    async def screen(text: str) -> str:
        return await hooks.on_message(active, text, "history") if text else text

    async def screen_part(part: Json) -> Json:
        if part["type"] == "file":
            return {**part, "read": await attaching.screened_in_message(active, part["read"])}
        return {**part, "text": await screen(part["text"])} if "text" in part else part

    content = message.get("content")
    if isinstance(content, str):
        content = await screen(content)
    elif content:
        content = [await screen_part(part) for part in content]
    passed = {**message, "content": content}
    is_changed = content != message.get("content")
    native = message.get("native")
    if isinstance(native, dict):  # it holds the words too, and the thinking
        for text in hooks.words_in([native.get("data"), native.get("step")]):
            is_changed = is_changed or await screen(text) != text
    if is_changed:
        passed.pop("native", None)
    return passed


def _finish(state: State) -> Finish | None:
    reply = _latest_reply(state.run)
    if state.run.stopped or (reply and reply["stop"] == "withheld"):
        ending = decide(state)
        assert isinstance(ending, Finish)
        return ending
    return Finish("done", output="") if reply else None  # the code gets the reply's own record


def _latest_reply(run: Run) -> Any:
    since = [record for record in run.records if record.seq > run.afresh_seq]
    return next((record.data for record in reversed(since) if record.type == "reply"), None)


def reply_of(child: Run) -> ModelReply:
    record = _latest_reply(child)
    return messages.public_reply(record, record["proposed"], record["origin"])
