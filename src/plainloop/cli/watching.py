"""One run in the terminal: its steps as they happen, any questions, and how it ended."""

import sys
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import redirect_stdout
from functools import partial
from typing import Any

from plainloop.cli.approvals import ask, can_be_asked, how_to_decide, show_pending
from plainloop.cli.options import Options
from plainloop.cli.terminal import answer, as_json, complain, say, set_apart
from plainloop.cli.view import View
from plainloop.core.values import Result
from plainloop.errors import ModelError, NotPending
from plainloop.file import File
from plainloop.runnable import AnyRunnable
from plainloop.runtime.blocking import block_on
from plainloop.runtime.journal import Emit

EXIT_CODES = {"done": 0, "failed": 1, "waiting": 3, "stopped": 4, "cancelled": 130}

Work = Callable[[Emit], Coroutine[Any, Any, Result[Any]]]


def send(
    agent: AnyRunnable,
    text: str,
    session: str | None,
    options: Options,
    *,
    json: bool = False,
    files: Sequence[File] = (),
    key: str | None = None,
    beside: Callable[[Work], Work] = lambda work: work,
) -> Result[Any]:
    input = [part for part in (text, *files) if part] if files else text
    limits = options.limits(agent._runner.limits)
    work = partial(
        agent._start, input=input, session=session, key=key, user=options.user, limits=limits
    )
    return watch(agent, work, options, json=json, beside=beside)


def watch(
    agent: AnyRunnable,
    work: Work,
    options: Options,
    *,
    json: bool,
    beside: Callable[[Work], Work] = lambda work: work,
) -> Result[Any]:
    """`beside` wraps each stretch of work, but not the questions between them."""
    view = View(animate=not options.debug)
    result = _follow(beside(work), view)
    someone_is_there = sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()
    asked = None
    while someone_is_there and (asked := next(filter(can_be_asked, result.pending), None)):
        choice = ask(agent, asked)
        if not choice:
            break
        resume = partial(agent._resume, session=result.session, user=asked.user)
        try:
            result = _follow(beside(partial(resume, **choice)), view)
        except NotPending as error:  # someone else was quicker, or its deadline was
            complain(str(error))
            result = _follow(beside(resume), view)
    if json:
        answer(as_json(result))
    elif result.output is not None:
        with set_apart():
            answer(result.output if isinstance(result.output, str) else as_json(result.output))
    for pending in result.pending:
        if pending is not asked:
            say(show_pending(pending))
        say(how_to_decide(pending, agent._store.location, agent._runner.flags))
    began = result.usage.steps or result.calls
    if result.detail:
        complain(result.detail + ("" if began else f" (session {result.session})"))
    if began:
        view.summary(result)
    return result


def _follow(work: Work, view: View) -> Result[Any]:
    view.result, started = None, time.monotonic()
    try:
        with redirect_stdout(sys.stderr):  # what a tool prints is not the answer
            return block_on(work(view.show))
    except (ModelError, KeyboardInterrupt):
        if view.result is None:
            raise
        return view.result
    finally:
        view.clear()
        view.seconds += time.monotonic() - started
