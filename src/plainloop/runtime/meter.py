"""Where a limit from outside the run, such as a user's quota, takes part in each request."""

import asyncio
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


@dataclass
class Metered:
    """Around one request: it is reserved, and then settled however it ends."""

    meter: Meter
    model: Model
    size: int
    max_tokens: int

    async def __aenter__(self) -> Grant:
        self._grant = await self.meter.reserve(self.model, self.size, self.max_tokens)
        return self._grant

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, asyncio.CancelledError | TimeoutError) and not self._grant.usage:
            read = {"input_tokens": self.size}  # which the provider bills all the same
            self._grant.usage = {**read, "cost": self.model._price(read)}
        await self.meter.settle(self._grant)
