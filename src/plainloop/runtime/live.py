"""A reply passed on to a listener as it arrives. Of a JSON step, only its words."""

import io
from contextlib import suppress

from plainloop.core.json_steps import action_of
from plainloop.core.state import State
from plainloop.core.text import clean_text
from plainloop.providers.wire import Listener
from plainloop.runtime.partials import Partials


class Live:
    def __init__(self, listen: Listener | None, state: State) -> None:
        self._listen = listen
        self._state = state
        self.start_again()

    def start_again(self) -> None:
        self._step = io.StringIO()
        self._parsed = 0  # characters of the step
        self._told = {"thought": 0, "text": 0}
        self._partials = None
        if self._listen and self._state.setup.get("output") is not None:
            is_step = self._state.model.protocol == "json"
            self._partials = Partials(self._listen, self._state, is_step=is_step)

    def add(self, kind: str, piece: str) -> None:
        if not self._listen:
            return
        if kind != "text" or self._state.model.protocol != "json":
            self._listen(kind, clean_text(piece))
        else:
            self._step.write(piece)
            if self._step.tell() > self._parsed * 1.005:  # keeps the work linear in a long reply
                self._tell_step()
        if kind == "text" and self._partials:
            self._partials.add(piece)

    def flush(self) -> None:
        if self._listen:
            self._tell_step()
        if self._partials:
            self._partials.finish()

    def _tell_step(self) -> None:
        written = self._step.getvalue()
        self._parsed = len(written)
        start = written.find("{")
        if not self._listen or start < 0:
            return
        from pydantic_core import from_json

        with suppress(ValueError, AttributeError):
            step = from_json(written[start:], allow_partial="trailing-strings")
            answer = action_of(self._state, step).get("answer")
            for kind, text in (("thought", step.get("thought")), ("text", answer)):
                if isinstance(text, str) and len(text) > self._told[kind]:
                    self._listen(kind, clean_text(text[self._told[kind] :]))
                    self._told[kind] = len(text)
