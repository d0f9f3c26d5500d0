"""Running the calls of one reply: check them all, then run them in order."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby

from plainloop.core import prompts
from plainloop.core.events import CallState, CallStatus, Content
from plainloop.core.text import Json, shorten
from plainloop.runtime.invoke import invoke
from plainloop.runtime.journal import Journal
from plainloop.tool import Tool
from plainloop.typed.content import TooLarge
from plainloop.typed.context import Context
from plainloop.typed.parameters import explain
from plainloop.typed.schema import unwrap

log = logging.getLogger("plainloop.tools")


@dataclass
class _Ready:
    call: CallState
    tool: Tool
    arguments: Json
    keywords: Json


@dataclass
class Calls:
    journal: Journal
    tools: dict[str, Tool]
    context: Callable[[CallState], Context]
    redact: Callable[[str], str]
    skip_after_error: bool

    async def run(self, calls: list[CallState]) -> None:
        ready = [checked for call in calls if (checked := await self._check(call))]
        for read_only, group in groupby(ready, key=lambda item: item.tool.read_only):
            if len(items := list(group)) > 1 and read_only:
                await self._overlap(items)
            else:
                for item in items:
                    await self._run(item)

    async def _check(self, call: CallState) -> _Ready | None:
        """Close a call that must not run, with the reason as its result."""
        tool = self.tools.get(call.name)
        if call.started and not (call.repeatable and tool and (tool.read_only or tool.idempotent)):
            await close(self.journal, call, "unknown", Content(prompts.INTERRUPTED))
            return None
        if not tool:
            names = ", ".join(self.tools) or "none"
            problem = prompts.NO_SUCH_TOOL.format(name=shorten(call.name, 80), names=names)
        elif call.problem:
            problem = call.problem
        else:
            try:
                arguments = unwrap(call.arguments, tool.parameters, tool.parameters)
                return _Ready(call, tool, arguments, tool._parameters.validate(arguments))
            except Exception as error:  # the user's validators can raise anything
                names = ", ".join(tool.parameters["properties"]) or "none"
                problem = prompts.BAD_ARGUMENTS.format(
                    detail=f"{explain(error)} Parameters: {names}."
                )
        await close(self.journal, call, "error", Content(problem))
        return None

    async def _overlap(self, items: list[_Ready]) -> None:
        tasks = [asyncio.create_task(self._run(item)) for item in items]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    async def _run(self, item: _Ready) -> None:
        call, tool, left = item.call, item.tool, self.journal.seconds_left()
        if left == 0:
            return await abandon(self.journal, call)
        if self.skip_after_error and self._follows_a_failure(call):
            return await close(self.journal, call, "skipped", Content(prompts.SKIPPED))
        repeatable = tool.read_only or tool.idempotent
        start = {
            "id": call.id,
            "name": call.name,
            "arguments": item.arguments,
            "repeatable": repeatable,
        }
        await self.journal.append("call", start, sync=not repeatable)

        keywords = item.keywords | {name: self.context(call) for name in tool._parameters.context}
        seconds = min((limit for limit in (tool.timeout, left) if limit is not None), default=None)
        status: CallStatus
        match await invoke(tool.function, keywords, seconds):
            case Content() as content:
                status = "ok"
            case None:
                status = "error" if tool.read_only else "unknown"
                content = Content(prompts.TIMED_OUT.format(seconds=round(seconds or 0, 2)))
            case TooLarge() as error:
                status, content = "error", Content(prompts.TOO_LARGE.format(detail=error))
            case error:
                log.debug("%s raised", call.name, exc_info=error)
                said = f"{type(error).__name__}: {self.redact(str(error))}".removesuffix(": ")
                status, content = "error", Content(shorten(said, 1000))
        await close(self.journal, call, status, Content(self.redact(content.text), content.images))

    def _follows_a_failure(self, call: CallState) -> bool:
        reply = self.journal.state.run.reply
        earlier = reply.calls[: reply.calls.index(call)] if reply else []
        return any(other.status not in ("ok", None) for other in earlier)


async def close(journal: Journal, call: CallState, status: CallStatus, content: Content) -> None:
    result: Json = {"id": call.id, "name": call.name, "status": status, "text": content.text}
    if not call.started:  # no `call` record shows what was asked for
        result["arguments"] = call.arguments
    await journal.append("result", result | ({"images": content.images} if content.images else {}))


async def abandon(journal: Journal, call: CallState) -> None:
    """Close a call that will not be run, with the truth about how far it got."""
    if call.started:
        await close(journal, call, "unknown", Content(prompts.INTERRUPTED))
    else:
        await close(journal, call, "skipped", Content(prompts.NOT_STARTED))
