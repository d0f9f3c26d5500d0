"""Which model is asked: the one that the agent's function picks, or its fallback if it is down."""

from collections import Counter
from dataclasses import replace
from typing import Any

from plainloop.core.public import public_calls
from plainloop.core.records import Record, ReplyData
from plainloop.core.state import Run, Tally
from plainloop.core.values import Progress
from plainloop.errors import ModelError
from plainloop.extensions.answers import FAULTS
from plainloop.providers.failures import is_outage
from plainloop.providers.load import FAILURES_IN_A_ROW
from plainloop.providers.model import Model
from plainloop.runtime.active import ActiveRun
from plainloop.runtime.ask import Request
from plainloop.runtime.extension import Extension, Proceed, Setup
from plainloop.runtime.run_view import RunView

_PASSED_OVER = f"It has failed {FAILURES_IN_A_ROW} runs in a row, so it is passed over for a while."


class ModelFunction(Extension):
    """What `Agent(model=function)` comes to. The function is called once for each request."""

    def prepare(self, run: RunView, setup: Setup) -> Setup | None:
        pick = run._agent_run.agent.model
        if isinstance(pick, Model):
            return None
        now = run._active.run
        choice = now.tally(_Choice)
        if not choice.model:
            setbacks = [kind for kind in now.notes if kind in ("repeating", *FAULTS)]
            choice.take(pick(Progress(now.input, now.usage, public_calls(now), setbacks)))
        assert choice.model
        return replace(setup, model=choice.model, reason=choice.reason)


class _Choice(Tally):
    """What the function has picked, until there is reason to ask it again."""

    model: Model | None = None
    reason = ""

    def take(self, picked: Any) -> None:
        model, reason = picked if isinstance(picked, tuple) else (picked, "")
        self.model = model if isinstance(model, Model) else Model(model)
        self.reason = str(reason)

    def add(self, record: Record) -> None:
        if record.type in ("reply", "resume", "child_resume") or _is_fallback(record):
            self.model = None


class Fallback(Extension):
    """Moves a run to `Model(fallback=...)` when its provider is down, until the run is resumed."""

    def prepare(self, run: RunView, setup: Setup) -> Setup | None:
        model = first_that_is_up(run._active.run, setup.model)
        return None if model is setup.model else replace(setup, model=model)

    async def _around_request(
        self, active: ActiveRun, request: Request, proceed: Proceed
    ) -> ReplyData | None:
        model = request.model
        fallback = model._fallback
        if not fallback or request.is_summary:
            return await proceed(request)

        reason = _PASSED_OVER
        if not model._health.is_passed_over():
            try:
                reply = await proceed(request)
            except ModelError as error:
                if not is_outage(error):
                    raise
                model._health.failed()
                reason = str(error)
            else:
                if reply:
                    model._health.answered()
                return reply
        switch = {
            "from": model._settings.spec,
            "to": fallback._settings.spec,
            "reason": reason,
            "down": active.run.tally(_Outages).first_choice,
        }
        active.journal.add("switch", switch)
        return None


def first_that_is_up(run: Run, first_choice: Model) -> Model:
    if not first_choice._fallback:
        return first_choice
    outages = run.tally(_Outages)
    outages.first_choice = first_choice.spec
    models = first_choice._with_fallbacks
    return models[min(outages.counts[first_choice.spec], len(models) - 1)]


class _Outages(Tally):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.counts: Counter[str] = Counter()  # fallbacks taken, by the model first chosen
        self.first_choice = ""  # for the next request

    def add(self, record: Record) -> None:
        if record.type in ("resume", "child_resume"):
            self.counts.clear()
        elif _is_fallback(record):
            self.counts[record.data["down"]] += 1


def _is_fallback(record: Record) -> bool:
    return record.type == "switch" and "down" in record.data
