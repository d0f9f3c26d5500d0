"""The commands that drive one run to its end."""

import re
import sys
from collections.abc import Callable, Coroutine
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Annotated, Any

from cyclopts import Parameter

from plainloop.agent import Agent
from plainloop.cli.environment import task_text
from plainloop.cli.options import Options
from plainloop.cli.terminal import answer, as_json, complain
from plainloop.cli.view import View
from plainloop.core.state import State
from plainloop.core.values import Result
from plainloop.errors import ModelError, UsageError
from plainloop.runtime.blocking import block_on
from plainloop.runtime.journal import read_state
from plainloop.runtime.turns import Emit

EXIT_CODES = {"done": 0, "failed": 1, "waiting": 3, "stopped": 4, "cancelled": 130}

JsonFlag = Annotated[bool, Parameter(negative="", help="Print the whole result as JSON.")]
Work = Callable[[Emit], Coroutine[Any, Any, Result[Any]]]


def run(
    task: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    /,
    *,
    session: str | None = None,
    json: JsonFlag = False,
    options: Options = Options(),
) -> int:
    """Run one task, and print the answer.

    Args:
        task: What to do. Anything piped in is added to it.
        session: Add to this conversation, which need not exist yet.
    """
    if task and re.fullmatch(r"--?[a-zA-Z][\w-]*(=.*)?", task):
        raise UsageError(f"Unknown option {task}. See plainloop run --help.")
    agent, text = options.load(), task_text(task)
    if not text.strip():
        raise UsageError(
            'There is no task. Give one, as in: plainloop run "What is 17.5% of 2,340?"'
        )
    return EXIT_CODES[watch(message(agent, text, session, options), options, json=json).status]


def resume(session: str, /, *, json: JsonFlag = False, options: Options = Options()) -> int:
    """Carry on a run that was interrupted, stopped, failed or cancelled.

    Args:
        session: The session's id.
    """
    agent, state = reopen(session, options)
    limits = options.limits(state.run.limits)
    result = watch(
        lambda emit: agent._turn(emit, limits=limits).resume(session), options, json=json
    )
    return EXIT_CODES[result.status]


def message(agent: Agent[Any], text: str, session: str | None, options: Options) -> Work:
    return lambda emit: agent._start(emit, text, session, limits=options.limits(agent._limits))


def reopen(session: str, options: Options) -> tuple[Agent[Any], State]:
    """The agent to carry a session on with: as it was run, unless a flag says otherwise."""
    agent = options.load()
    state = block_on(read_state(agent._store, "", session))
    if options.agent or not state.setup:
        return agent, state
    if [tool["name"] for tool in state.setup["tools"]] != list(agent._blueprint.tools):
        raise UsageError(
            f"Session {session!r} was run by another agent. Give its file with --agent."
        )
    if options.instructions is None:
        options = replace(options, instructions=state.setup["instructions"])
    if not options.model:
        was = state.model
        options = replace(
            options,
            model=f"{was.vendor}:{was.name}",
            protocol=options.protocol or ("json" if was.protocol == "json" else "native"),
            window=options.window or was.window,
        )
    return options.load(), state


def watch(work: Work, options: Options, *, json: bool = False) -> Result[Any]:
    """Show the run as it goes, then its answer, how it ended and what it used."""
    view = View(animate=not options.debug)
    try:
        with redirect_stdout(sys.stderr):  # what a tool prints is not the answer
            block_on(work(view.show))
    except (ModelError, KeyboardInterrupt):
        if not view.result:
            raise
    finally:
        view.clear()
    result = view.result
    assert result
    if json:
        answer(as_json(result))
    elif result.output is not None:
        answer(result.output if isinstance(result.output, str) else as_json(result.output))
    if result.detail:
        complain(result.detail)
    if result.usage.steps:
        view.summary(result)
    return result
