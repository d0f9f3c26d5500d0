"""A run's events, shown on stderr as they happen."""

import shutil
import sys
import time
from typing import TYPE_CHECKING, Any

from plainloop.cli.terminal import as_json, coloured, is_terminal, safe, say
from plainloop.core.text import Json, shorten
from plainloop.core.values import Event, Result, Usage

if TYPE_CHECKING:
    from rich.live import Live

_INDENT = " " * 13
_SHOWN = 600  # characters of a result or a thought; the journal has the rest


def line(label: str, text: str, colour: str) -> None:
    """Later lines are indented, so no text can pass for a line of ours."""
    lines = safe(text).strip().split("\n")
    if is_terminal():
        from rich.console import Console
        from rich.text import Text

        width = max(20, shutil.get_terminal_size().columns - len(_INDENT))
        lines = [part.plain.rstrip() for part in Text("\n".join(lines)).wrap(Console(), width)]
    body = f"\n{_INDENT}".join(lines)
    print(f"{coloured(f'{label:<12}', colour)} {body}", file=sys.stderr, flush=True)


def call_text(call: Json) -> str:
    arguments = ", ".join(f"{name}={as_json(value)}" for name, value in call["arguments"].items())
    return f"{call['name']}({arguments})"


def usage_text(usage: Usage) -> str:
    cached = f" ({usage.cache_read_tokens:,} cached)" if usage.cache_read_tokens else ""
    cost = "cost unknown" if usage.cost is None else f"${usage.cost:.4f}"
    return f"{usage.input_tokens:,} tokens in{cached}, {usage.output_tokens:,} out · {cost}"


class View:
    def __init__(self, *, animate: bool) -> None:
        self.result: Result[Any] | None = None
        self._animate = animate and is_terminal()
        self._live: Live | None = None
        self._arriving = ""
        self._started = time.monotonic()

    def show(self, event: Event) -> None:
        data = event.data
        if event.type in ("text", "thought"):
            self._arriving = (self._arriving + data)[-_SHOWN:]
            return
        self.clear()
        match event.type:
            case "request":
                self._wait()
            case "reply":
                for thought in (data.get("thought"), data.get("calls") and data.get("text")):
                    if thought and thought.strip():
                        line("thought", shorten(thought, _SHOWN), "magenta")
            case "call":
                line("action", shorten(call_text(data), _SHOWN), "cyan")
            case "result":
                if "arguments" in data:
                    line("action", shorten(call_text(data), _SHOWN), "cyan")
                label, colour = (
                    ("observation", "green") if data["status"] == "ok" else (data["status"], "red")
                )
                line(label, shorten(data["text"], _SHOWN), colour)
            case "note" | "warning":
                line(event.type, data["text"], "yellow")
            case "discarded" if data.get("retry_in"):
                self._wait(f"Trying again in {data['retry_in']:.0f} s. {data['reason']} ")
            case "end":
                self.result = data

    def summary(self, result: Result[Any]) -> None:
        steps = f"{result.usage.steps} step{'s' * (result.usage.steps != 1)}"
        seconds = f"{time.monotonic() - self._started:.1f} s"
        say(f"{steps} · {usage_text(result.usage)} · {seconds} · session {result.session}", "dim")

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
