"""What waits in the service's runs, and who may settle it.

- An operator may settle anything but a sleep.
- A user may decide their own approvals, unless the tool or the service keeps those for operators.
- A user may give a result only to a wait that asks them for one.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from plainloop.core import waits
from plainloop.core.public import public_pending
from plainloop.core.state import Run
from plainloop.core.text import Json
from plainloop.core.values import Pending
from plainloop.runtime import inbox, outside
from plainloop.runtime.loading import last_run
from plainloop.service.accounts import Key
from plainloop.service.errors import Forbidden, NotFound
from plainloop.service.jobs import Job

if TYPE_CHECKING:
    from plainloop.service.runs import Runs

_STILL_WAITS = "The call still waits."


@dataclass
class Decisions:
    runs: "Runs"

    def may_decide(self, caller: Key, pending: Pending) -> bool:
        if pending.decider == "clock":
            return False
        if pending.kind == "approval" and self.runs.operator_approvals:
            return caller.operator
        return caller.operator or pending.decider == "user"

    async def pending(
        self, user: str | None, session: str | None = None
    ) -> list[tuple[Pending, Job]]:
        """The oldest first. Runs that the service did not begin are left out."""
        found = []
        for pending in await inbox.pending(self.runs.store, user, session=session):
            if job := await self._last_begun(pending.user or "", pending.session):
                found.append((pending, job))
        return found

    async def decide(self, caller: Key, id: str, choice: Json) -> Job:
        """`choice` is the arguments of `resume` that take the decision."""
        runs = self.runs
        owner, session = await runs.store.lookups.asker(caller.sees, id) or ("", "")
        if not (job := await self._last_begun(owner, session)):
            raise NotFound("approval")
        if runs.operator_approvals and not caller.operator:
            raise Forbidden("Only an operator may decide approvals here.")
        chosen = inbox.decisions(**choice, by=caller.user)
        context = await runs.context(owner, session, _STILL_WAITS)
        _, run = await inbox.check(runs.store, runs.runner(job.agent), context, chosen)
        asked = next(one for one in public_pending(run, session, owner) if one.id == id)
        if not self.may_decide(caller, asked):
            raise Forbidden(f"Only an operator may decide a call of {asked.name}.")
        return await self._post(job, chosen)

    async def give(
        self, caller: Key, session: str, id: str, value: Any, user: str | None = None
    ) -> Job:
        """`id` may be the name of a flow's step. An operator then names the session's `user`."""
        runs = self.runs
        owner = caller.sees or user or await self._owner_of(session, id) or caller.user
        run = await last_run(runs.store, owner, session)
        if not (run and (job := await self._job_of(run, owner, session))):
            raise NotFound("session")
        self._check_giver(caller, run, id, job)  # before the value meets any of the agent's code
        context = await runs.context(owner, session, _STILL_WAITS)
        signature = inbox.signature_of(caller.user)
        _, run, given = await outside.checked_results(
            runs.store, runs.runner(job.agent), context, {id: value}, signature
        )
        self._check_giver(caller, run, id, job)  # the name of a step may mean another wait by now
        return await self._post(job, given)

    def _check_giver(self, caller: Key, run: Run, name: str, job: Job) -> None:
        id = outside.id_of(run, name)
        asked = [one for one in public_pending(run, job.session, job.user) if one.id == id]
        # Until a call waits, it has not said that the user may answer.
        if not (self.may_decide(caller, asked[0]) if asked else caller.operator):
            raise Forbidden("Only an operator may give this result.")

    async def _post(self, job: Job, decisions: dict[str, Json]) -> Job:
        await self.runs.jobs.reopen(job, 0, decisions)
        self.runs.wake()
        return replace(job, status="queued")

    async def _owner_of(self, session: str, id: str) -> str | None:
        """The id of a call that has not waited yet is in no index, but its job is active."""
        store = self.runs.store
        for user in await self.runs.jobs.users_active_in(session):
            run = await last_run(store, user, session)
            if run and id in waits.expected(run):
                return user
        asker = await store.lookups.asker(None, id)
        return asker[0] if asker and asker[1] == session else None

    async def _last_begun(self, user: str, session: str) -> Job | None:
        """The job of the journal's last run, if it has one. A later job may never have begun."""
        run = await last_run(self.runs.store, user, session)
        return await self._job_of(run, user, session) if run else None

    async def _job_of(self, run: Run, user: str, session: str) -> Job | None:
        if run.key is None:
            return None
        jobs = await self.runs.jobs.find(user=user, session=session, key=run.key)
        return jobs[0] if jobs else None
