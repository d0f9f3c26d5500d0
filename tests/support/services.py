"""The service, in this process or in its own, and a client for it."""

import asyncio
import json
import socket
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import uvicorn

from plainloop.server import Keys, create_app

PLAINLOOP = str(Path(sys.executable).with_name("plainloop"))


async def eventually(check, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := await found if asyncio.iscoroutine(found := check()) else found):
        assert time.monotonic() < deadline, "It never happened."
        await asyncio.sleep(0.02)
    return found


class Client:
    def __init__(self, http, url, key):
        self.http, self.url, self.key = http, url, key

    def open(self, method, path, headers=(), **options):
        headers = {"Authorization": f"Bearer {self.key}", **dict(headers)}
        return self.http.request(method, f"{self.url}{path}", headers=headers, **options)

    async def ask(self, method, path, **options):
        """The response, with its JSON as `data`."""
        async with self.open(method, path, **options) as response:
            response.raw = await response.read()
            response.data = json.loads(response.raw) if "json" in response.content_type else None
            return response

    async def get(self, path, **query):
        response = await self.ask("GET", path, params=query)
        assert response.status == 200, response.raw
        return response.data

    async def post(self, path, headers=(), **body):
        return await self.ask("POST", path, json=body, headers=headers)

    async def submit(self, input="Go", agent="shop", **more):
        response = await self.post("/v1/runs", agent=agent, input=input, **more)
        assert response.status == 202, response.raw
        return response.data["id"]

    async def events(self, run, after=None):
        headers = {} if after is None else {"Last-Event-ID": str(after)}
        async with self.open(
            "GET", f"/v1/runs/{run}/events", headers, read_bufsize=2**24
        ) as response:
            assert (response.status, response.content_type) == (200, "text/event-stream")
            async for line in response.content:
                if line.startswith(b"data: "):
                    yield json.loads(line[6:])

    async def ended(self, run, seconds=30):
        async def look():
            result = await self.get(f"/v1/runs/{run}")
            return result["status"] not in ("queued", "running") and result

        return await eventually(look, seconds)

    async def run(self, *arguments, **more):
        return await self.ended(await self.submit(*arguments, **more))


@asynccontextmanager
async def hosting(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=0.2))
        server.config.load()
        server.lifespan = server.config.lifespan_class(server.config)
        await server.startup([listener])
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            await server.shutdown([listener])


@asynccontextmanager
async def serving(agents, store, **options):
    """Gives a function from a user's name, and any limits, to their client."""
    app = create_app(agents, store=store, **options)
    async with (
        hosting(app) as url,
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http,
    ):

        def user(name="ana", **options):
            return Client(http, url, Keys(store).create(name, **options))

        user.service = app.state.service
        try:
            yield user
        finally:
            await app.state.service.worker.drain(0, lambda: True)


class Process:
    """`plainloop serve` or `plainloop worker`, with its log in a file."""

    def __init__(self, command, *flags):
        self._log = Path(f"{command}-{time.monotonic_ns()}.log")
        with self._log.open("w") as log, self._log.with_suffix(".out").open("w") as out:
            self.process = subprocess.Popen(
                [PLAINLOOP, command, *map(str, flags)], stdout=out, stderr=log
            )

    @property
    def log(self):
        return [json.loads(line) for line in self._log.read_text().split("\n")[:-1]]

    @property
    def out(self):
        return self._log.with_suffix(".out").read_text()

    async def started(self):
        def line():
            assert self.process.poll() is None, self._log.read_text()
            return next((line for line in self.log if line["message"] == "started"), None)

        self.url = (await eventually(line, 90)).get("url")
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()
