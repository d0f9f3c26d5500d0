"""An agent, served to other programs over the Model Context Protocol."""

import importlib.util
import re
import socket
from typing import Annotated, Any

from plainloop.cli.approvals import can_be_asked, how_to_decide, show_pending
from plainloop.cli.mcp_runs import HOW_TO_WAIT, PREFIX, BackgroundRuns
from plainloop.cli.options import Options
from plainloop.cli.terminal import as_json
from plainloop.core.values import Pending, Result
from plainloop.errors import PlainloopError, UsageError, needs_extra
from plainloop.runnable import AnyRunnable
from plainloop.runtime.blocking import block_on


def mcp(
    *,
    port: int | None = None,
    description: str | None = None,
    answer_within: float = 45,
    options: Options = Options(),
) -> int:
    """Serve the agent to MCP clients, as one tool.

    Args:
        port: Serve Streamable HTTP at /mcp on this port of 127.0.0.1, in place of stdio.
        description: What the client's model is told that the agent is for.
        answer_within: Seconds after which a call answers that its run is still going on.
    """
    if not importlib.util.find_spec("mcp"):
        raise UsageError(needs_extra("MCP", "mcp"))
    if port is not None and not 0 < port < 2**16:
        raise UsageError("--port is a number from 1 to 65535.")
    if not answer_within > 0:
        raise UsageError("--answer-within is a number of seconds, above 0.")
    from mcp.server import MCPServer
    from mcp.server.mcpserver import Context
    from mcp.types import CallToolResult, TextContent
    from pydantic import Field

    agent = options.load()
    block_on(agent._runner.connect())
    runs = BackgroundRuns(agent, options.user, options.limits(agent._runner.limits))

    async def ask(
        context: Context[Any, Any],
        task: Annotated[str, Field(description="What the agent should do, in full.")] = "",
        session: Annotated[
            str,
            Field(description="From an earlier answer, to go on. With no task: wait, or resume."),
        ] = "",
    ) -> CallToolResult:
        async def report(count: int, message: str) -> None:
            await context.report_progress(count, message=message)

        try:
            if session and not re.fullmatch(f"{PREFIX}[0-9a-f]{{32}}", session):
                raise UsageError("That is not a session from here. Leave it out for a new one.")
            run = runs.run_for(task, session)
            result = await runs.wait(run, answer_within, report)
        except PlainloopError as error:
            return CallToolResult(content=[TextContent(text=str(error))], is_error=True)
        if result is None:
            told = f"It is still running. {HOW_TO_WAIT}", _ending("running", run.session)
            return CallToolResult(content=[TextContent(text=text) for text in told])
        return CallToolResult(
            content=[TextContent(text=text) for text in _told(agent, result)],
            is_error=result.status not in ("done", "waiting"),
        )

    name = re.sub(r"[^a-zA-Z0-9_-]", "_", agent.name or "")[:60].strip("_") or "agent"
    server = MCPServer(agent.name or "plainloop", log_level="WARNING", lifespan=runs.lifespan)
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
    ending = _ending(result.status, result.session)
    return list(filter(None, [output, result.detail, *waiting, ending]))


def _ending(status: str, session: str) -> str:
    return f"status: {status}, session: {session}"
