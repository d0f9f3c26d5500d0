"""One compaction: the agent's policy chooses the cut, and a model or a rule writes the summary."""

import asyncio
import inspect
from dataclasses import dataclass, replace

from plainloop.core import prompts
from plainloop.core.budget import MIN_REPLY, affordable
from plainloop.core.calls import public_call
from plainloop.core.compaction import Planner
from plainloop.core.decide import Ask, as_record
from plainloop.core.events import Content, Reply
from plainloop.core.fitting import Compact
from plainloop.core.summaries import digest
from plainloop.core.text import Json, clip, estimate_tokens, shorten
from plainloop.core.values import Cut, History, Round
from plainloop.core.visible import Visible, weigh
from plainloop.errors import ModelError
from plainloop.providers.model import Model
from plainloop.providers.request import Requests, lone_state
from plainloop.runtime.asking import send
from plainloop.runtime.blueprint import Blueprint, Policy
from plainloop.runtime.invoke import describe
from plainloop.runtime.journal import Journal
from plainloop.runtime.meter import Metered

_MIN_SUMMARY = 50  # tokens, below which a model is not worth asking
_MAX_RECORD = 50_000  # tokens that a model is given to summarise


@dataclass
class Compaction:
    journal: Journal
    agent: Blueprint
    model: Model
    action: Compact

    def __post_init__(self) -> None:
        self.state = self.journal.state
        self.planner = Planner(self.state, self.action.limit)
        self.usage: Json = {}

    async def run(self) -> None:
        state, planner, policy = self.state, self.planner, self.agent.compaction
        view = planner.plan(gently=self.action.why == "budget")
        summary, writer = None, "rule"
        chosen = await self._choose(policy) if self.action.why != "budget" else None
        # A policy that frees no room would be asked again for ever.
        if chosen and planner.tokens(chosen[0]) <= max(self.action.limit, planner.tokens(view)):
            view, summary = chosen
            writer = "rule" if summary is None else "policy"
        if view.start == state.view.start:
            summary, writer = view.summary, ""
        else:
            # A provider that may be down is not asked, nor one that the budget cannot pay.
            asks = policy == "summary" and self.action.why in ("limit", "overflow")
            if asks and (summary := await self._summarise(view.start)):
                writer = "model"
            if summary is None:
                summary = digest(state, view.start, planner.summary_tokens)
            summary = clip(summary, planner.summary_tokens)
        view = replace(view, summary=summary)
        sizes = {
            "before": state.size.believed,
            "after": state.size.under(view, state.history).tokens,
        }
        record = {
            **vars(view),
            **sizes,
            "why": self.action.why,
            "writer": writer if summary else "",
        }
        await self.journal.append(
            "compaction", record | ({"usage": self.usage} if self.usage else {})
        )

    async def _choose(self, policy: Policy) -> tuple[Visible, str | None] | None:
        """The view and summary of a policy other than the usual ones."""
        if isinstance(policy, str):
            return (self.planner.window(), "") if policy == "window" else None
        try:
            cut = policy(self._history())
            if inspect.isawaitable(cut):
                cut = await asyncio.wait_for(cut, self.journal.seconds_left())
            if not isinstance(cut, Cut):
                raise TypeError(f"it must return a Cut, not {type(cut).__name__}")
        except Exception as error:
            cause = shorten(self.model._redact(describe(error)), 300)
            await self.journal.warn("policy", f"The compaction policy failed ({cause}).")
            return None
        return self.planner.cut(cut.drop, cut.stub), cut.summary

    def _history(self) -> History:
        state, rounds = self.state, []
        for index in self.planner.rounds:
            item = state.history[index]
            assert isinstance(item, Content | Reply)
            calls = item.calls if isinstance(item, Reply) else []
            parts = [*weigh(item), *weigh(calls, stubbed=index < state.view.stubs)]
            tokens = round(sum(size for _, size in parts) * self.planner.scale)
            public = [public_call(call) for call in calls]
            rounds.append(Round(getattr(item, "role", "assistant"), item.text, public, tokens))
        return History(rounds, state.view.summary, self.action.limit)

    async def _summarise(self, start: int) -> str | None:
        """A model's summary of the rounds before `start`, or None if there is none to be had."""
        state, journal, wanted = self.state, self.journal, self.planner.summary_tokens
        model = self.agent.summary_model or self.model
        learned = model._stated_window or (model is self.model and state.learned_window)
        window = min(filter(None, [model._record["window"], learned]), default=10**9)
        # It may take a quarter of what the budgets have left, even at the price of output.
        rates = self.agent.rates(state, model)
        spare = affordable(state, rates._replace(input=max(rates))) / 4
        room = int(min(model._settings.max_tokens, window // 4, spare / 2))
        size = min(self.action.limit, window * 0.6, _MAX_RECORD, spare - room)
        size = int(size * 0.9 / state.size.density) - estimate_tokens(prompts.SUMMARISE)
        if wanted < _MIN_SUMMARY or room < MIN_REPLY or size < 2 * wanted:
            return None
        task, record = clip(state.run.input, size // 8), digest(state, start, size * 3 // 4)
        asked: Json = {
            "model": {**model._record, "protocol": "native"},
            "system": prompts.SUMMARISE.format(words=wanted // 2),
            "text": prompts.SUMMARY_REQUEST.format(task=task, record=record),
        }
        alone = lone_state(asked)
        alone.size.tokens = estimate_tokens(asked["system"] + asked["text"])
        try:
            async with (
                asyncio.timeout(journal.seconds_left()),
                Metered(journal.meter, model, alone.size.tokens, room) as grant,
            ):
                target, action = await model._connect(), Ask(grant.max_tokens)
                request = Requests().build(alone, action)
                await journal.append(
                    "request", {**as_record(action), "sha256": request.sha256, "summary": asked}
                )
                reply = await send(journal, model, target, request.body, alone, grant)
        except (ModelError, TimeoutError) as error:
            cause = str(error) or "The run's time is up."
        else:
            self.usage = reply["usage"]
            text: str = reply.get("text", "").strip()
            if text and reply["stop"] == "end" and "calls" not in reply:
                return text
            cause = "It was empty." if reply["stop"] == "end" else "It was not finished."
        await journal.warn("summary", f"A summary failed, so one was written by rule. {cause}")
        return None
