"""Reasoning that a server has left at the start of a reply's text, between <think> tags."""

from typing import NamedTuple

from plainloop.providers.wire import Listener

_OPEN = "<think>"
_CLOSE = "</think>"
# Some templates write the opening tag into the prompt, so that only this is in the reply.
_CLOSE_ALONE = f"\n{_CLOSE}\n"


class Parts(NamedTuple):
    leading: str  # all that came before the answer, as it was written
    thought: str
    answer: str


def split(text: str) -> Parts:
    if text.lstrip().startswith(_OPEN):
        thought, _, rest = text.lstrip().removeprefix(_OPEN).partition(_CLOSE)
    else:
        thought, is_closed, rest = text.partition(_CLOSE_ALONE)
        if not is_closed or _OPEN in thought:
            return Parts("", "", text)
    answer = rest.lstrip()
    return Parts(text[: len(text) - len(answer)], thought.strip(), answer)


class Sorter:
    """Tells a listener each piece of a text as thought or as text. A tag can be cut anywhere."""

    def __init__(self, listen: Listener) -> None:
        self._listen = listen
        self._held = ""  # what may be the first part of a tag
        self._stage = self._at_start

    def add(self, piece: str) -> None:
        text, self._held = self._held + piece, ""
        self._stage(text)

    def finish(self) -> None:
        if self._held:
            self._listen("text" if self._stage == self._at_start else "thought", self._held)
            self._held = ""

    def _at_start(self, text: str) -> None:
        begun = text.lstrip()
        if begun.startswith(_OPEN):
            self._stage = self._in_thought
            self._stage(begun.removeprefix(_OPEN))
        elif _OPEN.startswith(begun):
            self._held = text
        else:
            self._stage = self._in_answer
            self._stage(text)

    def _in_thought(self, text: str) -> None:
        thought, is_closed, rest = text.partition(_CLOSE)
        last_tag = thought.rfind("<")
        if not is_closed and last_tag >= 0 and _CLOSE.startswith(thought[last_tag:]):
            thought, self._held = thought[:last_tag], thought[last_tag:]
        if thought:
            self._listen("thought", thought)
        if is_closed:
            self._stage = self._before_answer
            self._stage(rest)

    def _before_answer(self, text: str) -> None:
        if begun := text.lstrip():
            self._stage = self._in_answer
            self._stage(begun)

    def _in_answer(self, text: str) -> None:
        self._listen("text", text)
