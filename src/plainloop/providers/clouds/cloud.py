"""What the three clouds have in common."""

import asyncio
import os
import threading
from collections.abc import Callable
from typing import TypeVar

from plainloop.core.settings import Settings
from plainloop.errors import ModelError, UsageError, needs_extra
from plainloop.providers.endpoint import Endpoint, host_of

T = TypeVar("T")


class Cloud(Endpoint):
    sign_in_advice: str
    # The names of the errors with which its library says that a token service did not answer.
    passing_errors: tuple[str, ...]

    def locate(self) -> bool:
        self._signing_in = threading.Lock()
        self.url = self.url or self.url_in_environment()
        if self.url:
            host_of(self.url)
        return False

    def url_in_environment(self) -> str:
        """From the variables that the vendors' SDKs read."""
        raise NotImplementedError

    @property
    def is_claude(self) -> bool:
        return self.wired_vendor().endswith("-anthropic")

    def wired_vendor(self) -> str:
        if "-" in self.vendor:
            return self.vendor
        return (
            f"{self.vendor}-anthropic" if "claude" in self.name.lower() else f"{self.vendor}-chat"
        )

    def key_advice(self) -> str:
        return self.sign_in_advice

    async def ready(self, settings: Settings) -> None:
        """Signing in can take a request of its own, so it is left to each attempt."""

    async def by_library(self, work: Callable[[], T]) -> T:
        """One at a time, so that a hundred runs fetch one token."""

        def alone() -> T:
            with self._signing_in:
                return work()

        try:
            return await asyncio.to_thread(alone)
        except ImportError:
            cloud = self.vendor.partition("-")[0]
            raise UsageError(needs_extra(f"{self.spec} with no key", cloud)) from None
        except (ModelError, UsageError):
            raise
        except Exception as error:  # each library has many kinds of its own
            kind = "connection" if type(error).__name__ in self.passing_errors else "auth"
            said = self.quoted(str(error))
            message = f"{self.spec} could not sign in: {said}. {self.sign_in_advice}"
            raise ModelError(message, kind) from None


def first_set(*variables: str) -> str:
    values = (os.environ.get(name, "").strip() for name in variables)
    return next(filter(None, values), "")
