"""The base of the public classes that look after a store: Sessions, Memories and Keys."""

import os
from typing import Self

from plainloop.stores import open_store
from plainloop.stores.store import Store


class StoreClient:
    def __init__(self, store: str | os.PathLike[str]) -> None:
        self._store = open_store(store)

    @classmethod
    def _of(cls, store: Store) -> Self:
        """For a store that is already open. One in memory has no location to open again."""
        handle = cls.__new__(cls)
        handle._store = store
        return handle
