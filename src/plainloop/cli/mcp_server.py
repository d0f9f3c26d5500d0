"""An agent, served to other programs over the Model Context Protocol."""

import importlib.util
import re
import socket
from typing import Annotated, Any

from plainloop.cli.approvals import can_be_asked, how_to_decide, show_pending
from plainloop.cli.options import Options
from plainloop.cli.terminal import as_json
from plainloop.core.values import Pending, Result
from plainloop.errors import ModelError, PlainloopError, UsageError, needs_extra
from plainloop.runnable import AnyRunnable
from plainloop.runtime.blocking import block_on
from plainloop.runtime.journal import new_id

_PREFIX = "mcp-"  # a client reaches only the sessions that were begun here


def mcp(
    *, port: int | None = None, description: str | None = None, options: Options = Options()
) -> int:
    """Serve the agent to MCP clients, as one tool.

    Args:
        port: Serve Streamable HTTP at /mcp on this port of 127.0.0.1, in place of stdio.
        description: What the client's model is told that the agent is for.
    """
    if not importlib.util.find_spec("mcp"):
        raise UsageError(needs_extra("MCP", "mcp"))
    if port is not None and not 0 < port < 2**16:
        raise UsageError("--port is a number from 1 to 65535.")
    from mcp.server import MCPServer
    from mcp.types import CallToolResult, TextContent
    from pydantic import Field

    agent = options.load()
    block_on(agent._runner.connect())
    limits = options.limits(agent._runner.limits)

    async def ask(
        task: Annotated[str, Field(description="What the agent should do, in full.")] = "",
        session: Annotated[
            str, Field(description="From an earlier answer, to go on. With no task, it resumes.")
        ] = "",
    ) -> CallToolResult:
        try:
            if session and not re.fullmatch(f"{_PREFIX}[0-9a-f]{{32}}", session):
                raise UsageError("That is not a session from here. Leave it out for a new one.")
            if session and not task.strip():
                result = await agent.resume(session, user=options.user, limits=limits)
            else:
                session = session or _PREFIX + new_id() + new_id()
                result = await agent.run(task, session=session, user=options.user, limits=limits)
        except PlainloopError as error:
            if not (isinstance(error, ModelError) and error.result):
                return CallToolResult(content=[TextContent(text=str(error))], is_error=True)
            result = error.result
        return CallToolResult(
            content=[TextContent(text=text) for text in _told(agent, result)],
            is_error=result.status not in ("done", "waiting"),
        )

    name = re.sub(r"[^a-zA-Z0-9_-]", "_", agent.name or "")[:60].strip("_") or "agent"
    server = MCPServer(agent.name or "plainloop", log_level="WARNING")
    purpose = description or f"Give a task to the {agent.name or 'plainloop'} agent."
    server.add_tool(ask, f"ask_{name}", description=purpose)
    if port:
        socket.create_server(("127.0.0.1", port)).close()  # uvicorn would exit with 3, "waiting"
        server.run("streamable-http", host="127.0.0.1", port=port)
    else:
        server.run()
    return 0


def _who_must(pending: Pending) -> str:
    return "A person must decide this." if can_be_asked(pending) else "The run waits for this."


def _told(agent: AnyRunnable, result: Result[Any]) -> list[str]:
    """The client is a model, so it is given no way to approve: that is for a person."""
    output = result.output if isinstance(result.output, str | None) else as_json(result.output)
    where = agent._store.location, agent._runner.flags
    waiting = [
        f"{_who_must(item)} Then call again, with the session and no task.\n"
        f"{show_pending(item)}\n{how_to_decide(item, *where)}"
        for item in result.pending
    ]
    ending = f"status: {result.status}, session: {result.session}"
    return list(filter(None, [output, result.detail, *waiting, ending]))
