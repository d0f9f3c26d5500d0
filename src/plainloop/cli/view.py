"""A run's events, shown on stderr as they happen."""

import shutil
import sys
from typing import TYPE_CHECKING, Any

from plainloop.cli.terminal import coloured, is_terminal, safe, say
from plainloop.core.text import shorten
from plainloop.core.values import Event, Result
from plainloop.inspection.timeline import INDENT, SHOWN, entries, labelled
from plainloop.inspection.wording import total_text

if TYPE_CHECKING:
    from rich.live import Live

_COLOURS = {
    "thought": "magenta",
    "action": "cyan",
    "observation": "green",
    "begin": "cyan",
    **dict.fromkeys(("approved", "answered", "finished"), "green"),
    **dict.fromkeys(("model", "handoff", "wait", "time is up"), "yellow"),
    "user": "bold",
    **dict.fromkeys(("memory", "file", "cut", "window", "compacted", "summary", "progress"), "dim"),
    "note": "yellow",
    "warning": "yellow",
}


def line(label: str, text: str, colour: str) -> None:
    """Later lines are indented, so no text can pass for a line of ours."""
    lines = safe(text).strip().split("\n")
    if is_terminal():
        from rich.console import Console
        from rich.text import Text

        width = max(20, shutil.get_terminal_size().columns - len(INDENT))
        lines = [part.plain.rstrip() for part in Text("\n".join(lines)).wrap(Console(), width)]
    body = f"\n{INDENT}".join(lines)
    print(f"{coloured(f'{label:<12}', colour)} {body}", file=sys.stderr, flush=True)


class View:
    def __init__(self, *, animate: bool) -> None:
        self.result: Result[Any] | None = None
        self._animate = animate and is_terminal()
        self._live: Live | None = None
        self._arriving = ""
        self.seconds = 0.0  # of work, and not of waiting for a person

    def show(self, event: Event) -> None:
        data = event.data
        if event.type in ("text", "thought"):
            self._arriving = (self._arriving + data)[-SHOWN:]
            return
        if event.type == "partial":  # its text is shown already
            return
        self.clear()
        for label, text in entries(event.type, data):
            text = labelled(event.agent if "in" in data else None, shorten(text, SHOWN))
            line(label, text, _COLOURS.get(label.strip(), "red"))
        match event.type:
            case "request":
                self._wait()
            case "discarded" if data.get("retry_in"):
                self._wait(f"Trying again in {data['retry_in']:.0f} s. {data['reason']} ")
            case "end":
                self.result = data

    def summary(self, result: Result[Any]) -> None:
        total = total_text(result.usage, self.seconds)
        say(f"{total} · session {result.session}", "dim")

    def _wait(self, opening: str = "") -> None:
        """Show the end of the reply so far. It is erased once we know whether it is the answer."""
        if not self._animate:
            return
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner
        from rich.text import Text

        spinner = Spinner("dots")

        def picture() -> Spinner:
            spinner.text = Text(" ".join(safe(self._arriving).split()))
            return spinner

        self._arriving = opening
        self._live = Live(
            get_renderable=picture,
            console=Console(stderr=True),
            transient=True,
            refresh_per_second=10,
        )
        self._live.start()

    def clear(self) -> None:
        if live := self._live:
            self._live = None
            live.stop()
