"""A reply passed on to a listener as it arrives. Of a JSON step, only its words."""

from contextlib import suppress

from plainloop.core.json_steps import action_of
from plainloop.core.state import State
from plainloop.core.text import clean_text
from plainloop.providers.wire import Listener


class Live:
    def __init__(self, listen: Listener | None, state: State) -> None:
        self._listen = listen
        self._state = state
        self.start_again()

    def start_again(self) -> None:
        self._step = ""
        self._parsed = 0  # characters of the step
        self._told = {"thought": 0, "text": 0}

    def add(self, kind: str, piece: str) -> None:
        if not self._listen:
            return
        if kind != "text" or self._state.model.protocol != "json":
            self._listen(kind, clean_text(piece))
            return
        self._step += piece
        if len(self._step) > self._parsed * 1.005:  # keeps the work linear in a long reply
            self.flush()

    def flush(self) -> None:
        start = self._step.find("{")
        if not self._listen or start < 0:
            return
        from pydantic_core import from_json

        self._parsed = len(self._step)
        with suppress(ValueError, AttributeError):
            step = from_json(self._step[start:], allow_partial="trailing-strings")
            answer = action_of(self._state, step).get("answer")
            for kind, text in (("thought", step.get("thought")), ("text", answer)):
                if isinstance(text, str) and len(text) > self._told[kind]:
                    self._listen(kind, clean_text(text[self._told[kind] :]))
                    self._told[kind] = len(text)
