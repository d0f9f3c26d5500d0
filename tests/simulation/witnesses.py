"""What one user's callers were told, set against what the model was really sent."""

import json
import re
from collections import Counter, defaultdict, namedtuple

from plainloop.core.prompts import Prompts

Given = namedtuple("Given", "task session value outcome")
Decided = namedtuple("Decided", "id task word outcome")

_UNANSWERED = Prompts.no_result, Prompts.never_answered, Prompts.interrupted


def outcome_of(answer):
    """`answer` is a run's status, an exit code, an HTTP status, an error, or None after a kill."""
    if answer is None or str(answer).startswith("SessionBusy"):  # perhaps after it was posted
        return "unknown"
    is_refused = answer >= 400 if isinstance(answer, int) else ":" in answer
    return "refused" if is_refused else "taken"


def speaker(messages):
    return re.search(r"Role: (\w+)", messages[0]["content"])[1]


class Witnesses:
    def __init__(self):
        self.sent = {}  # each steering message's session
        self.accepted, self.read = set(), set()
        self.given, self.decided = [], []
        self.shown = defaultdict(set)  # by task: how the model was told that its wait ended

    def steered(self, note, answer):
        if outcome_of(answer) == "taken":
            self.accepted.add(note)

    def gave(self, task, session, value, answer):
        self.given.append(Given(task, session, value, outcome := outcome_of(answer)))
        return outcome

    def chose(self, item, word, answer):
        task = item.arguments["task"]
        self.decided.append(Decided(item.id, task, word, outcome := outcome_of(answer)))
        return outcome

    def of_request(self, messages):
        texts = [message["content"] or "" for message in messages]
        notes = [text for text in texts if text.startswith("note-")]
        self.read.update(notes)
        yield from of_notes(notes)

        for call, result in _results_in(messages):
            if call["name"] in ("ask", "ring") and result.startswith(("value-", *_UNANSWERED)):
                self.shown[json.loads(call["arguments"])["task"]].add(result)

        holders = re.findall(r"The conversation is now with (\w+)", " ".join(texts))
        if holders and holders[-1] != speaker(messages):
            yield f"the holder was lost: {speaker(messages)} spoke for {holders[-1]}"

    def of_results(self):
        taken = Counter(one.task for one in self.given if one.outcome == "taken")
        for task in (task for task, count in taken.items() if count > 1):
            yield f"a result was taken twice: {task}"
        for task, shown in self.shown.items():
            if len(shown) > 1:
                yield f"a wait ended twice: {task} with {shown}"
        for one in self.given:
            shown = self.shown[one.task]
            if one.outcome == "taken" and shown - {one.value}:
                yield f"a result was taken, and the model saw another: {one} and {shown}"
            if one.outcome == "refused" and one.value in shown:
                yield f"a result was refused, and the model saw it: {one}"

    def of_decisions(self, effects):
        taken = Counter(one.id for one in self.decided if one.outcome == "taken")
        for id in (id for id, count in taken.items() if count > 1):
            yield f"two winners: both callers decided {id}"
        standing = [one for one in self.decided if one.outcome != "refused"]
        approved = {one.task for one in standing if one.word == "approve"}
        for effect in effects:
            if effect.kind in ("pay", "bid") and effect.task not in approved:
                yield f"every approver was refused, and it ran: {effect}"

    def of_journal(self, records):
        """Compaction can hide a repeat from the model, and it is never shown an approval's id."""
        texts = [r.data["text"] for r in records if r.type in ("start", "message")]
        yield from of_notes([text for text in texts if text.startswith("note-")])
        decisions = [record.data for record in records if record.type == "decision"]
        winners = {
            one["id"]: "expire" if "expired" in one else one["decision"] for one in decisions
        }
        if len(winners) < len(decisions):
            yield "two winners: an id is decided twice"
        for one in self.decided:
            if one.outcome == "taken" and winners.get(one.id, one.word) != one.word:
                yield f"two winners: {one} and {winners[one.id]}"

    def unseen(self):
        """The session of each message and result that was accepted, and is yet to be shown."""
        notes = {note: self.sent[note] for note in self.accepted - self.read}
        taken = [one for one in self.given if one.outcome == "taken"]
        return notes | {one.value: one.session for one in taken if not self.shown[one.task]}


def of_notes(notes):
    """Each is named note-SENDER-NUMBER."""
    for note, count in Counter(notes).items():
        if count > 1:
            yield f"a steering message was read twice: {note}"
    by_sender = defaultdict(list)
    for note in dict.fromkeys(notes):
        by_sender[note.rpartition("-")[0]].append(note)
    for own in by_sender.values():
        if own != sorted(own):
            yield f"steering messages are out of order: {own}"


def _results_in(messages):
    calls = {}
    for message in messages:
        calls |= {call["id"]: call["function"] for call in message.get("tool_calls", ())}
        if message["role"] == "tool":
            yield calls[message["tool_call_id"]], message["content"]
