"""Debate: several agents propose, criticise one another, and a judge decides."""

import asyncio
from collections.abc import Sequence
from typing import Any, TypeVar

from plainloop import Agent, Flow, Steps, UsageError, flow

T = TypeVar("T")

CRITICISE = "Say what is wrong or missing in the others' positions. Then give your own again."
DECIDE = "Weigh these positions, and give the best answer to the question."


def debate(
    debaters: Sequence[Agent[Any]], judge: Agent[T], *, rounds: int = 2, **options: Any
) -> Flow[T]:
    """Proposals are made blind. Each of the `rounds` of criticism sees the one before it."""
    if len(debaters) < 2 or rounds < 0:
        raise UsageError("A debate needs two agents or more, and rounds from zero up.")
    names = [f"{agent.name or 'debater'}-{n}" for n, agent in enumerate(debaters, 1)]

    async def debate(steps: Steps, question: str) -> T:
        requests = [question] * len(debaters)
        for round in range(rounds + 1):
            said = await asyncio.gather(
                *(
                    steps.run(f"round-{round}-{name}", agent, request)
                    for name, agent, request in zip(names, debaters, requests, strict=True)
                )
            )
            positions = "\n\n".join(
                f"{name}: {text}" for name, text in zip(names, said, strict=True)
            )
            record = f"The question: {question}\n\n{positions}\n\n"
            requests = [f"{record}You are {name}. {CRITICISE}" for name in names]
        return await steps.run("verdict", judge, record + DECIDE)

    return flow(debate, output=judge.output, **options)
