"""One case, put to an agent."""

import time
from collections.abc import Iterator
from typing import Any

from plainloop.core.text import dumps
from plainloop.core.values import Call, Limits, Result
from plainloop.errors import ModelError
from plainloop.evaluation.cases import Case
from plainloop.evaluation.grading import Outcome
from plainloop.runnable import AnyRunnable
from plainloop.typed.content import jsonable


async def attempt(
    agent: AnyRunnable, case: Case, session: str, user: str, limits: Limits | None
) -> Outcome:
    """Nothing is approved, and the first message that does not end `done` is the last."""
    outcome, started = Outcome(), time.monotonic()
    for message in case.input:
        try:
            result: Result[Any] = await agent.run(
                message, session=session, user=user, limits=limits
            )
        except ModelError as error:
            if (
                error.kind != "overflow"
            ):  # it says nothing of the agent, and the next would fail too
                raise
            result = error.result
        output = "" if result.output is None else result.output
        outcome.answer = output if isinstance(output, str) else dumps(jsonable(output))
        outcome.status, outcome.detail = result.status, result.detail
        outcome.calls += _every(result.calls)
        outcome.usage += result.usage
        if result.status != "done":
            break
    outcome.seconds = time.monotonic() - started
    return outcome


def _every(calls: list[Call]) -> Iterator[Call]:
    for call in calls:
        yield call
        yield from _every(call.inside)
