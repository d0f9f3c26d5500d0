"""What the actors are told to do, and what is done to them, one round at a time."""

import asyncio
import itertools
import random
import re
import signal
import time
from collections import Counter, namedtuple
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
from support.replies import use
from support.samples import sql
from support.shop import effects

from plainloop import Sessions
from plainloop.core import waits
from plainloop.runtime.loading import last_run, run_with_key
from plainloop.server import Keys
from plainloop.stores import open_store
from simulation import checks
from simulation.actors import LEASE_SECONDS, Actor, processes
from simulation.agent import CONTEXT
from simulation.conversations import Conversations
from simulation.witnesses import Witnesses, speaker

ROLES = "library", "library", "library", "command line", "service", "service"
ROUND_SECONDS = 1.0  # over which a round's operations and faults begin
SETTLE_SECONDS = 60
ROUNDS_A_USER = 5  # long enough for snapshots and compactions

# How often each is chosen.
OPERATIONS = {
    "message": 5,
    "submit": 5,
    "repeat_a_key": 2,
    "decide": 6,
    "resume": 1,
    "cancel": 1,
    "abandon": 2,
    "delete": 1,
    "steer": 4,
    "call_back": 2,
    "race_a_deadline": 2,
    "resume_what_is_due": 1,
}
FAULTS = {"kill": 4, "deploy": 2, "pause": 9, "step_the_clock": 4}
# What a task asks for after its read and its send.
ENDINGS = {"": 4, "-pay": 5, "-hand": 2, "-hand-pay": 1, "-bid": 1, "-hand-ring": 1, "-ask-pay": 1}

Effect = namedtuple("Effect", "kind task key agent session")


def reply(request):
    """Each task is a read, a send and what its name adds. No call is asked for twice."""
    texts = [message["content"] or "" for message in reversed(request.messages)]
    unanswered = itertools.takewhile(lambda text: text.startswith(("task-", "note-")), texts)
    task = next((text for text in unanswered if text.startswith("task-")), None)
    if not task:
        return "Finished. " * 20
    handoff = use("to_desk" if speaker(request.messages) == "shop" else "to_shop")
    kinds = ["read", "send", *task.split("-")[2:]]
    return [handoff if kind == "hand" else use(kind, task=task) for kind in kinds]


@asynccontextmanager
async def simulating(provider, store, seed, sabotage=None):
    provider.script(otherwise=reply)
    world = World(provider, str(store), seed, sabotage)
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)) as http:
        world.http = http
        world.actors = [Actor(role, world) for role in ROLES]
        try:
            yield world
        finally:
            for actor in world.actors:
                actor.kill()
                if actor.listener:
                    actor.listener.close()


class World(Conversations):
    def __init__(self, provider, store, seed, sabotage):
        self.provider, self.store, self.sabotage = provider, store, sabotage
        self.chance, self.numbers = random.Random(seed), itertools.count()
        self._plan = random.Random(seed)  # which no timing draws from
        self.clock, self.version = processes.RawValue("d", 0.0), 0
        self.sessions, self.journals = Sessions(store), open_store(store)
        self.found, self.counts, self.rounds = [], Counter(), 0
        self.keyed, self.asked_to_cancel = set(), set()
        self.accepted, self.effects = [], []
        self._stepping = asyncio.Lock()

    def environment(self):
        url = f"{self.provider.url}/v1"
        return {"VERSION": str(self.version), "MODEL_URL": url, "STORE": self.store}

    async def round(self, operations=30, faults=20):
        """Afterwards `found` lists every guarantee that was broken."""
        if self.rounds % ROUNDS_A_USER == 0:
            self.user, self.effects, self.witnesses = f"user{self.rounds}", [], Witnesses()
            self.loses_journals = self.rounds % 10 == 0
            self.key = await asyncio.to_thread(Keys(self.store).create, self.user)
            self.operator_key = await asyncio.to_thread(
                Keys(self.store).create, self.user, operator=True
            )
        self.rounds += 1
        chosen = [
            *self._plan.choices(list(OPERATIONS), OPERATIONS.values(), k=operations),
            *self._plan.choices(list(FAULTS), FAULTS.values(), k=faults),
        ]

        async def later(name, chance):
            await asyncio.sleep(chance.uniform(0, ROUND_SECONDS))
            self.counts[name] += 1
            await getattr(self, name)(chance)

        work = [later(name, random.Random(self._plan.random())) for name in chosen]
        async with asyncio.timeout(SETTLE_SECONDS):
            await asyncio.gather(*work)
        await self._settle()
        await self._check()

    # Operations

    async def message(self, chance):
        task, session = self._task(chance), self._session(chance)
        if chance.random() < 0.25:
            return await self._command("run", task, "--session", session)
        await self._library(chance, "message", task=task, session=session, user=self.user)

    async def submit(self, chance):
        await self._submit(chance, self._task(chance), self._session(chance))

    async def _submit(self, chance, task, session):
        body = {"agent": "shop", "input": task, "session": session}
        once = {"Idempotency-Key": body["input"]}
        # A key is erased with its session, and a repeat after that is rightly a new run.
        count = 1 if body["session"] == "doomed" else chance.randint(1, 2)
        tries = [self._http(chance, "POST", "runs", body, once) for _ in range(count)]
        ids = {answer["id"] for status, answer in await asyncio.gather(*tries) if status == 202}
        self.accepted += [(id, body["input"], body["session"]) for id in ids]

    async def repeat_a_key(self, chance):
        """A queue gives one message to several callers at once, and then once more."""
        self.keyed.add(task := self._task(chance))
        options = {"task": task, "key": task, "user": self.user}
        await asyncio.gather(*(self._library(chance, "message", **options) for _ in range(3)))
        await self._library(chance, "message", **options)

    async def decide(self, chance):
        waiting = await asyncio.to_thread(self.sessions.pending, user=self.user)
        if not waiting:
            return
        item = chance.choice(waiting)
        if item.kind == "approval":
            await self._decide(chance, item)
        elif item.session != "doomed":  # where a result may rightly never be shown
            await self._give(chance, item.arguments["task"], item.session, item.id)

    async def _decide(self, chance, item):
        """Several people decide at once. Nobody approves what may already have happened."""

        async def one(way, word):
            if way == "command line":
                answer = await self._command(word, item.id)
            elif way == "service":
                path = f"approvals/{item.id}"
                answer, _ = await self._http(chance, "POST", path, {"decision": word})
            else:
                choice = {word: {item.id: "No"}, "impostor": way == "impostor"}
                answer = await self._library(chance, "resume", session=item.session, **choice)
            self.counts[f"{item.name} {self.witnesses.chose(item, word, answer)}"] += 1

        ways = chance.sample(["command line", "service", "library", "library", "impostor"], 2)
        words = ["deny"] if item.in_doubt else ["approve", "approve", "approve", "deny"]
        await asyncio.gather(*(one(way, chance.choice(words)) for way in ways))

    async def resume(self, chance):
        if chance.random() < 0.3:
            return await self._command("resume", self._session(chance))
        await self._library(chance, "resume", session=self._session(chance), user=self.user)

    async def cancel(self, chance):
        self.asked_to_cancel.add((self.user, session := self._session(chance)))
        way, runs = chance.randrange(3), [id for id, _, at in self.accepted if at == session]
        if way == 0 and runs:
            await self._http(chance, "POST", f"runs/{runs[-1]}/cancel")
        elif way == 1:
            await self._command("cancel", session)
        else:
            await self._library(chance, "cancel", session=session, user=self.user)

    async def abandon(self, chance):
        task = self._task()  # with no payment, whose approval could rightly start it again
        options = {"task": task, "session": task, "user": self.user}
        status = await self._library(chance, "abandon", after=chance.uniform(0, 0.05), **options)
        if status in ("running", "interrupted"):
            self.found.append(f"a cancelled task left its run {status}: {task}")

    async def delete(self, chance):
        way = chance.randrange(3)
        if way == 0:
            await self._http(chance, "DELETE", "sessions/doomed")
        elif way == 1:
            await self._command("sessions", "--delete", "doomed")
        else:
            await self._library(chance, "delete", session="doomed", user=self.user)

    # Faults

    async def kill(self, chance):
        actor = chance.choice(self.actors)
        actor.kill()
        actor.start()

    async def deploy(self, chance):
        """One process gets the new code, and works beside others that have older code."""
        self.version += 1
        await self.kill(chance)

    async def pause(self, chance):
        actor = chance.choice(self.actors)
        actor.signal(signal.SIGSTOP)
        outlasts_a_lease = chance.random() < 0.04
        await asyncio.sleep(1.2 * LEASE_SECONDS if outlasts_a_lease else chance.uniform(0, 0.2))
        actor.signal(signal.SIGCONT)

    async def step_the_clock(self, chance):
        await self._set_clock(chance.choice([0, 60, 120, -3600]))

    def _now(self):
        return time.time() + self.clock.value

    async def _set_clock(self, seconds_ahead):
        self.clock.value = seconds_ahead
        if "://" in self.store:
            now = f"SELECT date_part(''epoch'', statement_timestamp()) + {self.clock.value}"
            function = f"FUNCTION epoch() RETURNS float8 LANGUAGE sql STABLE AS '{now}'"
            async with self._stepping:
                await asyncio.to_thread(sql, self.store, f"CREATE OR REPLACE {function}")

    # After each round

    async def _settle(self):
        """Every run that a service has accepted comes to an end, with no further help.

        So does each of their deadlines. The clock is put forward to those that are yet to come.
        """
        give_up = time.monotonic() + SETTLE_SECONDS
        while True:
            active, deadlines = await self._unsettled()
            if not (active or deadlines):
                return
            if time.monotonic() > give_up:
                fault = f"stranded runs: {active}" if active else f"never woken: {deadlines}"
                return self.found.append(fault)
            if deadlines and max(deadlines.values()) > self._now():
                await self._set_clock(max(deadlines.values()) - time.time())
            await asyncio.sleep(0.05)

    async def _unsettled(self):
        """The active jobs, and the deadlines of the rest: by the journals, not by their index."""
        select, deadlines = self.journals.db.select, {}
        active = "SELECT id, key FROM jobs WHERE status IN ('queued', 'running')"
        if jobs := await select(active):
            return jobs, {}
        jobs = await select('SELECT key, session FROM jobs WHERE "user" = ?', self.user)
        for session in set(dict(jobs).values()):
            run = await last_run(self.journals, self.user, session)
            if run and run.key in dict(jobs) and run.is_unfinished:
                deadlines |= waits.deadlines(run)
        return await select(active), deadlines  # one may have been woken meanwhile

    async def _check(self):
        await self._check_service_runs()
        listed = await asyncio.to_thread(self.sessions.list, user=self.user)
        for info in self.chance.sample(listed, min(2, len(listed))):
            await self._check_next_message(info.id)
        if self.rounds % ROUNDS_A_USER == 0:
            await self._check_nothing_is_lost()
        await self._settle()

        new = [Effect(*line.split()) for line in effects()]
        Path("effects.log").write_text("")
        self.effects += new
        self._hear_witnesses()
        self.found += checks.of_effects(self.effects, self.keyed)
        self.found += self.witnesses.of_results()
        self.found += self.witnesses.of_decisions(self.effects)
        for session in {*"abcdef", *(effect.session for effect in new)} - {"doomed"}:
            records = await self.journals.read(self.user, session)
            own = [effect for effect in self.effects if effect.session == session]
            faults = [*checks.of_journal(records, own), *self.witnesses.of_journal(records)]
            self.found += [f"{fault} in {session}" for fault in faults]
        if self.rounds % ROUNDS_A_USER == 0:
            await self._count_what_happened()

        begun = {task for request in self.provider.requests for task in _tasks_in(request)}
        for id, task, session in self.accepted:
            if task not in begun and (self.user, session) not in self.asked_to_cancel:
                status, _ = await self._http(self.chance, "GET", f"runs/{id}")
                if status == 404:
                    self.found.append(f"an accepted run was erased unrun: {task}")
        self.found += [f"an invalid request: {why}" for why in self.provider.refused]
        self.counts.update(effect.kind for effect in new)
        self.accepted.clear()
        self.provider.requests.clear()

    def _hear_witnesses(self):
        with suppress(FileNotFoundError):
            self.witnesses.accepted.update(Path("posted.log").read_text().split())
            Path("posted.log").unlink()
        requests = self.provider.requests
        self.found += {
            fault for one in requests for fault in self.witnesses.of_request(one.messages)
        }

    async def _check_nothing_is_lost(self):
        """Whatever was accepted reaches the model, at the latest with the next message."""
        self._hear_witnesses()
        for session in set(self.witnesses.unseen().values()):
            await self._check_next_message(session)
        self._hear_witnesses()
        if unseen := self.witnesses.unseen():
            self.found.append(f"accepted, and never shown to the model: {unseen}")

    async def _count_what_happened(self):
        """To show that the races went each way."""
        self.counts["steering messages"] += len(self.witnesses.accepted)
        for info in await asyncio.to_thread(self.sessions.list, user=self.user):
            self.counts.update(checks.happenings(await self.journals.read(self.user, info.id)))

    async def _check_service_runs(self):
        """None is left interrupted, and each step of theirs is counted once."""
        select, spent, unrecorded = self.journals.db.select, 0, 0
        jobs = await select('SELECT session, key FROM jobs WHERE "user" = ?', self.user)
        for session, key in jobs:
            if run := await run_with_key(self.journals, self.user, session, key):
                spent += run.usage.input_tokens
                if any(record.data.get("status") == "cancelled" for record in run.records):
                    unrecorded += CONTEXT  # a request that is cut off is charged too
                if not run.end:
                    self.found.append(f"a service's run was left interrupted: {key} in {session}")
        days = await select('SELECT input_tokens FROM usage WHERE "user" = ?', self.user)
        counted = sum(tokens for (tokens,) in days)
        if counted < spent or (counted > spent + unrecorded and not self.loses_journals):
            self.found.append(f"{counted} tokens are counted, and the journals have {spent}")

    async def _check_next_message(self, session):
        options = {"task": self._task(), "session": session, "user": self.user}
        deadline = time.monotonic() + 4 * LEASE_SECONDS
        while (answer := await self._library(self.chance, "message", **options)) != "done":
            # A service may just have taken up a run that was left interrupted.
            if not str(answer).startswith("SessionBusy") or time.monotonic() > deadline:
                return self.found.append(f"the next message to {session} gave {answer}")

    # Reaching the actors

    def _task(self, chance=None):
        endings = chance.choices(list(ENDINGS), ENDINGS.values()) if chance else [""]
        return f"task-{next(self.numbers)}{endings[0]}"

    def _session(self, chance):
        return chance.choice([*"abcdef", "doomed" if self.loses_journals else "g"])

    def _any(self, chance, role):
        return chance.choice([actor for actor in self.actors if actor.role == role])

    async def _library(self, chance, name, **arguments):
        return self._heard(await self._any(chance, "library").order(name, **arguments))

    async def _command(self, *words):
        actor = self._any(self.chance, "command line")
        return self._heard(await actor.order("", words=[*words, "--user", self.user]))

    def _heard(self, answer):
        if str(answer).startswith(("unexpected", "StoreError", "Damaged", "ModelError")):
            self.found.append(answer)
        return answer

    async def _http(self, chance, method, path, body=None, headers=()):
        port = self._any(chance, "service").listener.getsockname()[1]
        headers = {"Authorization": f"Bearer {self.key}", **dict(headers)}
        url = f"http://127.0.0.1:{port}/v1/{path}"
        with suppress(aiohttp.ClientError):  # the service was killed
            async with self.http.request(method, url, json=body, headers=headers) as response:
                answer = await response.json(content_type=None)
                if response.status >= 500:
                    self.found.append(f"HTTP {response.status} for {method} {path}: {answer}")
                return response.status, answer
        return None, None


def _tasks_in(request):
    return re.findall(r"task-\d+(?:-[a-z]+)*", request.last)
