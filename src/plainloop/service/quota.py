"""What each user has spent in a day (UTC), and the reservations that keep a quota exact."""

import asyncio
import math
import random
import time
from typing import NamedTuple

from plainloop.core.records import ReplyData
from plainloop.core.settings import Rates
from plainloop.core.text import Json
from plainloop.core.values import Usage
from plainloop.errors import OverQuota
from plainloop.extensions.room.limits import MIN_REPLY
from plainloop.providers.model import Model
from plainloop.runtime.active import ActiveRun
from plainloop.runtime.ask import Request
from plainloop.runtime.extension import Extension, Proceed
from plainloop.runtime.journal import Journal, new_id
from plainloop.runtime.uninterrupted import uninterrupted
from plainloop.service.errors import OverLimit
from plainloop.stores import spending
from plainloop.stores.base import Database, Query
from plainloop.stores.spending import DAY

_SPENT = "What is left of today's quota does not pay for this request. It renews at 00:00 UTC."
# A reservation lapses with the attempt that made it, so a dead worker holds none.
_STANDS = """EXISTS (SELECT 1 FROM jobs WHERE jobs.id = job AND status = 'running'
    AND jobs.attempt = reservations.attempt)"""


class _Balance(NamedTuple):
    left: float
    reserved: float
    rates: Rates

    def room(self, size: int) -> float:
        """The output that is left after this much input."""
        rest = self.left - size * self.rates.input
        return rest / self.rates.output if self.rates.output else math.copysign(math.inf, rest)

    def of(self, size: int, output: int) -> float:
        return size * self.rates.input + output * self.rates.output


class _Grant(NamedTuple):
    max_tokens: int
    id: str = ""  # of its reservation, if the user has a quota


class Account(Extension):
    """One attempt at one run. It charges only for what the journal will not show."""

    def __init__(self, db: Database, user: str, job: str, attempt: int, *, limited: bool) -> None:
        self._db, self._user, self._limited = db, user, limited
        self._job, self._attempt = job, attempt
        self._summaries: list[tuple[_Grant, Journal]] = []  # made, and not yet settled

    async def _around_request(
        self, active: ActiveRun, request: Request, proceed: Proceed
    ) -> ReplyData | None:
        """Each request is reserved first, and then settled however it ends."""
        await self.settle_summaries()
        size = request.state.size.tokens
        grant = await self._reserve(request.model, size, request.max_tokens)
        request.max_tokens = grant.max_tokens
        try:
            reply = await proceed(request)
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError | TimeoutError) and not request.usage:
                read = {"input_tokens": size}  # which the provider bills all the same
                request.usage = {**read, "cost": request.model._price(read)}
            await uninterrupted(self._charge(grant, request.usage))
            raise
        if request.is_summary:  # its usage is journalled only later, with the compaction
            self._summaries.append((grant, active.journal))
        else:
            await self._settle(grant, active.journal)
        return reply

    async def settle_summaries(self) -> None:
        while self._summaries:
            await self._settle(*self._summaries.pop())

    async def _reserve(self, model: Model, size: int, max_tokens: int) -> _Grant:
        if not self._limited:
            return _Grant(max_tokens)
        id, pause = new_id(), 0.05

        async def work(sql: Query) -> _Grant | None:
            balances = await _balances(sql, self._user, model)
            if (room := min(b.room(size) for b in balances)) < min(MIN_REPLY, max_tokens):
                raise OverQuota(_SPENT)
            # Half at most, so that no one request holds the whole balance.
            output = int(min(max_tokens, max(room / 2, MIN_REPLY)))
            if any(b.reserved + b.of(size, output) > b.left for b in balances):
                return None
            query = "INSERT INTO reservations VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
            cost = balances[1].of(size, output)
            await sql(query, id, self._user, self._job, self._attempt, size + output, cost)
            return _Grant(output, id)

        while not (grant := await self._db.transact(work, lock=f"quota {self._user}")):
            await asyncio.sleep(pause * random.uniform(0.5, 1))  # for the others to settle
            pause = min(2 * pause, 2)
            await self.settle_summaries()  # of a child that may never ask again
        return grant

    async def _settle(self, grant: _Grant, journal: Journal) -> None:
        """The journalled reply takes the place of its reservation."""

        async def work(sql: Query) -> None:
            await sql("DELETE FROM reservations WHERE id = ?", grant.id)
            await spending.count(self._db, sql, self._job)

        if grant.id:
            await journal.writer.try_to_commit()
            await uninterrupted(self._db.transact(work))

    async def _charge(self, grant: _Grant, usage: Json) -> None:
        """For a request that has left no reply in the journal."""

        async def work(sql: Query) -> None:
            query = "DELETE FROM reservations WHERE id = ? RETURNING id"
            if grant.id and not await sql(query, grant.id):
                return  # an earlier try of this has charged it
            if usage:
                await spending.add(sql, self._user, _today(), [Usage(**usage)])

        if grant.id or usage:
            await self._db.transact(work)


async def admit(sql: Query, user: str, model: Model | None, size: int) -> None:
    """Refuse a run whose first request could not be paid for."""
    balances = await _balances(sql, user, model)
    if any(b.left <= 0 or b.room(size) < MIN_REPLY for b in balances):
        raise over_quota()


def over_quota() -> OverLimit:
    return OverLimit(_SPENT, DAY - time.time() % DAY)


async def forget_lapsed(db: Database) -> None:
    await db.change(f"DELETE FROM reservations WHERE NOT {_STANDS}")


async def by_day(db: Database, user: str | None, days: int) -> list[Json]:
    await spending.catch_up(db, user)
    query = """
        SELECT day, sum(input_tokens), sum(output_tokens), sum(cost), sum(unpriced) FROM usage
        WHERE "user" = coalesce(?, "user") AND day > ? GROUP BY day"""
    today = _today()
    found = {day: rest for day, *rest in await db.select(query, user, today - days)}
    rows = []
    for day in range(today - days + 1, today + 1):
        read, written, cost, unpriced = found.get(day, (0, 0, 0.0, 0))
        date = time.strftime("%Y-%m-%d", time.gmtime(day * DAY))
        tokens = {"input_tokens": int(read), "output_tokens": int(written)}
        rows.append({"day": date, **tokens, "cost": cost, "unpriced_requests": int(unpriced)})
    return rows


async def _balances(sql: Query, user: str, model: Model | None) -> list[_Balance]:
    """Of tokens, and of cost. One statement sees a settlement either whole or not at all."""
    query = f"""
        SELECT tokens_per_day - coalesce(input_tokens + output_tokens, 0), held.tokens,
               cost_per_day - coalesce(usage.cost, 0), held.cost
        FROM users LEFT JOIN usage ON "user" = name AND day = ?,
          (SELECT coalesce(sum(tokens), 0) AS tokens, coalesce(sum(cost), 0) AS cost
           FROM reservations WHERE "user" = ? AND {_STANDS}) AS held
        WHERE name = ?"""
    rows = await sql(query, _today(), user, user)
    tokens, tokens_held, cost, cost_held = rows[0] if rows else (None, 0, None, 0)
    # An unknown price is an error, so it never switches the quota off.
    rates = model._rates if model and cost is not None else Rates()
    return [
        _Balance(math.inf if tokens is None else tokens, float(tokens_held), Rates(1, 1)),
        _Balance(math.inf if cost is None else cost, cost_held, rates),
    ]


def _today() -> int:
    return int(time.time() // DAY)
