"""An agent or a flow, run inside a call. Its records go into its parent's journal."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any

from plainloop.core import prompts
from plainloop.core.calls import replacing
from plainloop.core.run import Run
from plainloop.core.text import Json
from plainloop.errors import UsageError
from plainloop.runtime.invoke import Failure, Unwind
from plainloop.runtime.journal import Journal
from plainloop.runtime.runner import Runner, check_kind, opening, perform
from plainloop.runtime.scope import Scope, scope
from plainloop.tool import ReadyTool
from plainloop.typed.parameters import Parameters

MAX_DEPTH = 6


class Delegate(ReadyTool):
    """It is `idempotent` because it is entered again, and each call inside answers for itself."""

    def __init__(
        self,
        name: str,
        description: str,
        parameters: Parameters,
        function: Callable[..., Any],
        runner: Callable[[], Runner],
        approval: bool | Callable[..., Any] = False,
    ) -> None:
        options: Json = {"idempotent": True, "approval": approval, "timeout": None}
        super().__init__(name, description, parameters, function, **options)
        self.runner = runner  # looked up late, since two agents may be given each other
        self._power = "do all that its own tools or steps may, each with its own approval"

    @property
    def read_only(self) -> bool:
        lists = (member.tools for member in family(self.runner()))
        return all(
            tools is not None and all(isinstance(t, Delegate) or t.read_only for t in tools)
            for tools in lists
        )

    @read_only.setter
    def read_only(self, _: bool) -> None:
        """It follows from the child's tools."""


def family(runner: Runner) -> list[Runner]:
    """The runner, and each that it is known to delegate to, at any depth."""
    members = [runner]
    for member in members:
        for tool in member.tools or ():
            if isinstance(tool, Delegate) and not any(tool.runner() is m for m in members):
                members.append(tool.runner())
    return members


async def delegate(
    runner: Runner, input: Any, require: Iterable[str] = (), conversation: str | None = None
) -> str:
    """Run the child of the current call, or carry it on. Returns its output as it is stored."""
    here = scope()
    holder, name = here.inner.holder, runner.name or here.inner.holder.name
    journal = here.journal.inside(holder, f"@{conversation}" if conversation else holder.id, name)
    # One child starts in each turn of the loop, so the first request does not wait for the last.
    async with journal.turnstile:
        await asyncio.sleep(0)
    try:
        if await _open(runner, here, journal, input, require):
            await perform(runner, journal, here.deps)
    except Failure:
        raise
    except Exception as error:  # a provider's or the store's failure is the whole run's
        raise Unwind(error) from None
    assert holder.child and holder.child.end
    end = holder.child.end
    if end["status"] == "done":
        return str(end["output"])
    if _is_paused(holder.child):
        raise Unwind
    if not holder.by_model:
        raise Failure(end["detail"])
    advice = end["detail"].removesuffix(prompts.RAISE_LIMIT).strip()  # which is not for a model
    best = prompts.BEST_ANSWER.format(**end) if "output" in end else ""
    raise Failure(prompts.CHILD_ENDED.format(reason=end["reason"], detail=advice) + best)


async def _open(
    runner: Runner, here: Scope, journal: Journal, input: Any, require: Iterable[str]
) -> bool:
    """Record the child's start or resumption. False if it has already come to its end."""
    holder, limits = here.inner.holder, vars(runner.limits)
    if len(journal.path) > MAX_DEPTH:
        text = f"A task was handed on more than {MAX_DEPTH} deep, and was refused."
        await here.journal.append("warning", {"kind": "depth", "text": text})
        raise Failure(prompts.TOO_DEEP.format(depth=MAX_DEPTH))
    await runner.connect()
    if runner.limits.cost or here.journal.state.run.has_cost_limit:
        runner.check_prices()
    if run := holder.child:
        check_kind(runner, run)
        again = run.tried_again and not run.is_at(limits)
        if goes_on := run.was_cut_short or _is_paused(run) or again:
            await journal.append("resume", {"limits": limits, "own": False})
        return goes_on
    try:
        start = opening(journal.name) | runner.message(input, require)
    except UsageError as error:
        raise Failure(str(error)) from None
    for earlier in journal.state.runs[-1:]:
        for record in replacing(earlier):
            await journal.append(*record)
    journal.add("start", {**start, "limits": limits, "own": False, "call": holder.id})
    return True


def _is_paused(run: Run) -> bool:
    """For a person, or in a flow, until a limit that it shares is raised."""
    end = run.end or {}
    return end.get("status") == "waiting" or (run.is_step and "shared" in end)
