"""What a tool may know about the run that calls it."""

from dataclasses import dataclass
from typing import Any, Generic

from typing_extensions import TypeVar

Deps_co = TypeVar("Deps_co", covariant=True, default=Any)


@dataclass(frozen=True)
class Context(Generic[Deps_co]):
    """Given to any tool parameter with this annotation, and hidden from the model.

    `idempotency_key` is unique to one call, and the same each time that call is tried.
    """

    session: str
    user: str | None
    deps: Deps_co
    idempotency_key: str
