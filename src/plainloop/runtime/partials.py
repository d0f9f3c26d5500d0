"""A typed answer, passed on to a listener as the value that it makes so far."""

import io
import json
from collections.abc import Callable
from typing import Any

from plainloop.core.json_steps import action_of
from plainloop.core.state import State
from plainloop.core.text import clean, clean_text, dumps, unfenced

# The text is read again once it has grown by this much, so all the readings together take about
# 50 times its length.
_GROWTH = 1.02
_IN_A_NUMBER = "0123456789.+-"


class Partials:
    def __init__(self, tell: Callable[[str, Any], None], state: State, *, is_step: bool) -> None:
        self._tell = tell
        self._state = state
        self._is_step = is_step  # the answer comes inside a JSON step
        self._text = io.StringIO()
        self._read = 0  # characters
        self._told = "null"

    def add(self, piece: str) -> None:
        self._text.write(piece)
        if self._text.tell() > self._read * _GROWTH:
            # A number that is still being written is a wrong one, and not a part of the right one.
            self._pass_on(self._text.getvalue().rstrip(_IN_A_NUMBER), is_whole=False)

    def finish(self) -> None:
        self._pass_on(self._text.getvalue(), is_whole=True)

    def _pass_on(self, text: str, *, is_whole: bool) -> None:
        self._read = self._text.tell()
        try:
            value = self._value(unfenced(clean_text(text)), is_whole)
            written = dumps(value)
        except ValueError:
            return
        if value is None or written == self._told:
            return
        if "\\u0000" in written:  # cleaning is slow, and only this can need it
            value = clean(value)
        self._told = written
        self._tell("partial", value)

    def _value(self, text: str, is_whole: bool) -> Any:
        from pydantic_core import from_json

        if text.startswith(("{", "[", '"')):
            value = from_json(text, allow_partial="trailing-strings")
        elif is_whole:
            value = json.loads(text)
        else:  # it may be words, which can begin as a number does
            return None
        return action_of(self._state, value).get("answer") if self._is_step else value


def tell_whole(tell: Callable[[str, Any], None], state: State, answer: str) -> None:
    """For a reply that could not be heard as it arrived."""
    Partials(tell, state, is_step=False)._pass_on(answer, is_whole=True)
