"""Notices that wait to be sent to the webhook: one for each time that a job waits or ends.

Triggers in format_3.py write them, in the commit that changes the job, whichever process makes it.
They do so only while a subscription lasts, so a store whose webhook is gone stops collecting them.
"""

from typing import NamedTuple

from plainloop.stores import base
from plainloop.stores.base import Database, among
from plainloop.stores.holders import is_gone


class Notice(NamedTuple):
    id: str
    run: str
    status: str
    created: float
    tries: int  # with this one
    age: float  # in seconds
    session: str
    user: str
    agent: str


class Outbox:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def subscribe(self, seconds: float) -> None:
        query = """
            INSERT INTO outbox_subscription VALUES (1, epoch() + ?)
            ON CONFLICT (id) DO UPDATE SET expires = excluded.expires"""
        await self._db.change(query, float(seconds))

    async def claim(self, holder: str, count: int) -> list[Notice]:
        """Those that are due. Nobody else takes them for as long as a lease lasts."""
        # Looking takes no lock and writes nothing, so an idle service stays cheap.
        if not await self._db.select("SELECT 1 FROM outbox LIMIT 1"):
            return []
        await self._free_those_of_the_dead()
        if not await self._db.select("SELECT 1 FROM outbox WHERE due <= epoch() LIMIT 1"):
            return []
        of_job = "FROM jobs WHERE jobs.id = job"
        query = f"""
            WITH next AS MATERIALIZED (
              SELECT id FROM outbox WHERE due <= epoch()
              ORDER BY due, created LIMIT ?{self._db.skip_locked})
            UPDATE outbox SET holder = ?, due = epoch() + ?, tries = tries + 1
            WHERE id IN (SELECT id FROM next)
            RETURNING id, job, status, created, tries, epoch() - created,
              (SELECT session {of_job}), (SELECT "user" {of_job}), (SELECT agent {of_job})"""
        rows = await self._db.change(query, count, holder, base.LEASE_SECONDS)
        return [Notice(*row) for row in rows]

    async def _free_those_of_the_dead(self) -> None:
        rows = await self._db.select("SELECT DISTINCT holder FROM outbox WHERE holder IS NOT NULL")
        if gone := [holder for (holder,) in rows if is_gone(holder)]:
            query = f"UPDATE outbox SET holder = NULL, due = 0 WHERE holder {among(gone)}"
            await self._db.change(query, *gone)

    async def put_off(self, notice: Notice, seconds: float) -> None:
        query = "UPDATE outbox SET holder = NULL, due = epoch() + ? WHERE id = ? AND tries = ?"
        await self._db.change(query, float(seconds), notice.id, notice.tries)

    async def remove(self, notice: Notice) -> None:
        await self._db.change("DELETE FROM outbox WHERE id = ?", notice.id)
