"""A provider refuses what one step asks. That is the step's failure, and not the whole run's."""

from plainloop.core.conversation import CallState
from plainloop.errors import ModelError, StepFailed


class StepRefused(StepFailed, ModelError):
    """The flow's code can catch it as either. Uncaught, it is the caller's ModelError."""

    def __init__(self, step: str, detail: str, kind: str, status: int | None) -> None:
        super().__init__(step, "model_error", detail)
        ModelError.__init__(self, str(self), kind, status)
        self.retryable = False


def refusal_of(step: CallState) -> StepRefused | None:
    """From the journal alone, so that each pass through the code gets the same."""
    end = step.child.end if step.child else None
    if step.status != "error" or not end or "refusal" not in end:
        return None
    return StepRefused(step.name, step.result.text, **end["refusal"])
