"""A session as text for people."""

import json
from collections.abc import Iterator
from datetime import datetime

from plainloop.core.events import Record
from plainloop.core.state import State, apply
from plainloop.core.text import Json, shorten
from plainloop.core.values import Usage
from plainloop.inspection.spending import Spending

SHOWN = 600  # characters of one entry, unless all is asked for
INDENT = " " * 13


def usage_text(usage: Usage) -> str:
    cached = f" ({usage.cache_read_tokens:,} cached)" if usage.cache_read_tokens else ""
    digits = 6 if 0 < (usage.cost or 0) < 0.00005 else 4  # so that only nothing looks like nothing
    cost = "cost unknown" if usage.cost is None else f"${usage.cost:.{digits}f}"
    return f"{usage.input_tokens:,} tokens in{cached}, {usage.output_tokens:,} out · {cost}"


def total_text(usage: Usage, seconds: float) -> str:
    return f"{usage.steps} step{'s' * (usage.steps != 1)} · {usage_text(usage)} · {seconds:.1f} s"


def call_text(name: str, arguments: Json) -> str:
    listed = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arguments.items())
    return f"{name}({', '.join(listed)})"


def clock(time: float) -> str:
    return datetime.fromtimestamp(time).astimezone().isoformat(" ", "seconds")


def entries(kind: str, data: Json) -> Iterator[tuple[str, str]]:
    """A record as labelled lines: the same live and in a timeline."""
    match kind:
        case "reply":
            for thought in (data.get("thought"), data.get("calls") and data.get("text")):
                if thought and thought.strip():
                    yield "thought", thought
        case "call" | "result":
            inside = " " * ("parent" in data)
            if "arguments" in data:
                yield f"{inside}action", call_text(data["name"], data["arguments"])
            if status := data.get("status"):
                yield inside + ("observation" if status == "ok" else status), data["text"]
            if "preview" in data:
                yield "cut", f"{len(data['text']):,} characters. The model sees the start and end."
        case "decision":
            edit = f" as {call_text('', data['arguments'])}" if "arguments" in data else ""
            reason = f": {data['reason']}" if data.get("reason") else ""
            label = "approved" if data["decision"] == "approve" else "refused"
            yield label, f"{data['id']} by {data['by']} at {clock(data['at'])}{edit}{reason}"
        case "note" | "warning":
            yield "memory" if data.get("kind") == "memory" else kind, data["text"]
        case "window":
            yield kind, f"The provider says that it takes {data['tokens']:,} tokens."
        case "compaction":
            sizes = f"from about {data['before']:,} tokens to {data['after']:,}"
            spent = f" · {usage_text(Usage(**data['usage']))}" if "usage" in data else ""
            yield "compacted", sizes + spent
            if data["writer"]:
                yield "summary", f"By {data['writer']}: {data['summary']}"


def timeline(records: list[Record], *, full: bool) -> str:
    lines = []
    for label, text in _history(records):
        # What a person was asked, and what they decided, is never cut short.
        whole = full or label in ("approval", "approved", "refused", "input")
        body = text if whole else shorten(text, SHOWN)
        body = (body if label == "input" else body.strip()).replace("\n", f"\n{INDENT}")
        gap = "\n" * (label in ("user", "total") or label.startswith("step"))
        lines.append(f"{gap}{label:<12} {body}".rstrip())
    return "\n".join(lines).strip()


def _history(records: list[Record]) -> Iterator[tuple[str, str]]:
    state, spending, requests, steps = State(), Spending(), 0, 0
    began: dict[str, float] = {}
    for record in records:
        spending.count(state, record)
        apply(state, record)
        _, kind, time, data = record
        match kind:
            case "start":
                yield "user", data["text"]
                yield "started", clock(time)
            case "setup":
                model = f"{state.model.vendor}:{state.model.name}".rstrip(":")
                tools = ", ".join(tool["name"] for tool in state.setup["tools"]) or "none"
                yield "setup", f"{model} · tools: {tools}"
            case "request":
                requests, began["request"] = requests + 1, time
            case "reply":
                steps += 1
                took = f"{time - began['request']:.2f} s"
                yield (
                    f"step {steps}",
                    f"request {requests} · {usage_text(Usage(**data['usage']))} · {took}",
                )
            case "call":
                began[data["id"]] = time
            case "approval":
                doubt = " (it may already have run)" * data["in_doubt"]
                yield (
                    "approval",
                    f"{data['id']} {call_text(data['name'], data['arguments'])}{doubt}",
                )
                if "preview" in data:
                    yield "approval", data["preview"]
            case "discarded" | "break":
                yield kind, f"request {requests} · {data['reason']}"
            case "resume":
                yield "resumed", clock(time)
            case "fork":
                yield (
                    "imported" if data["imported"] else "forked",
                    f"from {data['source']} at {clock(time)}",
                )
            case "end":
                by = f" By {data['by']} at {clock(data['at'])}." if "by" in data else ""
                if "output" in data:
                    yield "answer", data["output"]
                yield (
                    data["status"],
                    (data.get("detail") or total_text(state.run.usage, state.run.seconds)) + by,
                )
        for label, text in entries(kind, data):
            timed = (
                kind == "result" and data["id"] in began and label.strip() not in ("unknown", "cut")
            )
            yield label, f"[{time - began[data['id']]:.2f} s] {text}" if timed else text
    if not state.run.end:
        yield "unfinished", "The run is active, or was interrupted."
    usage = sum((run.usage for run in state.runs), Usage())
    yield "total", total_text(usage, sum(run.seconds for run in state.runs))
    if usage.input_tokens:
        yield "input", "\n".join(spending.lines(usage))
