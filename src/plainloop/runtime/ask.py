"""One request to a model. Every request of a run goes through `send`, whatever it is for.

- The request is recorded, with the hash of its bytes, before it is sent.
- A failed attempt leaves only a `discarded` record, so nothing of half a reply is ever acted on.
- The reply passes the `on_reply` hooks, and is recorded before any of its calls starts.
"""

import asyncio
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial

from plainloop.core.decide import Ask, as_record
from plainloop.core.records import BreakData, DiscardedData, ReplyData
from plainloop.core.rejections import OVERFLOWED
from plainloop.core.state import State
from plainloop.core.text import Json
from plainloop.errors import ModelError
from plainloop.providers.attempts import until_it_works
from plainloop.providers.failures import StaleThinking, WrongWire
from plainloop.providers.model import Model
from plainloop.providers.request import Requests
from plainloop.runtime import attaching, hooks, tracing
from plainloop.runtime.active import ActiveRun, AgentRun
from plainloop.runtime.extension import Proceed
from plainloop.runtime.journal import Journal
from plainloop.runtime.live import Live
from plainloop.runtime.partials import tell_whole

OUT_OF_TIME = DiscardedData(reason="The run's time is up.", out_of_time=True)
STALE_THINKING = BreakData(reason="The provider refused the earlier thinking.")


@dataclass
class Request:
    """The next turn of a conversation. Subclasses are for requests outside it."""

    model: Model
    state: State  # that it is rendered from
    max_tokens: int
    last: bool = False
    without: list[str] | None = None
    requests: Requests = field(default_factory=Requests)
    made_of: Json = field(default_factory=dict)  # recorded with it, where the state does not say
    usage: Json = field(default_factory=dict)  # once there is a reply

    is_summary = False

    def keep(self, journal: Journal, reply: ReplyData) -> None:
        journal.add("reply", reply)


async def ask(active: AgentRun, action: Ask) -> None:
    state = active.state
    if state.has_files and await attaching.read_for_request(active):
        return  # the request has grown, so it is decided again
    max_tokens = action.max_tokens or state.model.max_tokens
    request = Request(active.model, state, max_tokens, action.last, action.without, active.requests)
    try:
        reply = await send(active, request)
        if reply and reply["stop"] == "overflow":
            active.journal.add("discarded", OVERFLOWED)
    except TimeoutError:
        await active.journal.append("discarded", OUT_OF_TIME)
    except StaleThinking:
        if state.last_break == len(state.history):  # no thinking was sent, so that is not the cause
            raise
        await active.journal.append("break", STALE_THINKING)


async def send(active: ActiveRun, request: Request) -> ReplyData | None:
    """None if something else has been recorded in place of a reply, such as a stop."""
    proceed: Proceed = partial(_send, active)
    for extension in reversed([*active.chain.having["_around_request"], *active.caller.meters]):
        proceed = partial(extension._around_request, active, proceed=proceed)
    try:
        return await proceed(request)
    except ModelError:
        if not active.run.stopped:
            raise
    return None


async def _send(active: ActiveRun, request: Request) -> ReplyData | None:
    journal = active.journal
    await request.model._endpoint.ready(request.model._settings)
    action = Ask(request.max_tokens, request.last, request.without)
    body, sha256 = request.requests.build(request.state, action)
    await journal.append("request", {**as_record(action), "sha256": sha256, **request.made_of})

    # While a hook may still change the reply, a listener hears none of it as it arrives.
    is_screened = bool(active.watchers("on_reply"))
    is_heard = journal.emit is not None and not request.is_summary
    live = Live(journal.tell if is_heard and not is_screened else None, request.state)
    seconds = _seconds_for(journal, request)
    async with nullcontext() if seconds is None else asyncio.timeout(seconds):
        try:
            reply = await _exchange(journal, request, body, live)
        except WrongWire:  # the next request is set up for the other
            return None

    passed = await hooks.on_reply(active, reply, request.state) if is_screened else reply
    if is_heard and is_screened:
        for kind, text in (("thought", passed.get("thought")), ("text", passed.get("text"))):
            if text:
                journal.tell(kind, text)
        if request.state.setup.get("output") is not None:
            tell_whole(journal.tell, request.state, passed.get("text", ""))
    request.keep(journal, passed)
    if "native" in reply and "native" not in passed and not request.made_of:
        journal.add("break", BreakData(reason="An extension changed a reply."))
    return passed


def _seconds_for(journal: Journal, request: Request) -> float | None:
    seconds = journal.seconds_left(to_the_end=True)
    own_limit = journal.state.run.limits.seconds
    if request.last and own_limit:  # a last answer gets a little time of its own
        return max(seconds or 0, min(60, max(5, own_limit)))
    return seconds


async def _exchange(journal: Journal, request: Request, body: bytes, live: Live) -> ReplyData:
    async def discard(error: ModelError, retry_in: float | None) -> None:
        live.start_again()
        await journal.append("discarded", DiscardedData(reason=str(error), retry_in=retry_in))

    def is_wanted() -> bool:
        return not journal.state.run.stopped

    model = request.model
    with tracing.chat(model._settings, request.max_tokens, journal.session) as span:
        parsed = await until_it_works(model, body, live.add, discard, is_wanted)
        journal.secrets |= model._endpoint.secrets  # signing in may have found another
        live.flush()
        parsed = request.requests.offer.in_our_terms(parsed)
        reply = model._priced_reply(request.state, parsed, request.max_tokens)
        request.usage = reply["usage"]
        tracing.replied(span, reply, parsed["stated"])
    return reply
