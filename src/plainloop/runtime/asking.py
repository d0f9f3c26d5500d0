"""One model turn: record the request, send it until it works, record the reply."""

import asyncio
from contextlib import nullcontext, suppress
from dataclasses import replace

from plainloop.core.alarms import alarms
from plainloop.core.decide import Ask, as_record
from plainloop.core.fitting import has_fitted, may_be_overflow
from plainloop.core.json_steps import action_of
from plainloop.core.replies import reply_record
from plainloop.core.state import State
from plainloop.core.text import Json, clean_text
from plainloop.errors import ModelError
from plainloop.providers.failures import Overflow, Retries, StaleThinking
from plainloop.providers.model import Model
from plainloop.providers.request import Requests
from plainloop.providers.wire import Listener
from plainloop.runtime import tracing
from plainloop.runtime.journal import Journal
from plainloop.runtime.meter import Grant, Metered

_NO_LIMIT = nullcontext()


async def ask(journal: Journal, model: Model, requests: Requests, action: Ask) -> None:
    state, target = journal.state, await model._connect()
    listen = journal.tell if journal.emit else None
    try:
        async with Metered(journal.meter, model, state.size.tokens, action.max_tokens) as grant:
            if grant.max_tokens != action.max_tokens:
                action = replace(action, max_tokens=grant.max_tokens)
            request = requests.build(state, action)
            await journal.append("request", {**as_record(action), "sha256": request.sha256})
            seconds = journal.seconds_left(to_the_end=True)
            if action.last and state.run.limits.seconds:  # a wrap-up gets a little time of its own
                seconds = max(seconds or 0, min(60, max(5, state.run.limits.seconds)))
            async with _NO_LIMIT if seconds is None else asyncio.timeout(seconds):
                record = await send(journal, model, target, request.body, state, grant, listen)
            warnings = list(alarms(state, grant.usage["input_tokens"]))
            journal.add("reply", record)
    except TimeoutError:
        await journal.append("discarded", {"reason": "The run's time is up.", "out_of_time": True})
        return
    except StaleThinking:
        if state.last_break == len(state.history):
            raise
        await journal.append("break", {"reason": "The provider refused the earlier thinking."})
        return
    except ModelError as error:
        if isinstance(error, Overflow) and error.window:
            cause, model._stated_window = "stated", error.window
        elif error.kind == "overflow" and not has_fitted(state, action.max_tokens):
            cause = "unstated"
        elif error.status in (400, 422, 500) and error.kind != "quota" and may_be_overflow(state):
            cause = "doubtful"
        else:
            raise
        await journal.append("overflow", {"cause": cause})
        return

    for warning in warnings:
        await journal.warn(**warning)


async def send(
    journal: Journal,
    model: Model,
    target: tuple[str, dict[str, str]],
    body: bytes,
    state: State,
    grant: Grant,
    listen: Listener | None = None,
) -> Json:
    """The reply as a record. Its usage is priced, and noted in the grant."""
    with tracing.span("chat", model._settings.name or model.spec) as span:
        if span:
            request = tracing.of_request(model._settings, grant.max_tokens)
            tracing.note(span, {**request, "conversation.id": journal.session})
        reply = await _until_it_works(journal, model, target, body, listen)
        record = reply_record(state, reply, grant.max_tokens)
        grant.usage = record["usage"]
        grant.usage["cost"] = model._price(grant.usage)
        if span:
            reasons = [record.get("reason", record["stop"])]
            tracing.note(
                span, {**tracing.of_usage(grant.usage), "response.finish_reasons": reasons}
            )
        return record


async def _until_it_works(
    journal: Journal,
    model: Model,
    target: tuple[str, dict[str, str]],
    body: bytes,
    listen: Listener | None,
) -> Json:
    retries = Retries(model._retries)
    while True:
        live = _Live(listen, journal.state)
        try:
            reply = await model._send(target, body, live.add)
        except ModelError as error:
            wait = retries.next_wait(error)
            await journal.append("discarded", {"reason": str(error), "retry_in": wait})
            if wait is None:
                raise
        else:
            live.flush()
            return reply
        await asyncio.sleep(wait)


class _Live:
    """Passes a reply on as it arrives. Of a JSON step, only the thought and the answer."""

    def __init__(self, listen: Listener | None, state: State) -> None:
        self.listen, self.state = listen, state
        self.step, self.parsed_at, self.told = "", 0, {"thought": 0, "text": 0}

    def add(self, kind: str, piece: str) -> None:
        if not self.listen:
            return
        if kind != "text" or self.state.model.protocol != "json":
            return self.listen(kind, clean_text(piece))
        self.step += piece
        if len(self.step) > self.parsed_at * 1.005:  # keeps the work linear in a long reply
            self.flush()

    def flush(self) -> None:
        if not self.listen or (start := self.step.find("{")) < 0:
            return
        from pydantic_core import from_json

        self.parsed_at = len(self.step)
        with suppress(ValueError, AttributeError):
            step = from_json(self.step[start:], allow_partial="trailing-strings")
            answer = action_of(self.state, step).get("answer")
            for kind, text in (("thought", step.get("thought")), ("text", answer)):
                if isinstance(text, str) and len(text) > self.told[kind]:
                    self.listen(kind, clean_text(text[self.told[kind] :]))
                    self.told[kind] = len(text)
