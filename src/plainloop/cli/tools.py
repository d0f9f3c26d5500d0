"""The command that shows an agent's tools."""

from plainloop.cli.options import JsonFlag, Options, toolbox_of
from plainloop.cli.terminal import answer, as_json, say, visible
from plainloop.core.state import State, fold
from plainloop.core.text import Json, dumps, estimate_tokens, shorten
from plainloop.runtime.blocking import block_on
from plainloop.tool import Tool, definition


def tools(
    *, session: str | None = None, json: JsonFlag = False, options: Options = Options()
) -> int:
    """Show the tools that the model would be offered, and what each may do.

    Args:
        session: As they are in this conversation.
    """
    state = State() if session is None else fold(options.sessions()._read(session, options.user))
    toolbox = toolbox_of(options.reload(state, connect=False) if session else options.load())
    block_on(toolbox.connect())
    listed = toolbox.listed(state)
    rows = [_row(tool, name in listed) for name, tool in toolbox.callable(state).items()]
    if json:
        answer(as_json(rows))
        return 0
    for row in rows:
        effect = "reads only" if row["read_only"] else "CAN CHANGE THINGS"
        asks = {True: "asks first", False: "never asks", "sometimes": "may ask first"}
        facts = [effect, asks[row["approval"]], *["held back"] * (not row["listed"])]
        purpose = shorten(row["description"].strip().partition("\n")[0], 150)
        lines = [f"{row['name']}: {', '.join(facts)}", purpose and f"  {purpose}"]
        lines.append(row["may"] and f"  May: {row['may']}")
        answer("\n".join(map(visible, filter(None, lines))))
    tokens = estimate_tokens(dumps([definition(tool) for tool in listed.values()]))
    say(
        f"{len(listed)} of {len(rows)} are listed in each request, in about {tokens:,} tokens.",
        "dim",
    )
    return 0


def _row(tool: Tool, listed: bool) -> Json:
    return {
        **definition(tool),
        "listed": listed,
        "may": tool._power,
        "read_only": tool.read_only,
        "idempotent": tool.idempotent,
        "approval": "sometimes" if callable(tool.approval) else bool(tool.approval),
        "timeout": tool.timeout,
    }
