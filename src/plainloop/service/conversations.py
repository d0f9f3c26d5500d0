"""A session's turns, some at a time, at a cost that does not grow with the session."""

import json
from dataclasses import dataclass

from plainloop.core.records import Record
from plainloop.core.text import Json
from plainloop.core.values import Usage
from plainloop.inspection import attachments, turns
from plainloop.runtime.loading import run_of
from plainloop.service.errors import NotFound
from plainloop.service.jobs import Job
from plainloop.service.runs import Runs
from plainloop.stores import catalogue
from plainloop.stores.base import SESSION, Damaged
from plainloop.stores.catalogue import Entry, Wanted

END = 2**62  # past any record
_JOBS = 'FROM jobs WHERE "user" = ? AND session = ?'
_NOT_DONE = "status IN ('queued', 'running', 'waiting', 'stopped', 'failed', 'cancelled')"


@dataclass(frozen=True)
class Conversation:
    runs: Runs
    user: str
    session: str

    async def page(self, limit: int, *, since: int = 0, before: int = END) -> Json:
        """The last turns that begin from `since` on and before `before`, the oldest first."""
        entry = await self._entry()
        query = f"""SELECT seq FROM events WHERE session = {SESSION} AND type = 'start'
            AND seq >= ? AND seq < ? ORDER BY seq DESC LIMIT ?"""
        starts = [seq for (seq,) in await self._select(query, since, before, limit)]
        records = []
        if starts:
            records = await self.runs.store.skim(self.user, self.session, starts[-1], before)
        is_latest = before == END
        is_lost = bool(entry and entry.status == "interrupted")
        shown = [
            await self._turn(own, is_lost=is_lost or not (is_latest and own[-1] is records[-1]))
            for own in self._split(records)
        ]
        unbegun = await self._unbegun(shown) if is_latest else None
        if not (entry or unbegun):
            if await self._entry():  # a worker began it after the journal was read
                return await self.page(limit, since=since, before=before)
            raise NotFound("session")
        return {
            "session": described(entry) if entry else None,
            "turns": shown,
            "has_earlier": bool(starts) and starts[-1] > 1,
            "next": unbegun,
            "unread": await self._unread(records) if is_latest else [],
        }

    async def ask(self, id: str) -> Json:
        """An approval or a wait, with what has become of it."""
        seq = await self.runs.store.lookups.position(self.user, self.session, "approval", id)
        query = f"""SELECT seq FROM events WHERE session = {SESSION} AND type = 'start'
            AND seq > ? ORDER BY seq LIMIT 1"""
        if seq:
            following = await self._select(query, seq)
            page = await self.page(1, before=following[0][0] if following else END)
            for turn in page["turns"]:
                for item in turns.everything_in(turn["items"]):
                    for ask in item.get("asks", ()):
                        if ask["id"] == id:
                            return dict(ask)
        raise NotFound("approval or wait")

    async def version(self) -> object:
        """It differs whenever the latest page does."""
        query = f"""
            SELECT count(*), max(updated), (SELECT max(seq) FROM events WHERE session = {SESSION}),
              (SELECT count(*) FROM inbox WHERE session = {SESSION})
            {_JOBS} AND {_NOT_DONE}"""
        return await self._select(query, *(self.user, self.session) * 2), await self._entry()

    async def _select(self, query: str, *values: object) -> list[tuple[int, ...]]:
        """The query's first two values are the user and the session."""
        rows = await self.runs.store.db.select(query, self.user, self.session, *values)
        return [tuple(row) for row in rows]

    async def _entry(self) -> Entry | None:
        found = await catalogue.find(self.runs.store.db, Wanted(self.user, self.session), 1)
        return found[0] if found else None

    def _split(self, records: list[Record]) -> list[list[Record]]:
        runs: list[list[Record]] = []
        for record in records:
            if record.type == "start" or not runs:
                runs.append([])
            runs[-1].append(record)
        return runs

    async def _turn(self, records: list[Record], *, is_lost: bool) -> Json:
        run = await run_of(records, self.session)
        assert run
        posted = {}
        if run.undecided:
            posted = await self.runs.store.inbox(self.user, self.session, run.undecided)
        try:
            turn = turns.turn(run, records, posted, is_lost=is_lost and not run.end)
        except (LookupError, TypeError) as error:
            raise Damaged(self.session, "its records do not fit together") from error
        job = await self._job(run.key) if run.key else None
        turn |= {"run": job and job.id, "served_as": job and job.agent}
        if job and job.is_active and turn["status"] != "interrupted":
            turn |= {"status": job.status, "reason": None, "detail": None}
        elif job and job.error:
            turn |= {"status": "failed", "reason": "error", "detail": job.error}
        return turn

    async def _job(self, key: str) -> Job | None:
        found = await self.runs.jobs.find(user=self.user, session=self.session, key=key)
        return found[0] if found else None

    async def _unbegun(self, shown: list[Json]) -> Json | None:
        """The turn of a message that is still in the queue, or that never came out of it."""
        query = f"SELECT key {_JOBS} AND {_NOT_DONE} ORDER BY created DESC LIMIT 1"
        rows = await self.runs.store.db.select(query, self.user, self.session)
        job = await self._job(rows[0][0]) if rows else None
        if not job or any(turn["run"] == job.id for turn in shown):
            return None
        if await self.runs.store.lookups.position(self.user, self.session, "run", job.key):
            return None  # it is an earlier turn's
        if not job.is_active and shown and job.created < shown[-1]["time"]:
            return None  # a later message has taken its place
        return {
            "run": job.id,
            "served_as": job.agent,
            "time": job.created,
            "status": job.status,
            "detail": job.error,
            "usage": vars(Usage()),
            "items": [{"kind": "message", "seq": 0, "text": job.title, "files": []}],
        }

    async def _unread(self, records: list[Record]) -> list[Json]:
        """Messages that were sent to a run, and that it has not come to yet."""
        query = f"""SELECT data FROM inbox WHERE session = {SESSION}
            AND id LIKE 'steer%' AND data != '{{}}' ORDER BY id"""
        rows = await self.runs.store.db.select(query, self.user, self.session)
        read = max((record.data.get("steer", 0) for record in records), default=0)
        messages = (json.loads(data) for (data,) in rows)
        return [
            {"steer": one["steer"], "text": one["text"], "files": len(attachments.attachments(one))}
            for one in messages
            if one["steer"] > read
        ]


def described(entry: Entry) -> Json:
    return {name: value for name, value in vars(entry).items() if name != "row"}
