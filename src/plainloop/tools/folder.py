"""A folder that no path can leave, and the text files in it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path
from typing import TextIO

from plainloop.errors import UsageError
from plainloop.reading.encodings import BOM, encoding_of
from plainloop.runtime.invoke import Failure
from plainloop.stores.sqlite_file import is_store_file, store_paths

_TEMPLATES = ".example", ".sample", ".template"


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.root = Path(os.path.realpath(os.path.expanduser(path)))
        if not os.fspath(path) or not self.root.is_dir():
            raise UsageError(f"There is no folder {os.fspath(path)!r}. Check the path.")

    def find(self, given: str) -> Path:
        """Where a path really leads, once `..` and every link in it have been followed."""
        path = Path(os.path.realpath(self.root / given))
        # A loop of links stops `realpath` early, and what follows it is left unresolved.
        if not path.is_relative_to(self.root) or os.path.realpath(path) != str(path):
            raise Failure(f"{given} is outside the workspace. Give a path inside it.")
        if self.is_private(path):
            raise Failure(f"{given} is private, and cannot be read or changed.")
        return path

    def name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def is_private(self, path: Path) -> bool:
        """Keys, and every store of this process: even opening one would drop SQLite's locks."""
        name = path.name.lower()
        if name == ".env" or (name.startswith(".env.") and not name.endswith(_TEMPLATES)):
            return not path.is_dir()
        # On macOS, AGENT.DB is agent.db. A store that is not open yet is known only by name.
        return is_store_file(path) or str(path).lower() in map(str.lower, store_paths())

    def may_show(self, path: Path) -> bool:
        try:
            real = self.find(str(path)) if path.is_symlink() else path
        except Failure:
            return False
        return not self.is_private(real)

    @contextmanager
    def open(self, path: Path, *, exactly: bool = False) -> Iterator[TextIO]:
        """A text file. Unless read `exactly`, it has no BOM and each line ends in a line feed."""
        name = self.name(path)
        if not path.is_file():  # which also keeps a pipe from blocking for ever
            kind = "a folder" if path.is_dir() else "not an ordinary file"
            raise Failure(f"{name} is {kind}." if path.exists() else f"There is no file {name}.")
        newline = "" if exactly else None
        try:
            with (
                path.open("rb") as raw,
                TextIOWrapper(raw, encoding_of(raw), None, newline) as file,
            ):
                file.seek(0)
                if "\0" in file.read(8000):
                    raise UnicodeError
                file.seek(0)
                if not exactly and file.read(1) != BOM:
                    file.seek(0)
                yield file
        except UnicodeError:
            size = f"{path.stat().st_size:,} bytes"
            what = "a binary file, or text that is not UTF-8, UTF-16 or GBK"
            raise Failure(f"{name} is {what} ({size}).") from None

    def replace(self, path: Path, data: bytes) -> None:
        """A reader, or a crash, finds the old file or the new one and never a part."""
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".plainloop-{os.urandom(6).hex()}.tmp")
        try:
            with draft.open("xb") as file:
                if path.exists():
                    shutil.copymode(path, draft)
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
