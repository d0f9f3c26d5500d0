"""One run as a person is shown it: its messages, requests and calls in order, children nested.

Each item has a `kind`, the position `seq` of its record, and `at`: the seconds that the run had
worked by then. Pauses are left out of that, or a day's wait for an approval would dwarf the rest.
"""

from collections.abc import Iterator

from plainloop.core.conversation import CallState
from plainloop.core.records import Record
from plainloop.core.results import with_subcalls
from plainloop.core.state import Run
from plainloop.core.text import Json, shorten, unquoted, words_of
from plainloop.inspection import attachments

_Path = tuple[str, ...]

_ASKED = "id", "arguments", "preview", "reason", "in_doubt", "question", "expires"
_OUTCOMES = {"approve": "approved", "deny": "denied", "result": "answered", "timeout": "expired"}
# The kinds of record that are shown as a remark, with the fields that say it.
_REMARKS = {
    "warning": ("text",),
    "note": ("text",),
    "switch": ("to", "reason"),
    "handoff": ("to",),
    "compaction": ("before", "after", "summary"),
    "fork": ("source",),
}


def turn(run: Run, records: list[Record], posted: dict[str, Json], *, is_lost: bool) -> Json:
    """`posted` has the decisions that the journal lacks so far. A lost run's process has died."""
    walk = _Walk(run, records[0].time)
    for record in records:
        walk.add(record)
    for decision in posted.values():
        walk.decide(decision)
    walk.finish(is_lost=is_lost)
    end: Json = dict(run.end or {})
    output = end.get("output")
    return {
        "seq": records[0].seq,
        "last": records[-1].seq,
        "time": records[0].time,
        "seconds": walk.clock,
        "agent": run.speaker,
        "is_flow": run.flow is not None,
        "status": end.get("status", "interrupted" if is_lost else "running"),
        "reason": end.get("reason"),
        "detail": end.get("detail"),
        "by": end.get("by"),
        "output": unquoted(output) if output and run.flow else output,
        "usage": vars(run.usage),
        "items": walk.items[()],
    }


def everything_in(items: list[Json]) -> Iterator[Json]:
    for item in items:
        yield item
        yield from everything_in(item.get("items", []))


def _calls_of(run: Run) -> Iterator[tuple[tuple[_Path, str], CallState]]:
    for call in with_subcalls(run.calls):
        yield (run.path, call.id), call
        if call.child:
            yield from _calls_of(call.child)


def _history(start: Record, first_file: int) -> Iterator[Json]:
    for said in attachments.history_in(start.data):
        files = attachments.listed(start.seq, said, first_file)
        first_file += len(files)
        text = shorten(said["text"], attachments.SHOWN) if said["role"] == "tool" else said["text"]
        calls = [f"{call['name']}({call['arguments']})" for call in said.get("calls", ())]
        yield {"role": said["role"], "text": text, "calls": calls, "files": files}


class _Walk:
    def __init__(self, run: Run, began: float) -> None:
        self.items: dict[_Path, list[Json]] = {(): []}
        self.clock = 0.0
        self._run = run
        self._time = began
        self._is_paused = False
        self._states = dict(_calls_of(run))
        self._calls: dict[tuple[_Path, str], Json] = {}
        self._requests: dict[_Path, Json] = {}  # the latest of each conversation
        self._asks: dict[str, Json] = {}  # approvals and waits, by their ids

    def add(self, record: Record) -> None:
        self._advance(record)
        seq, kind, time, data = record
        path = tuple(data.get("in", ()))
        if kind == "child_start":
            self._enter_child(path, data)
        if path not in self.items:
            return  # it closes what an earlier run left open in a named conversation
        match kind:
            case "start" | "message":
                self._message(record)
            case "request":
                is_summary = "summary" in data
                item = self._new(record, "request", is_summary=is_summary, failures=[])
                self._requests[path] = item
            case "reply":
                self._reply(path, record)
            case "discarded" if path in self._requests:
                self._discard(self._requests[path], data)
            case "inner" | "step":
                self._new_call(path, record, data["id"], data.get("parent"))
            case "call" if call := self._calls.get((path, data["id"])):
                call.setdefault("began", self.clock)
            case "result" if call := self._calls.get((path, data["id"])):
                call["result"] = shorten(data["text"], attachments.SHOWN)
                call["files"] = attachments.listed(seq, data)
                call["ended"] = self.clock
                call["fork_at"] = seq if self._run.flow and not path else None
            case "approval" | "wait":
                self._ask(path, kind, time, data)
            case "decision":
                self.decide(data)
            case "handoff" if "call" not in data:
                pass  # it only says who still has the conversation
            case _ if kind in _REMARKS:
                self._remark(path, record)

    def decide(self, data: Json) -> None:
        if ask := self._asks.get(data["id"]):
            ask["state"] = "expired" if data.get("expired") else _OUTCOMES[data["decision"]]
            ask["decision"] = {name: data.get(name) for name in ("by", "at", "reason", "arguments")}
            ask["answer"] = data.get("result", {}).get("text")

    def finish(self, *, is_lost: bool) -> None:
        undecided = set(self._run.undecided)
        for ask in self._asks.values():
            ask.setdefault("state", "open" if ask["id"] in undecided else "withdrawn")
        goes_on = self._run.is_unfinished and not is_lost
        alive = {id(call) for _, call in self._run.still_open()} if goes_on else set()
        for place, item in self._calls.items():
            if call := self._states.get(place):
                status = self._status(call, item, is_alive=id(call) in alive)
                item |= {"name": call.name, "arguments": call.arguments, "status": status}
                item["usage"] = vars(call.child.usage) if call.child else None
        for request in self._requests.values():
            request["is_open"] = "ended" not in request and not self._run.end and not is_lost

    def _status(self, call: CallState, item: Json, *, is_alive: bool) -> str:
        if call.status:
            return call.status
        asks = (ask for one in everything_in([item]) for ask in one.get("asks", ()))
        if any(ask["state"] == "open" for ask in asks):
            return "waiting"
        if not is_alive:
            return call.status_if_abandoned
        return "running" if call.started and not self._run.end else "queued"

    def _advance(self, record: Record) -> None:
        if record.type == "resume":
            self._is_paused = False
        elif not self._is_paused:
            self.clock += max(0, record.time - self._time)
        self._is_paused |= record.type == "end"
        self._time = record.time

    def _new(self, record: Record, kind: str, **fields: object) -> Json:
        item = {"kind": kind, "seq": record.seq, "at": self.clock, **fields}
        self.items[tuple(record.data.get("in", ()))].append(item)
        return item

    def _message(self, record: Record) -> None:
        data = record.data
        files = attachments.listed(record.seq, data)
        if earlier := list(_history(record, first_file=len(files))):
            self._new(record, "history", messages=earlier)
        self._new(record, "message", text=words_of(data), files=files, steer=data.get("steer"))

    def _reply(self, path: _Path, record: Record) -> None:
        data = record.data
        request = self._requests[path]
        request |= {name: data.get(name) for name in ("text", "thought", "usage", "model")}
        request |= {"ended": self.clock, "fork_at": None if path else record.seq}
        request["is_estimated"] = data.get("estimated", False)
        for call in data.get("calls", ()):
            self._new_call(path, record, call["id"], None)

    def _discard(self, request: Json, data: Json) -> None:
        if data.get("rejected"):
            request["rejected"] = data["reason"]
            return
        request["failures"].append(data["reason"])
        if data.get("retry_in") is None:
            request["ended"] = self.clock

    def _new_call(self, path: _Path, record: Record, id: str, parent: str | None) -> None:
        if (path, id) not in self._states:
            return  # of a child's first try, which another has replaced
        call: Json = {"kind": "call", "seq": record.seq, "at": self.clock, "items": [], "asks": []}
        call["id"] = "/".join([*path, id])
        self._calls[path, id] = call
        (self._calls[path, parent]["items"] if parent else self.items[path]).append(call)

    def _enter_child(self, path: _Path, data: Json) -> None:
        if call := self._calls.get((path[:-1], data["call"])):
            call["agent"] = data["agent"]
            self.items[path] = call["items"]

    def _ask(self, path: _Path, kind: str, time: float, data: Json) -> None:
        call = self._calls.get((path, data["call"]))
        if not call or data["id"] in self._asks:  # a wait is recorded again after a cancel
            return
        ask = {name: data.get(name) for name in _ASKED}
        ask |= {"name": data["name"], "asked": time, "decider": data.get("decider", "user")}
        ask["kind"] = "approval" if kind == "approval" else "result"
        if kind == "wait":
            ask["arguments"] = self._states[path, data["call"]].arguments
        self._asks[data["id"]] = ask
        call["asks"].append(ask)

    def _remark(self, path: _Path, record: Record) -> None:
        data = record.data
        request = self._requests.get(path)
        if record.type == "compaction" and request and request["is_summary"]:
            # A summary has no `reply` record.
            request.setdefault("ended", self.clock)
            request.setdefault("usage", data.get("usage"))
        self._new(record, record.type, **{name: data[name] for name in _REMARKS[record.type]})
