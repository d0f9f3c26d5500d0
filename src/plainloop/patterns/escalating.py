"""Escalation: a cheap model first, and a stronger one when the task or the evidence says so."""

from collections.abc import Callable

from plainloop import Model, Progress

LONG_TASK = 2000  # characters

_EVIDENCE = {
    "repeating": "The model repeated a call.",
    "output": "The answer failed validation.",
}


def escalate(
    cheap: Model | str,
    strong: Model | str,
    *,
    is_hard: Callable[[str], bool] = lambda task: len(task) > LONG_TASK,
    errors: int = 2,
) -> Callable[[Progress], Model | tuple[Model, str]]:
    """A model for an Agent. A run that has moved up stays there, and the next one starts low."""
    low, high = (model if isinstance(model, Model) else Model(model) for model in (cheap, strong))

    def pick(run: Progress) -> Model | tuple[Model, str]:
        if is_hard(run.input):
            return high, "The task is hard."
        if run.setbacks:
            first = run.setbacks[0]
            return high, _EVIDENCE.get(first, f"A reply could not be used ({first}).")
        if (failed := sum(call.status == "error" for call in run.calls)) >= errors:
            return high, f"{failed} calls failed."
        return low

    return pick
