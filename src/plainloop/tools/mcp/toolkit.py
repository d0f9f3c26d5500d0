"""MCP servers as a toolkit."""

import asyncio
import atexit
import importlib.util
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from plainloop.core.conversation import Content
from plainloop.errors import PlainloopError, UsageError, needs_extra
from plainloop.runtime.blocking import block_on, in_background
from plainloop.runtime.invoke import Failure
from plainloop.runtime.toolbox import Offer, Toolkit, named
from plainloop.tool import Tool
from plainloop.tools.mcp.config import Place, read_file

if TYPE_CHECKING:
    from plainloop.tools.mcp.connection import Connection


class MCP(Toolkit):
    """The tools of MCP servers. They are started when an agent first runs, and stopped at exit.

    Args:
        server: A command as a list, a URL, or the path of an `mcpServers` JSON file.
        name: Put before its tools' names where those clash. By default the server's own.
        env: Variables for the command, which inherits only PATH, HOME and the like.
        headers: For the URL.
        cwd: Where the command starts.
        trust: Believe the server when it says that a tool is read-only or idempotent.
        approval: Whether calls wait for a person, or a function of the server's `name` for the
            tool and the `arguments` that says. Trusted read-only tools never wait.
        timeout: The seconds that one call may take.
    """

    _remote = True

    def __init__(
        self,
        server: Sequence[str | os.PathLike[str]] | str | os.PathLike[str],
        *,
        name: str | None = None,
        env: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        trust: bool = False,
        approval: bool | Callable[[str, dict[str, Any]], Any] = False,
        timeout: float | None = 120,
    ) -> None:
        if not importlib.util.find_spec("mcp"):
            raise UsageError(needs_extra("MCP", "mcp"))
        for key, value in {**(env or {}), **(headers or {})}.items():
            if not isinstance(value, str):
                raise UsageError(f"The value of {key} must be text, not {type(value).__name__}.")
        url = server if isinstance(server, str) and re.match("https?://", server, re.I) else ""
        command = list(map(os.fspath, server)) if isinstance(server, list | tuple) else []
        if url or command:
            folder = None if cwd is None else os.fspath(cwd)
            self._places = [Place(name, command, url, env or {}, headers or {}, folder, trust)]
        elif not isinstance(server, str | os.PathLike) or not (
            os.fspath(server).lower().endswith(".json") or os.path.isfile(server)
        ):
            raise UsageError(
                'Give a command as a list, as in ["npx", "server"], a URL or a JSON file.'
            )
        elif name or env or headers:
            raise UsageError("With a file, name, env and headers belong in the file.")
        else:
            start = os.path.abspath(os.path.expanduser(cwd or "."))
            self._places = [
                replace(place, cwd=os.path.join(start, os.path.expanduser(place.cwd or "")))
                for place in read_file(server, trust=trust)
            ]
        self._approval, self._timeout = approval, timeout
        self._connections: dict[tuple[int, int], Connection] = {}
        self._listed: list[Offer] | None = None

    def __iter__(self) -> Iterator[Tool]:
        """Blocks while the servers start. Use it to give an agent only some of the tools."""
        return iter(named(block_on(self._offers()), ()).values())

    async def aclose(self) -> None:
        """Stop the servers, and all that they started. A later call starts them again."""
        atexit.unregister(self.close)
        ours = [c for (pid, _), c in self._connections.items() if pid == os.getpid()]
        await asyncio.gather(*(in_background(connection.close()) for connection in ours))

    def close(self) -> None:
        block_on(self.aclose())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _connection(self, number: int) -> "Connection":
        from plainloop.tools.mcp.connection import Connection

        atexit.unregister(self.close)
        atexit.register(self.close)
        key = os.getpid(), number  # a forked child must not share its parent's pipes
        return self._connections.setdefault(key, Connection(self._places[number]))

    async def _offers(self) -> list[Offer]:
        if self._listed is None:
            outcomes = await asyncio.gather(*map(self._offers_of, range(len(self._places))))
            failures = [found for found in outcomes if isinstance(found, Failure)]
            if failures and len(failures) == len(outcomes):
                raise PlainloopError(str(failures[0]))
            for failure in failures:
                warnings.warn(f"{failure} Its tools are left out.", stacklevel=1)
            self._listed = [
                offer for found in outcomes if isinstance(found, list) for offer in found
            ]
        return self._listed

    async def _offers_of(self, number: int) -> list[Offer] | Failure:
        try:
            server, tools = await in_background(self._connection(number).list_tools())
        except Failure as failure:
            return failure
        return [
            Offer(server, theirs.name, self._tool(number, server, theirs))
            for theirs in sorted(tools, key=lambda theirs: theirs.name)
        ]

    def _tool(self, number: int, server: str, theirs: Any) -> Tool:
        from plainloop.tools.mcp.results import shown

        place, rule = self._places[number], self._approval
        hints = theirs.annotations if place.trust else None
        read_only = bool(hints and hints.read_only_hint)

        async def call(**arguments: Any) -> Content:
            try:
                result = await in_background(self._connection(number).call(theirs.name, arguments))
            except Failure as error:
                raise Failure(error.content, "error" if read_only else error.status) from None
            content = shown(result)
            content.text = place.redact(content.text)
            if result.is_error:
                raise Failure(content if content.text else "The server reported an error.")
            return content

        def asks(**arguments: Any) -> Any:
            return callable(rule) and rule(theirs.name, arguments)

        tool = Tool(
            "unnamed",
            theirs.description or theirs.title or "",
            theirs.input_schema,
            call,
            read_only=read_only,
            idempotent=bool(hints and hints.idempotent_hint),
            approval=False if read_only else asks if callable(rule) else rule,
            timeout=self._timeout,
        )
        tool._may = f"whatever {theirs.name} does on the MCP server {server}"
        return tool
