"""A file, as part of an input or of a tool's result."""

import os
from pathlib import Path

from plainloop.errors import UsageError
from plainloop.reading.attachments import MAX_BYTES, attachment, refusal, tidy_name
from plainloop.stores.sqlite_file import is_store_file
from plainloop.typed.content import Attached


class File(Attached):
    """A PDF, an image or a text file. It is read at once, and its bytes tell which it is.

    Args:
        path_or_bytes: Where it is, or what it holds.
        name: What the model is told that it is called. By default the last part of its path.
    """

    def __init__(
        self, path_or_bytes: str | os.PathLike[str] | bytes, name: str | None = None
    ) -> None:
        if not isinstance(name, str | None):
            raise UsageError(f"A file's name must be text, not {type(name).__name__}.")
        if isinstance(path_or_bytes, bytes | bytearray | memoryview):
            data = bytes(path_or_bytes)
        elif isinstance(path_or_bytes, str | os.PathLike):
            path = Path(os.path.expanduser(path_or_bytes))
            data = _read(path)
            name = name or path.name
        else:
            raise UsageError(f"File takes a path or bytes, not {type(path_or_bytes).__name__}.")
        self.name = tidy_name(name or "")
        self._part = attachment(data, self.name)

    def __repr__(self) -> str:
        return f"File(name={self.name!r})"


def _read(path: Path) -> bytes:
    shown = tidy_name(str(path))
    try:
        if not path.exists():
            raise refusal(shown, "It does not exist.")
        if not path.is_file():  # a pipe could block for ever
            raise refusal(shown, "It is a folder, or is not an ordinary file.")
        if is_store_file(path.resolve()):  # opening it would drop SQLite's locks
            raise refusal(shown, "It is a store that is in use.")
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise refusal(shown, f"{error.strerror}.") from None
