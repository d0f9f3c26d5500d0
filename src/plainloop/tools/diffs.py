"""A change to a file as a unified diff, for whoever approves it."""

import difflib
import os
import re

LINE_END = re.compile(r"\r\n|\r|\n")
_MAX_MATCHED = 2000  # changed lines, past which matching them up could take minutes


def diff(name: str, before: str, after: str) -> str:
    old, new = (LINE_END.split(text) if text else [] for text in (before, after))
    if not any(old[-1:] + new[-1:]):  # the last line's end does not begin another
        old, new = old[:-1], new[:-1]
    # Lines that both begin or end with are set aside, but for three of context.
    same = max(0, len(os.path.commonprefix([old, new])) - 3)  # noqa: RUF071
    ends = [lines[:same:-1] for lines in (old, new)]
    rest = max(0, len(os.path.commonprefix(ends)) - 3)  # noqa: RUF071
    old, new = old[same : len(old) - rest], new[same : len(new) - rest]
    if min(len(old), len(new)) > _MAX_MATCHED:
        body = [f"@@ -1,{len(old)} +1,{len(new)} @@"]
        body += [sign + line for sign, lines in (("-", old), ("+", new)) for line in lines]
    else:
        body = list(difflib.unified_diff(old, new, lineterm=""))[2:]

    def renumbered(line: str) -> str:
        shift = re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + same), line)
        return shift if line.startswith("@@") else line

    return "\n".join([f"--- {name}", f"+++ {name}", *map(renumbered, body)])
