"""Real HTTP on loopback: a model provider that refuses invalid histories, and a weather service."""

import asyncio
import json
import threading
import time
from collections import deque
from dataclasses import dataclass, field

from aiohttp import web

from plainloop import Model
from support import rules
from support.replies import Say, as_say, encode, sse

SPECS = {
    "anthropic": "anthropic:claude-haiku-4-5",
    "chat": "openai-chat:gpt-6-luna",
    "responses": "openai-responses:gpt-6-luna",
}
_PATHS = {"/v1/messages": "anthropic", "/v1/chat/completions": "chat", "/v1/responses": "responses"}


@dataclass
class Raw:
    body: str | dict
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Broken:
    """A stream that stops before its end: "close", "drop", "error" or "silence"."""

    say: Say
    how: str


@dataclass
class Request:
    wire: str
    raw: bytes
    body: dict
    headers: dict
    url: str
    peer: tuple
    time: float

    @property
    def messages(self):
        return self.body.get("messages") or self.body["input"]

    @property
    def last(self):
        return json.dumps(self.messages[-1], ensure_ascii=False)


class Server:
    """Serves `handle` from a thread, so blocking code and child processes can use it too."""

    def __init__(self, handle=None):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._call(self._start(handle or self.handle))
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _start(self, handle):
        app = web.Application(client_max_size=2**28)
        app.router.add_route("*", "/{path:.*}", handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()

    def _call(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(10)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._call(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


class Provider(Server):
    def __init__(self):
        self.requests, self.refused, self.checked = [], [], True
        self._script, self._otherwise = deque(), None
        super().__init__()

    def script(self, *replies, otherwise=None):
        """Each reply may also be a function of the request, sync or async."""
        self._script, self._otherwise = deque(replies), otherwise

    def model(self, spec="chat", **options):
        return Model(
            SPECS.get(spec, spec), **{"base_url": f"{self.url}/v1", "api_key": "k", **options}
        )

    async def handle(self, http):
        if (wire := _PATHS.get(http.path)) is None:
            return web.Response(status=404, text="Not found")
        raw = await http.read()
        peer = http.transport.get_extra_info("peername")
        request = Request(
            wire, raw, json.loads(raw), http.headers, str(http.url), peer, time.time()
        )
        self.requests.append(request)
        try:
            if self.checked:
                rules.check(wire, request.body)
            reply = self._script.popleft() if self._script else self._otherwise
            rules.need(reply is not None, "the script has run out")
        except (rules.Refused, ValueError) as error:
            self.refused.append(f"request {len(self.requests)}: {error}")
            reply = Raw({"error": {"type": "invalid_request_error", "message": str(error)}}, 400)
        reply = reply(request) if callable(reply) else reply
        reply = await reply if asyncio.iscoroutine(reply) else reply
        if isinstance(reply, Raw):
            text = reply.body if isinstance(reply.body, str) else json.dumps(reply.body)
            return web.Response(text=text, status=reply.status, headers=reply.headers)
        if isinstance(reply, Broken):
            return await self._break(http, request, reply)
        whole, events = encode(wire, request.body, as_say(reply))
        if request.body["stream"]:
            return web.Response(text=sse(events), content_type="text/event-stream")
        return web.json_response(whole)

    async def _break(self, http, request, broken):
        events = encode(request.wire, request.body, broken.say)[1]
        events = events[: {"anthropic": -2, "chat": -3, "responses": -1}[request.wire]]
        if broken.how == "error":
            events.append(
                {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}
            )
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(http)
        await response.write(sse(events).encode())
        await asyncio.sleep(60 if broken.how == "silence" else 0.05)
        if broken.how == "drop":
            http.transport.abort()
        return response


class Weather(Server):
    """Open-Meteo's two routes. The temperature is the latitude, to tell the places apart."""

    PLACES = (
        {"name": "Lisbon", "latitude": 18.5, "longitude": -9.1, "country": "Portugal"},
        {"name": "Paris", "latitude": 11, "longitude": 2.3, "country": "France"},
        {
            "name": "Paris",
            "latitude": 33,
            "longitude": -95,
            "admin1": "Texas",
            "country": "United States",
        },
        {"name": "北京", "latitude": -4, "longitude": 116, "country": "中国"},
        {"name": "Nowhere", "latitude": 999, "longitude": 0},
    )

    def __init__(self):
        self.queries = []
        super().__init__()

    async def handle(self, http):
        self.queries.append(dict(http.query))
        if http.path == "/v1/search":
            found = [place for place in self.PLACES if place["name"] == http.query["name"]]
            return web.json_response({"results": found} if found else {})
        if (latitude := float(http.query["latitude"])) > 90:
            return web.json_response({"error": True, "reason": "Latitude out of range"}, status=400)
        values = {
            "temperature_2m": latitude,
            "relative_humidity_2m": 60,
            "wind_speed_10m": 9.5,
            "weather_code": 61,
        }
        return web.json_response(
            {"current": {k: values[k] for k in http.query["current"].split(",")}}
        )
