"""The operations of World that steer, wait, race a deadline and wake what is due."""

import asyncio
import time

from support.shop import effects

from simulation.agent import DEADLINE_SECONDS

_WATCH_SECONDS = 0.6  # after which a run is taken to have been refused, replaced or killed


class Conversations:
    async def steer(self, chance):
        """One sender has up to three things to say. With keys, a queue delivers them thrice."""
        session, sender = chance.choice("abcdef"), next(self.numbers)
        notes = [f"note-{sender}-{n}" for n in range(chance.randint(1, 3))]
        options = {"notes": notes, "session": session, "user": self.user}
        self.witnesses.sent |= dict.fromkeys(notes, session)

        async def over_http():
            """A client that hears nothing sends the same again. Any other refusal ends it."""
            for note in notes:
                body = {"agent": "shop", "input": note, "session": session, "steer": True}
                for _ in range(chance.randint(1, 2)):
                    once = {"Idempotency-Key": note}
                    status, _ = await self._http(chance, "POST", "runs", body, once)
                    self.witnesses.steered(note, status)
                if status != 202:
                    return

        async def send(keyed):
            answers = await self._library(chance, "steer", keyed=keyed, **options) or []
            for note, answer in zip(notes, answers, strict=False):
                self.witnesses.steered(note, self._heard(answer))

        if chance.random() < 0.3:
            await self._submit(chance, self._task(chance), session)
        self.counts[f"steer when {await self._state_of(session)}"] += 1
        if chance.random() < 0.3:
            return await over_http()
        if chance.random() < 0.5:
            return await send(keyed=False)
        await asyncio.gather(send(keyed=True), send(keyed=True))
        await send(keyed=True)

    async def call_back(self, chance):
        """A tool hands out its id. Two results come at once, at any time, and then a third."""
        task = self._task() + chance.choice(["-ask", "-ring"])

        async def answer(session):
            if not (id := await _watch(lambda: _id_handed_out(task))):
                return
            delay = chance.choice([0, 0, 0.5, 1, 1.5]) * DEADLINE_SECONDS
            await asyncio.sleep(delay)
            await asyncio.gather(*(self._give(chance, task, session, id) for _ in range(2)))
            await self._give(chance, task, session, id)

        await self._begin_and(chance, task, answer)

    async def race_a_deadline(self, chance):
        task = self._task() + "-bid"

        async def decide(session):
            if item := await _watch(lambda: self._pending_for(task)):
                left = min(item.expires - self._now(), DEADLINE_SECONDS)  # the clock may step
                await asyncio.sleep(left - chance.uniform(-0.02, 0.1))
                waking = self._library(chance, "resume", session=session, user=self.user)
                await asyncio.gather(self._decide(chance, item), waking)

        await self._begin_and(chance, task, decide)

    async def resume_what_is_due(self, chance):
        await self._command("resume", "--due")

    async def _begin_and(self, chance, task, meanwhile):
        """Half get a session of their own, where no other message ends the wait."""
        session = chance.choice([task, chance.choice("abcdef")])
        if chance.random() < 0.5:
            beginning = self._submit(chance, task, session)
        else:
            beginning = self._library(chance, "message", task=task, session=session, user=self.user)
        await asyncio.gather(beginning, meanwhile(session))

    async def _give(self, chance, task, session, id):
        value = f"value-{next(self.numbers)}"
        if chance.random() < 0.2:
            answer = await self._command("answer", id, value)
        elif chance.random() < 0.3:
            body = {"session": session, "id": id, "value": value}
            operator = {"Authorization": f"Bearer {self.operator_key}"}
            answer, _ = await self._http(chance, "POST", "results", body, operator)
        else:
            options = {"session": session, "user": self.user, "results": {id: value}}
            answer = await self._library(chance, "resume", **options)
        self.counts[f"result {self.witnesses.gave(task, session, value, answer)}"] += 1

    async def _pending_for(self, task):
        waiting = await asyncio.to_thread(self.sessions.pending, user=self.user)
        return next((item for item in waiting if item.arguments["task"] == task), None)

    async def _state_of(self, session):
        query = """SELECT 1 FROM jobs WHERE "user" = ? AND session = ? AND status = 'queued'"""
        if await self.journals.db.select(query, self.user, session):
            return "queued"
        listed = await asyncio.to_thread(self.sessions.list, user=self.user)
        status = next((info.status for info in listed if info.id == session), None)
        return status if status in ("running", "waiting", "interrupted") else "idle"


async def _id_handed_out(task):
    waits = (f"ask {task} ", f"ring {task} ")
    return next((line.split()[2] for line in effects() if line.startswith(waits)), None)


async def _watch(look):
    deadline = time.monotonic() + _WATCH_SECONDS
    while time.monotonic() < deadline:
        if found := await look():
            return found
        await asyncio.sleep(0.02)
    return None
