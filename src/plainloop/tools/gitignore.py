"""What `.gitignore` files say about the names in a folder."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_MAX_STARS = 5  # in one line, past which matching a long name could take for ever


class Rule(NamedTuple):
    base: str  # the folder of its file, with a last slash
    regex: re.Pattern[str]
    ignores: bool  # False after a !
    only_folders: bool


def rules_in(base: str, lines: Iterable[str]) -> list[Rule]:
    """A line that is not valid is passed over, as git does."""
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    rules = []
    for line in lines:
        if len(re.findall(r"\*\*?", line)) > _MAX_STARS:
            continue
        only_folders = line.rstrip().endswith("/")
        try:
            pattern = GitIgnoreSpecPattern(line.rstrip()[:-1] if only_folders else line)
        except (ValueError, re.error):
            continue
        if pattern.regex:
            rules.append(Rule(base, pattern.regex, bool(pattern.include), only_folders))
    return rules


def is_ignored(rules: list[Rule], path: str, *, is_folder: bool) -> bool:
    """For a path whose folder is not ignored. The last rule that names the path itself decides."""
    for place in reversed(range(len(rules))):
        base, regex, ignores, only_folders = rules[place]
        if only_folders and not is_folder:
            continue
        match = regex.search(path.removeprefix(base))
        if match and not match.lastgroup:  # pathspec's group marks a match of a folder above
            _try_sooner(rules, place)
            return ignores
    return False


def _try_sooner(rules: list[Rule], place: int) -> None:
    """One rule often names thousands of files. Order means nothing between rules that agree."""
    if place + 1 < len(rules) and rules[place + 1].ignores == rules[place].ignores:
        rules[place], rules[place + 1] = rules[place + 1], rules[place]
