"""What users do with runs: submit, look at, cancel, resume and fork them."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from plainloop.core.apply import fold
from plainloop.core.records import Record
from plainloop.core.state import Run, State
from plainloop.core.text import Json, dumps, estimate_tokens, shorten, words_of
from plainloop.core.values import Result, Usage
from plainloop.errors import UsageError
from plainloop.inspection import copies
from plainloop.providers.model import Model
from plainloop.runtime import cancelling
from plainloop.runtime.active import Caller
from plainloop.runtime.config import AgentConfig
from plainloop.runtime.history import too_late
from plainloop.runtime.journal import new_id
from plainloop.runtime.loading import last_run, load, run_of, run_with_key
from plainloop.runtime.runner import Runner, family
from plainloop.runtime.runs import result_of
from plainloop.runtime.screening import screened, screens
from plainloop.service import quota
from plainloop.service.accounts import Key
from plainloop.service.decisions import Decisions
from plainloop.service.errors import Conflict, NotFound
from plainloop.service.feeds import Feeds
from plainloop.service.jobs import Job, Jobs, RequestKey
from plainloop.service.steering import Steering
from plainloop.service.user_code import reporting, value_of
from plainloop.stores import accepted
from plainloop.stores.base import Damaged, Query
from plainloop.stores.store import Store
from plainloop.typed.content import jsonable
from plainloop.typed.context import Context


@dataclass
class Runs:
    runners: Mapping[str, Runner]
    store: Store
    jobs: Jobs
    feeds: Feeds
    deps: Callable[[str], Any]
    wake: Callable[[], None]  # some worker
    operator_approvals: bool

    def runner(self, name: str) -> Runner:
        if name not in self.runners:
            raise NotFound(f"agent. There are: {', '.join(self.runners)}")
        return self.runners[name]

    @property
    def decisions(self) -> Decisions:
        return Decisions(self)

    async def context(self, user: str, session: str, consequence: str) -> Context:
        """For the agent's code that runs in a request, and not in a worker."""
        with reporting("deps", consequence):
            return Context(session, user, await value_of(self.deps, user), "")

    async def submit(
        self,
        caller: Key,
        agent: str,
        message: Json,
        session: str | None,
        request_key: str | None,
        *,
        steer: bool = False,
    ) -> Job:
        """With `steer`, it gives the session's active or waiting run, if there is one to join."""
        user, runner = caller.user, self.runner(agent)
        body = request_key and hashlib.sha256(dumps([agent, session, message]).encode()).hexdigest()
        request = request_key, body
        steering = Steering(self.store, self.jobs, user, session, request) if session else None
        if request_key and (known := await self._known(user, request, steering)):
            return known  # before its hooks see the message a second time
        if session and "history" in message and await self._exists(user, session):
            raise Conflict(str(too_late(session)))

        id = _job_id()
        is_named = bool(session)
        session = session or new_id()
        message = await self._screened(runner, message, user, session)
        job = Job(id, user, agent, session, id, "queued", shorten(words_of(message), 200))

        async def admit(sql: Query) -> None:
            await quota.admit(sql, user, *_first_request(runner, message))

        join = None
        if steer and steering:
            read = (await load(self.store, user, session)).steered
            join = partial(steering.join, unused=job, message=message, read=read)
        limited = caller.tokens_per_day or caller.cost_per_day
        job = await self.jobs.add(
            job, message, request, admit if limited else None, join, is_named=is_named
        )
        self.wake()
        return job

    async def _known(self, user: str, request: RequestKey, steering: Steering | None) -> Job | None:
        known = await self.jobs.known(user, request)
        if steering and not known:
            return await steering.known(self.store.db.select)
        return known

    async def _exists(self, user: str, session: str) -> bool:
        if await accepted.active_key(self.store.db.select, user, session):
            return True
        return bool(await self.store.read_run(user, session))

    async def _screened(self, runner: Runner, message: Json, user: str, session: str) -> Json:
        """The queue stores a message before any worker sees it, so it is checked here."""
        has_hooks = any(screens(member, Caller(), message) for member in family(runner))
        if not (has_hooks or "files" in message):
            return message
        context = await self.context(user, session, "The run was not accepted.")
        state = await load(self.store, user, session)
        runner = await runner.holding(state, context)
        return await screened(runner, message, "user", Caller(context.deps), context, state.shared)

    async def job(self, id: str, user: str | None = None) -> Job:
        if not (found := await self.jobs.find(id=id, user=user)):
            raise NotFound("run")
        return found[0]

    async def describe(
        self, job: Job, records: list[Record] | None = None
    ) -> tuple[Json, int | None]:
        """Its Result as JSON, and the position of its end if the journal has one."""
        if records is None:
            run = await self._run_of(job)
        else:
            run = await run_of(records, job.session)
        result: Result[Any] = Result(
            "cancelled", None, job.session, Usage(), [], reason="cancelled"
        )
        if run:
            try:
                result = result_of(self.runners.get(job.agent), run, job.session, job.user)
            except UsageError:  # its output type has changed since
                result = result_of(None, run, job.session, job.user)
            decided = await self.store.inbox(job.user, job.session, run.undecided)
            result = replace(result, pending=[p for p in result.pending if p.id not in decided])
        shown = as_json(job, result)
        if job.is_active:
            return shown | {
                "status": job.status,
                "output": None,
                "reason": None,
                "detail": None,
            }, None
        if job.error:
            return shown | {"status": "failed", "reason": "error", "detail": job.error}, None
        if run and run.end and result.status != job.status:
            await self.jobs.correct(job, result.status)
        return shown, run.end_seq if run and run.end else None

    async def refreshed(self, job: Job) -> Job:
        """Only a waiting run can change with no worker's help."""
        if job.status != "waiting":
            return job
        try:
            return replace(job, status=(await self.describe(job))[0]["status"])
        except Damaged:  # which must not hide the other runs of a list
            return job

    async def cancel(self, job: Job, by: str) -> Job:
        await cancelling.cancel(self.store, job.user, job.session, by, job.key)
        return await self.job(job.id)

    async def resume(self, job: Job) -> Job:
        run = await self._run_of(job)
        last = await last_run(self.store, job.user, job.session)
        if run and last and run.key != last.key:
            raise Conflict("Only a session's last run can be resumed.")
        if job.is_active or (run and run.end and run.end["status"] in ("done", "waiting")):
            return job
        self.runner(job.agent)  # or it would stay in the queue, and keep its session busy
        await self.jobs.reopen(job, run.end_seq if run else 0, {})
        self.wake()
        return replace(job, status="queued")

    async def fork(self, user: str, session: str, records: list[Record], step: int | None) -> Job:
        """Each copied run gets a job of its own, by which it is shown, forked or resumed."""
        kept = records if step is None else copies.up_to_step(records, step)
        copy = copies.branch(kept, session, {}, imported=False)
        runs, name = fold(copy).runs, new_id()
        sources = {job.key: job for job in await self.jobs.of_session(user, session)}
        if runs[-1].key not in sources:
            raise Conflict("That run was not made by the service. Fork it with the command line.")
        await self.store.create(user, name, copy)
        for run in runs:
            if source := sources.get(run.key or ""):
                id = _job_id()
                status = run.end["status"] if run.end else "cancelled"
                job = Job(id, user, source.agent, name, source.key, status, source.title)
                await self.jobs.add_ended(job)
        return job

    async def _run_of(self, job: Job) -> Run | None:
        return await run_with_key(self.store, job.user, job.session, job.key)


def as_json(job: Job, result: Result[Any]) -> Json:
    """`agent` is the name that the service knows it by, even after a handoff."""
    shown = jsonable(result)
    shown["answered_by"] = shown.pop("agent")
    return {"id": job.id, "agent": job.agent, "user": job.user, **shown}


def _job_id() -> str:
    return f"run_{new_id()}{new_id()}"


def _first_request(runner: Runner, message: Json) -> tuple[Model | None, int]:
    """Its model if that is known, and its size without the session's history."""
    size = estimate_tokens(message["text"] + dumps(message.get("earlier", [])))
    size += sum(estimate_tokens(turn["text"]) for turn in message.get("history", ()))
    size += sum(estimate_tokens(file.get("text", "")) for file in message.get("files", ()))
    if not (isinstance(runner, AgentConfig) and isinstance(runner.model, Model)):
        return None, size
    return runner.model, size + runner.outline(State()).state.size.estimate
