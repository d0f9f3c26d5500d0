"""Pipeline: each stage's output is the next one's input."""

import inspect
from collections.abc import Callable
from typing import Any

from plainloop import Agent, Flow, Steps, Tool, UsageError, flow

Stage = Agent[Any] | Flow[Any] | Callable[[Any], Any]


def pipeline(*stages: Stage, **options: Any) -> Flow[Any]:
    """A function or a flow gets the typed value. An agent gets it as JSON."""
    if not stages:
        raise UsageError("A pipeline needs a stage, as in pipeline(extractor, check, writer).")

    async def pipeline(steps: Steps, value: Any) -> Any:
        for number, stage in enumerate(stages, 1):
            value = await steps.run(f"stage-{number}", stage, value)
        return value

    return flow(pipeline, **{"output": _output(stages[-1]), **options})


def _output(stage: Stage) -> Any:
    if isinstance(stage, Agent | Flow):
        return stage.output
    function = stage.function if isinstance(stage, Tool) else stage
    return inspect.get_annotations(function, eval_str=True).get("return", Any)
