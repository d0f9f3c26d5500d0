"""A typed final answer. It is asked for in words and checked here, which any provider allows."""

from contextlib import suppress
from typing import Any

from plainloop.core.text import Json, dumps, unfenced
from plainloop.errors import UsageError
from plainloop.typed.content import jsonable
from plainloop.typed.parameters import explain
from plainloop.typed.schema import tidy


class Output:
    def __init__(self, kind: Any) -> None:
        self.kind = kind
        self.schema: Json | None = None
        if kind is not str:
            from pydantic import TypeAdapter

            try:
                self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
                self.schema = tidy(self._adapter.json_schema())
            except Exception as error:
                cause = str(error).partition("\n")[0]
                raise UsageError(f"{kind!r} cannot be an output type: {cause}") from None

    def problem(self, text: str) -> str | None:
        """What to change in an answer that does not fit."""
        try:
            self.parse(text)
        except ValueError as error:
            return str(error)
        return None

    def as_given_out(self, text: str) -> str:
        """A valid answer as the service sends it. A typed one gains its defaults."""
        return text if self.schema is None else dumps(jsonable(self.parse(text)))

    def parse(self, text: str) -> Any:
        """The answer as a value, or a ValueError that says what to change."""
        if self.schema is None:
            return text
        try:
            return self._adapter.validate_json(unfenced(text))
        except Exception as error:  # the user's validators can raise anything
            with suppress(Exception):  # a choice or a date, written without its quotes
                return self._adapter.validate_python(text.strip())
            raise ValueError(explain(error)) from None
