"""Child processes that leave nothing behind."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

_MARK = "PLAINLOOP_PROCESS"


@asynccontextmanager
async def process_tree(
    command: Sequence[str], env: Mapping[str, str], **options: Any
) -> AsyncIterator[asyncio.subprocess.Process]:
    """A process which, on the way out, is killed together with all that it started."""
    mark = os.urandom(8).hex()
    process = await asyncio.create_subprocess_exec(
        *command, env={**env, _MARK: mark}, start_new_session=True, **options
    )
    try:
        yield process
    finally:
        _kill(process, mark)
        try:
            await exited(process, 2)
        finally:  # asyncio has no public way to close the pipes
            process._transport.close()  # type: ignore[attr-defined]


async def exited(process: asyncio.subprocess.Process, seconds: float) -> bool:
    """Not `process.wait()`, which also waits for any descendant that holds one of its pipes."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while process.returncode is None:  # noqa: ASYNC110
                await asyncio.sleep(0.005)
    return process.returncode is not None


def _kill(process: asyncio.subprocess.Process, mark: str) -> None:
    """A daemon leaves its group and loses its parent, but it keeps its environment."""
    import psutil

    found = []
    with suppress(psutil.Error):
        if process.returncode is None:
            found = [root := psutil.Process(process.pid), *root.children(recursive=True)]
    with suppress(OSError, AttributeError):  # Windows has no groups
        os.killpg(process.pid, signal.SIGKILL)
    everyone = psutil.process_iter(["environ"])
    for one in [*found, *(p for p in everyone if (p.info["environ"] or {}).get(_MARK) == mark)]:
        with suppress(psutil.Error):
            one.kill()
