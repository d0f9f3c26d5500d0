"""What a tool may know about the run that calls it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic

from typing_extensions import TypeVar

Deps_co = TypeVar("Deps_co", covariant=True, default=Any)

# Who hears each running call, by its idempotency key. So a Context stays a plain value, which can
# be built, compared, copied and pickled.
listeners: dict[str, Callable[[str, float | None, float | None], None]] = {}


@dataclass(frozen=True)
class Context(Generic[Deps_co]):
    """Given to any tool parameter with this annotation, and hidden from the model.

    `idempotency_key` is unique to one call, and the same each time that call is tried.
    """

    session: str
    user: str | None
    deps: Deps_co
    idempotency_key: str

    def progress(
        self, text: str = "", done: float | None = None, total: float | None = None
    ) -> None:
        """Tell whoever streams the run how far this call has got. It works from any thread.

        It returns at once, and does nothing if nobody listens or the call has ended.
        """
        if listener := listeners.get(self.idempotency_key):
            listener(text, done, total)
