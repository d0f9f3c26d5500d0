"""The tool that reads what was cut or left out. It is offered once there is such a thing."""

from functools import cache

from plainloop.core import prompts, stored
from plainloop.runtime.scope import scope
from plainloop.tool import Tool, tool


def _read(id: str = "", offset: int = 0, search: str = "") -> str:
    """Read or search a result or message of this conversation that was cut or left out.

    Args:
        id: Which one. Leave it out to search them all.
        offset: The character to start at.
        search: Exact words to find.
    """
    run = scope()
    history = run.journal.state.history
    return stored.read(history, id.strip(), max(0, offset), search.strip(), run.result_limit)


@cache
def reader() -> Tool:
    return tool(_read, name=prompts.READER, read_only=True)
