"""Going through a folder's files, and past those that nobody means."""

import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from plainloop.runtime.invoke import Failure
from plainloop.tools.folder import Folder
from plainloop.tools.gitignore import Rule, is_ignored, rules_in
from plainloop.tools.name_pattern import NamePattern

_UNWALKED = {".git", ".hg", ".venv", "node_modules", "__pycache__"}
_NAMED = 10  # of those left out
_MAX_GITIGNORE = 1_000_000  # characters

_Rules = list[Rule] | None  # None where nothing is left out


class Walk:
    """What fits the pattern under a path, nearest first. Links to folders are not followed.

    Names are matched before anything is asked of the disk, which costs many times more.
    """

    def __init__(self, folder: Folder, start: Path, pattern: NamePattern, gitignore: bool) -> None:
        self._folder, self._start, self._pattern = folder, start, pattern
        self._gitignore = gitignore
        self._left_out: list[str] = []

    def __iter__(self) -> Iterator[Path]:
        if self._start.is_dir():
            yield from self._descend()
        elif self._pattern.fits(self._folder.name(self._start)):
            yield self._start

    def notes(self) -> list[str]:
        """For the model, about what has been left out so far."""
        if not self._left_out:
            return []
        names = ", ".join(self._left_out[:_NAMED])
        if len(self._left_out) > _NAMED:
            names += " and more"
        return [f"[Left out by .gitignore: {names}. To include one, name it in path or pattern.]"]

    def _descend(self) -> Iterator[Path]:
        waiting = deque([(self._start, self._rules_above())])
        while waiting:
            folder, rules = waiting.popleft()
            if self._folder.is_private(folder):
                continue
            try:
                names, inner = _contents(folder)
            except OSError:
                continue
            if rules is not None and ".gitignore" in names:
                rules = rules + self._rules_of(folder)
            ignored: set[str] = set()
            for name in sorted(inner):
                if self._is_ignored(rules, folder, name, is_folder=True):
                    if self._pattern.names(name):
                        waiting.append((folder / name, None))
                    else:
                        ignored.add(name)
                        self._leave_out(folder, name, "/")
                elif name not in _UNWALKED or self._pattern.names(name):
                    waiting.append((folder / name, rules))
            fitting = set(self._pattern.among(self._folder.name(folder), names)) - ignored
            yield from self._shown(folder, fitting, inner, rules)

    def _shown(
        self, folder: Path, names: set[str], inner: set[str], rules: _Rules
    ) -> Iterator[Path]:
        # With *.log ignored, the pattern *.log can only be asking for those files.
        if names and self._is_ignored(rules, folder, self._pattern.last, is_folder=False):
            rules = None
        for name in sorted(names):
            kept = name in inner or self._pattern.names(name)
            if not kept and self._is_ignored(rules, folder, name, is_folder=False):
                self._leave_out(folder, name)
            elif self._folder.may_show(path := folder / name):
                yield path

    def _rules_above(self) -> _Rules:
        """Whoever starts in an ignored folder has asked for all of it."""
        if not self._gitignore:
            return None
        folder, rules = self._folder.root, list[Rule]()
        for name in self._start.relative_to(folder).parts:
            rules += self._rules_of(folder)
            if self._is_ignored(rules, folder, name, is_folder=True):
                return None
            folder /= name
        return rules

    def _rules_of(self, folder: Path) -> list[Rule]:
        path = folder / ".gitignore"
        if os.path.islink(path) or self._folder.is_private(path):  # git follows no link either
            return []
        try:
            with self._folder.open(path) as file:
                lines = file.read(_MAX_GITIGNORE).split("\n")
        except (Failure, OSError):
            return []
        return rules_in(f"{folder.as_posix()}/", lines)

    def _is_ignored(self, rules: _Rules, folder: Path, name: str, *, is_folder: bool) -> bool:
        if not rules or not name:
            return False
        return is_ignored(rules, f"{folder.as_posix()}/{name}", is_folder=is_folder)

    def _leave_out(self, folder: Path, name: str, ending: str = "") -> None:
        if len(self._left_out) <= _NAMED and self._folder.may_show(path := folder / name):
            self._left_out.append(self._folder.name(path) + ending)


def _contents(folder: Path) -> tuple[list[str], set[str]]:
    """All the names in a folder, and those of the folders among them."""
    with os.scandir(folder) as found:
        entries = list(found)
    inner = {entry.name for entry in entries if entry.is_dir(follow_symlinks=False)}
    return [entry.name for entry in entries], inner
