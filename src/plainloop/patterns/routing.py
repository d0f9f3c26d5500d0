"""Router: a model picks the specialist for a request."""

from collections.abc import Callable, Mapping
from functools import reduce
from operator import or_
from typing import Any, Literal

from plainloop import Agent, Flow, Model, Steps, UsageError, flow


def router(
    model: Model | str | Callable[..., Any],
    specialists: Mapping[str, tuple[Agent[Any], str]],
    *,
    hand_over: bool = False,
    **options: Any,
) -> Flow[Any]:
    """`specialists` maps a name to an agent, and to what it is for.

    Each message is routed, and whoever gets it sees the conversation so far. With `hand_over`,
    the first one chosen keeps the session.
    """
    if not specialists or not all(isinstance(one, tuple | list) for one in specialists.values()):
        raise UsageError('A router needs specialists, as in {"billing": (agent, "Invoices")}.')
    menu = "".join(f"\n- {name}: {purpose}" for name, (_, purpose) in specialists.items())
    instructions = f"Do not answer the message. Name the specialist who should:{menu}"
    choices: Any = Literal[*specialists]
    picker = Agent(model, instructions=instructions, output=choices, name="router")

    async def router(steps: Steps, message: str) -> Any:
        name = steps.earlier("route", picker) if hand_over else None
        name = name or await steps.run("route", picker, message, conversation="routing")
        return await steps.run("answer", specialists[name][0], message, conversation="main")

    outputs: list[Any] = [agent.output for agent, _ in specialists.values()]
    return flow(router, output=reduce(or_, outputs), **options)
