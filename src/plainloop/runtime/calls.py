"""Running the calls of one reply, in order, or one step of a flow."""

import asyncio
import logging
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from plainloop.core import prompts
from plainloop.core.calls import abandoned, refused_before, result_record
from plainloop.core.events import CallState, CallStatus, Content
from plainloop.core.stored import preview
from plainloop.core.text import Json, shorten
from plainloop.runtime import tracing
from plainloop.runtime.cancelling import raise_if_cancelled
from plainloop.runtime.checks import Valid, log, needs_approval, validate
from plainloop.runtime.children import Delegate
from plainloop.runtime.inner import Inner
from plainloop.runtime.invoke import Failure, Unshowable, Unwind, describe, invoke
from plainloop.runtime.journal import Journal, new_id
from plainloop.runtime.scope import Scope, current
from plainloop.runtime.toolbox import Toolbox
from plainloop.tool import Tool
from plainloop.typed.content import MAX_TEXT
from plainloop.typed.context import Context


@dataclass
class Calls:
    journal: Journal
    toolbox: Toolbox
    deps: Any
    room: Callable[[], int]  # for one result, in tokens
    skip_after_error: bool = False

    def __post_init__(self) -> None:
        self.redact, self.result_limit = self.journal.redact, self.room()

    @property
    def tools(self) -> dict[str, Tool]:
        return self.toolbox.callable(self.journal.state)  # an earlier call may have added one

    async def run(self, calls: list[CallState]) -> None:
        """Afterwards each call has a result, unless some wait for a person.

        A call is judged when its turn comes, because those before it can change the verdict.
        """
        reads, run = list[Valid](), self.journal.state.run
        for call in calls:
            if run.waits_in(call) if call.step else run.undecided:
                # Nothing passes a gate, but the questions behind it are asked at the same time.
                ahead = validate(self.tools, call)
                if isinstance(ahead, Valid) and await self._must_ask(ahead):
                    await self._ask(ahead)
                continue
            if not ((tool := self.tools.get(call.name)) and tool.read_only):
                await self._overlap(reads)
            if not (valid := await self._check(call)):
                continue
            if await self._must_ask(valid):
                await self._overlap(reads)
                await self._ask(valid)
            elif valid.tool.read_only:
                reads.append(valid)
            else:
                await self._run(valid)
        await self._overlap(reads)

    async def _check(self, call: CallState) -> Valid | None:
        """Close a call that must not run, with the reason as its result."""
        valid = validate(self.tools, call)
        lost = call.started and (
            isinstance(valid, str) or not (call.gated or call.step or may_repeat(call, valid.tool))
        )
        if call.denial or lost:
            await self.journal.append("result", abandoned(call))
        elif isinstance(valid, str):
            await self._close(call, "error", Content(valid))
        else:
            return valid
        return None

    async def _must_ask(self, valid: Valid) -> bool:
        call = valid.call
        if asked := call.approval:  # consent to one change is not consent to another
            as_shown = asked.decision and not call.denial and not call.edit
            return bool(as_shown) and await self._preview(valid) != asked.preview
        if call.started:  # its approval is spent, and a step has no model to tell of the doubt
            return bool(call.gated or call.step) and not may_repeat(call, valid.tool)
        if call.gated or not valid.tool.approval:
            return call.gated
        return await needs_approval(valid, self._context(call))

    async def _ask(self, valid: Valid) -> None:
        call, state = valid.call, self.journal.state
        if await self._skip(call):
            return
        if not call.started and refused_before(state.run, replace(call, arguments=valid.arguments)):
            return await self._close(call, "denied", Content(prompts.REFUSED_BEFORE))
        if isinstance(shown := await self._preview(valid), BaseException):
            # Nobody is asked about a call that cannot work, but those before it may change that.
            if call.step or not state.run.undecided:
                failed = result_record(call, *self._outcome(valid.tool, shown, None))
                await self.journal.append("result", abandoned(call) if call.started else failed)
            return
        question = {
            "id": new_id(),
            **_naming(call, "call"),
            "arguments": valid.arguments,
            "in_doubt": call.started or call.key in state.doubts,
        }
        await self.journal.append("approval", question | ({"preview": shown} if shown else {}))

    async def _preview(self, valid: Valid) -> str | BaseException | None:
        if not valid.tool._preview:
            return None
        with self._scope(valid.call):
            shown = await invoke(valid.tool._preview, valid.keywords, valid.tool.timeout)
        return self.redact(shown.text) if isinstance(shown, Content) else shown or TimeoutError()

    async def _overlap(self, reads: list[Valid]) -> None:
        """Run these side by side, and empty the list."""
        if len(reads) == 1:
            await self._run(reads.pop())
        if not reads:
            return
        tasks = [asyncio.create_task(self._run(valid)) for valid in reads]
        reads.clear()
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    async def _run(self, valid: Valid) -> None:
        call = valid.call
        with tracing.span("execute_tool", call.name) as span:
            if span:
                tracing.note(span, {"tool.name": call.name, "tool.call.id": call.id})
            await self._execute(valid)
            if span and call.status in ("error", "unknown"):
                tracing.fail(span, call.status)

    async def _execute(self, valid: Valid) -> None:
        call, tool, left = valid.call, valid.tool, self.journal.seconds_left()
        if await self._skip(call):
            return
        if not tool.read_only:
            await raise_if_cancelled(self.journal)
        repeatable = tool.read_only or tool.idempotent
        start = {**_naming(call, "id"), "arguments": valid.arguments}
        self.journal.add("call", {**start, "repeatable": repeatable})
        if not isinstance(tool, Delegate):  # whose own records come before anything that it does
            await self.journal.writer.commit(sync=not repeatable)

        keywords = valid.keywords | {name: self._context(call) for name in tool._parameters.context}
        left = None if call.step and isinstance(tool, Delegate) else left  # it stops by itself
        seconds = min((limit for limit in (tool.timeout, left) if limit is not None), default=None)
        try:
            with self._scope(call):
                outcome = await invoke(tool.function, keywords, seconds, tool._encode)
        except Unwind as unwind:
            if unwind.args:
                raise unwind.args[0] from None
            return
        if call.step and outcome is None and seconds == left:
            return  # the flow is out of time, and the step stays open for its resumption
        if call.child:  # which has spent from the same budget
            self.result_limit = self.room()
        await self._close(call, *self._outcome(tool, outcome, seconds))
        for toolkit in self.toolbox.toolkits if call.status == "ok" else ():
            await toolkit._observe(self.journal, call)

    @contextmanager
    def _scope(self, call: CallState) -> Iterator[None]:
        room = self.result_limit if call.by_model else MAX_TEXT  # code can take more than a model
        inner = Inner(self.journal, call, self.run)
        outer = current.set(Scope(self.journal, room, self.tools, inner, self.deps))
        try:
            yield
        finally:
            current.reset(outer)

    def _outcome(
        self, tool: Tool, outcome: Content | BaseException | None, seconds: float | None
    ) -> tuple[CallStatus, Content]:
        status: CallStatus
        match outcome:
            case Content() as content:
                status = "ok"
            case Failure(status=status, content=content):
                pass
            case None:
                status = "error" if tool.read_only else "unknown"
                content = Content(prompts.TIMED_OUT.format(seconds=round(seconds or 0, 2)))
            case Unshowable() as error:
                status, content = "error", Content(prompts.UNSHOWABLE.format(detail=error))
            case error:
                if log.isEnabledFor(logging.DEBUG):
                    log.debug("%s", self.redact("".join(traceback.format_exception(error))))
                status, content = "error", Content(shorten(self.redact(describe(error)), 1000))
        return status, Content(
            self.redact(content.text), content.images, "note", content.structured
        )

    async def _skip(self, call: CallState) -> bool:
        """Close the call if the run is out of time, or is not to go on after a failure."""
        if call.step:
            return self.journal.seconds_left() == 0
        reply = self.journal.state.run.reply
        earlier = takewhile(
            lambda other: other is not call, reply.calls if reply and not call.parent else []
        )
        failed = self.skip_after_error and any(c.status not in ("ok", None) for c in earlier)
        if failed and not call.started:
            await self._close(call, "skipped", Content(prompts.SKIPPED))
        elif failed or self.journal.seconds_left() == 0:
            await self.journal.append("result", abandoned(call))
        return call.status is not None

    async def _close(self, call: CallState, status: CallStatus, content: Content) -> None:
        record = result_record(call, status, content)
        if cut := call.by_model and preview(call, record["text"], self.result_limit):
            record["preview"] = cut
        self.journal.add("result", record)
        if not (call.repeatable and call.by_model):  # else its loss would cost only time
            await self.journal.writer.commit()

    def _context(self, call: CallState) -> Context:
        key = f"{self.journal.state.run.key_prefix}-{call.id}"
        return Context(self.journal.session, self.journal.user, self.deps, key)


def _naming(call: CallState, key: str) -> Json:
    return {key: call.id, "name": call.name} | ({"parent": call.parent} if call.parent else {})


def may_repeat(call: CallState, tool: Tool) -> bool:
    """Only if the tool was safe to repeat when the call started, and still is."""
    return call.repeatable and (tool.read_only or tool.idempotent)
