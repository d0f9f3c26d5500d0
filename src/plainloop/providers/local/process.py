"""Starting the model server, once for each model, and sharing it within this process."""

import asyncio
import atexit
import json
import secrets
import subprocess
import sys
import threading
from importlib.util import find_spec

from plainloop.errors import ModelError, needs_extra

_lock = threading.Lock()
_servers: dict[tuple[str, int], "_Server"] = {}


class _Server:
    def __init__(self, source: str, window: int) -> None:
        self.key = secrets.token_urlsafe(24)
        self.report: dict[str, str] | None = None
        self.waiting = 0
        # The child exits when its stdin closes, which happens however this process dies.
        # Its own session keeps a Ctrl-C that was meant for one turn from reaching it.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "plainloop.providers.local.server"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        atexit.register(self.stop)
        # Not as arguments, which other users can read.
        orders = {"source": source, "window": window, "key": self.key}
        print(json.dumps(orders), file=self.process.stdin, flush=True)
        threading.Thread(target=self._await_report, daemon=True).start()

    def _await_report(self) -> None:
        assert self.process.stdout
        with self.process.stdout as output:
            line = output.readline()
        self.report = json.loads(
            line or '{"error": "its process ended early; is there enough memory?"}'
        )

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        if self.process.stdin:
            self.process.stdin.close()


async def serve(source: str, window: int) -> tuple[str, str]:
    """The base URL and key of a running server for this model."""
    with _lock:
        server = _servers.get((source, window))
        if not server or server.process.poll() is not None:
            if not all(map(find_spec, ("xllamacpp", "gguf", "huggingface_hub"))):
                raise ModelError(
                    needs_extra("The local model", "local") + " Or set a provider's API key.",
                    "request",
                )
            server = _servers[source, window] = _Server(source, window)
        server.waiting += 1
    try:
        while server.report is None:  # noqa: ASYNC110 - callers can be on different event loops
            await asyncio.sleep(0.05)
    finally:
        with _lock:
            server.waiting -= 1
            if not server.waiting and "url" not in (server.report or {}):
                server.stop()  # it failed, or nobody wants the download any more
    if "error" in server.report:
        raise ModelError(f"The local model could not start: {server.report['error']}", "request")
    return server.report["url"], server.key
