"""Where a limit from outside the run, such as a user's quota, takes part in each request."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from plainloop.core.text import Json
from plainloop.errors import UsageError
from plainloop.providers.model import Model


class OverQuota(UsageError):
    """It stops the whole tree of runs, ready to be resumed."""


@dataclass
class Grant:
    max_tokens: int
    id: str = ""
    usage: Json = field(default_factory=dict)  # set once there is a reply


class Meter:
    """This one allows everything."""

    async def reserve(self, model: Model, size: int, max_tokens: int) -> Grant:
        return Grant(max_tokens)

    async def settle(self, grant: Grant) -> None:
        pass

    @asynccontextmanager
    async def request(self, model: Model, size: int, max_tokens: int) -> AsyncIterator[Grant]:
        grant = await self.reserve(model, size, max_tokens)
        try:
            yield grant
        except (asyncio.CancelledError, TimeoutError):  # the provider bills what it has read
            read = {"input_tokens": size}
            grant.usage = grant.usage or {**read, "cost": model._price(read)}
            raise
        finally:
            await self.settle(grant)
