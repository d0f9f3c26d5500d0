"""Writes from many runs in one commit, which is most of what a small write costs."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Group(Generic[T]):
    """`commit` gives each item's outcome. One that is an exception is raised to its caller."""

    def __init__(self, commit: Callable[[list[T]], Awaitable[list[Any]]]) -> None:
        self._loop, self._commit = asyncio.get_running_loop(), commit
        self._members: list[tuple[T, asyncio.Future[Any]]] = []
        self._task: asyncio.Task[None] | None = None

    @property
    def is_here(self) -> bool:
        return self._loop is asyncio.get_running_loop()

    def join(self, item: T) -> asyncio.Future[Any]:
        self._members.append((item, outcome := self._loop.create_future()))
        if not self._task:
            self._next()
        return outcome

    def _next(self, _: object = None) -> None:
        """Also after a cancel: a loop that ends cancels every task, and then waits for them all."""
        self._members = [member for member in self._members if not member[1].done()]
        self._task = self._loop.create_task(self._flush()) if self._members else None
        if self._task:
            self._task.add_done_callback(self._next)

    async def _flush(self) -> None:
        if members := [member for member in self._members if not member[1].done()]:
            try:
                outcomes = await self._commit([item for item, _ in members])
            except Exception as error:
                outcomes = [error] * len(members)
            for (_, future), outcome in zip(members, outcomes, strict=True):
                if not future.done():
                    failed = isinstance(outcome, Exception)
                    (future.set_exception if failed else future.set_result)(outcome)
