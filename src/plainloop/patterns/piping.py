"""Pipeline: each stage's output is the next one's input."""

import inspect
from collections.abc import Callable
from typing import Any, Self, get_origin

from pydantic import TypeAdapter

from plainloop import Agent, Context, Flow, Steps, Tool, UsageError, flow

Stage = Agent[Any] | Flow[Any] | Callable[[Any], Any]


def pipeline(*stages: Stage, **options: Any) -> Flow[Any]:
    """A function or a flow gets the typed value. An agent gets it as JSON."""
    if not stages or not all(isinstance(s, Agent | Flow) or callable(s) for s in stages):
        raise UsageError("A pipeline needs stages, as in pipeline(extractor, check, writer).")

    async def pipeline(steps: Steps, value: Any) -> Any:
        for number, stage in enumerate(stages, 1):
            value = await steps.run(f"stage-{number}", stage, value)
        return value

    types = {"input": _types(stages[0])[0], "output": _types(stages[-1])[1]}
    return flow(pipeline, **(types | options))


def _types(stage: Stage) -> tuple[Any, Any]:
    """What a stage takes and gives, by which the flow stores its own input and output."""
    if isinstance(stage, Agent | Flow):
        return Any, stage.output
    function = stage.function if isinstance(stage, Tool) else stage
    try:
        signature = inspect.signature(function, eval_str=True)
    except (NameError, ValueError):  # a name that is not in sight, or a built-in function
        return Any, Any
    kinds = [p.annotation for p in signature.parameters.values()]
    takes = next((kind for kind in kinds if (get_origin(kind) or kind) is not Context), Any)
    gives = function if isinstance(function, type) else signature.return_annotation
    if gives is Self and inspect.ismethod(function):
        owner = function.__self__
        gives = owner if isinstance(owner, type) else type(owner)
    return _storable(takes), _storable(gives)


def _storable(kind: Any) -> Any:
    """Any for no annotation, or one that pydantic does not know, such as a protocol."""
    try:
        TypeAdapter(kind)
    except Exception:
        return Any
    return kind
