"""Many SQLite transactions in one commit, which is most of what a small one costs."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from sqlite3 import Connection, Error
from typing import Any, NamedTuple

Work = Callable[[Connection], Any]


class _Member(NamedTuple):
    work: Work
    sync: bool
    outcome: asyncio.Future[Any]


class Group:
    def __init__(self, commit: Callable[[Work, bool], Awaitable[Any]]) -> None:
        self.loop, self._commit = asyncio.get_running_loop(), commit
        self._members: list[_Member] = []
        self._task: asyncio.Task[None] | None = None

    def join(self, work: Work, sync: bool) -> asyncio.Future[Any]:
        self._members.append(member := _Member(work, sync, self.loop.create_future()))
        if not self._task or self._task.done():
            self._task = self.loop.create_task(self._flush())
        return member.outcome

    async def _flush(self) -> None:
        while self._members:
            members, self._members = self._members, []
            sync = any(member.sync for member in members)
            try:
                outcomes = await self._commit(partial(_each, members), sync)
            except Exception as error:
                outcomes = [error] * len(members)
            except asyncio.CancelledError:  # the loop is ending, and the next to join takes these
                self._members[:0] = members
                raise
            for (_, _, future), outcome in zip(members, outcomes, strict=True):
                if not future.done():
                    failed = isinstance(outcome, Exception)
                    (future.set_exception if failed else future.set_result)(outcome)


def _each(members: list[_Member], db: Connection) -> list[Any]:
    """A member that raises has changed nothing. A failure of the file is everyone's."""
    outcomes = list[Any]()
    for work, _, future in members:
        try:
            outcomes.append(None if future.cancelled() else work(db))
        except Error:
            raise
        except Exception as error:
            outcomes.append(error)
    return outcomes
