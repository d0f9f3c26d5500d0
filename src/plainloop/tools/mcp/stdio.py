"""A server as a child process.

The SDK's own transport reads lines of any length, leaves the children of a launcher that exits
by itself, and does not say why a server stopped.
"""

import asyncio
import json
import os
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from plainloop.core.text import clean
from plainloop.tools.mcp.config import Place
from plainloop.tools.processes import exited, process_tree

MAX_MESSAGE = 32 * 2**20  # bytes


@asynccontextmanager
async def stdio(place: Place, lost: Callable[[str], None]) -> AsyncIterator[Any]:
    """The SDK's pair of streams. `lost` is told the cause if the server goes away."""
    env, pipe, said = get_default_environment() | dict(place.env), asyncio.subprocess.PIPE, b""
    program, *arguments = place.command
    program = shutil.which(os.path.expanduser(program), path=env.get("PATH")) or program  # noqa: ASYNC240
    cwd = place.cwd and os.path.expanduser(place.cwd)  # noqa: ASYNC240
    arrive, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, leave = anyio.create_memory_object_stream[SessionMessage]()

    async def read(output: asyncio.StreamReader) -> None:
        with suppress(ValueError):
            while line := await output.readline():
                with suppress(ValueError, RecursionError):  # servers also print logs here
                    # An answer dropped for half an emoji would leave its call waiting.
                    data = clean(json.loads(line.decode(errors="replace"), strict=False))
                    message = jsonrpc_message_adapter.validate_python(data, by_name=False)
                    await arrive.send(SessionMessage(message))
            await asyncio.sleep(1)  # if it is exiting, `watch` has more to say
            return lost("it closed its output")
        lost(f"it sent a message of over {MAX_MESSAGE >> 20} MB")

    async def write(input: asyncio.StreamWriter) -> None:
        async for sent in leave:
            line = sent.message.model_dump_json(by_alias=True, exclude_unset=True)
            with suppress(OSError):
                input.write(f"{line}\n".encode())
                await input.drain()

    async def listen(errors: asyncio.StreamReader) -> None:
        nonlocal said
        while chunk := await errors.read(2**16):
            said = (said + chunk)[-1000:]

    async def watch() -> None:
        while process.returncode is None:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        await asyncio.sleep(0.05)  # its last words are on their way
        words = " ".join(said.decode(errors="replace").split())
        lost(f"it exited with code {process.returncode}{f': {words}' if words else ''}")

    pipes = {"stdin": pipe, "stdout": pipe, "stderr": pipe, "limit": MAX_MESSAGE}
    with arrive, incoming, outgoing, leave:
        async with process_tree([program, *arguments], env, cwd=cwd, **pipes) as process:
            assert process.stdin and process.stdout and process.stderr
            jobs = read(process.stdout), write(process.stdin), listen(process.stderr), watch()
            tasks = [asyncio.create_task(job) for job in jobs]
            try:
                yield incoming, outgoing
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
                process.stdin.close()  # which is how a server is asked to stop
                await exited(process, 1)
