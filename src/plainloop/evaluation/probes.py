"""For `plainloop check`: small real runs that each show whether a provider can do one thing."""

import secrets
import struct
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from plainloop.agent import Agent
from plainloop.core.text import Json, shorten
from plainloop.core.values import Event, Limits, Result, Usage
from plainloop.errors import ModelError
from plainloop.providers.model import Model
from plainloop.tool import tool

Outcome = Literal["ok", "failed", "not seen", "skipped"]

_LIMITS = Limits(steps=4)
_SELF_HOSTED = "local", "ollama", "vllm", "llamacpp"


class Finding(NamedTuple):
    name: str
    outcome: Outcome
    detail: str = ""
    advice: str = ""  # the option that is likely to help
    essential: bool = False  # an agent cannot work without it


class _Miss(Exception):
    def __init__(self, detail: str, outcome: Outcome = "failed") -> None:
        super().__init__(detail)
        self.outcome = outcome


@dataclass
class _Weather:
    city: str
    degrees: int


class Probes:
    """`options` are Model's."""

    def __init__(self, spec: str, options: Json) -> None:
        self.model = Model(spec, **options)
        self.usage = Usage()
        self._spec = spec
        self._options = dict(options)
        self._options.pop("fallback", None)  # its answers would pass for this model's
        self._is_unreachable = False
        # Made up afresh, so that a right answer can only have come from the tool.
        self._codes = {name: str(1000 + secrets.randbelow(9000)) for name in ("north", "south")}

        @tool(read_only=True)
        def get_door_code(door: Literal["north", "south"]) -> str:
            """Get the code that opens one door."""
            return self._codes[door]

        self._tools = [get_door_code]

    async def findings(self) -> AsyncIterator[Finding]:
        plain = await self._find("plain answer", self._plain, "stream=True")
        streaming = await self._find("streaming", self._streaming, "stream=False")
        if (plain.advice, streaming.advice) == ("stream=True", "stream=False"):  # neither helps
            plain = plain._replace(advice="another model's name, or fewer options")
            streaming = streaming._replace(advice="")
        yield plain
        yield streaming._replace(essential=self.model._settings.stream)
        if streaming.outcome == "failed":
            self._options["stream"] = False  # so that the rest show faults of their own
            self._is_unreachable = plain.outcome == "failed"

        by_steps = 'protocol="json"'
        call = await self._find("tool call", self._call, by_steps)
        yield call._replace(essential=True)
        yield await self._find("parallel calls", self._parallel, by_steps)
        yield await self._find("typed answer", self._typed, f"strict=True, or {by_steps}")
        unthinking = "send_reasoning=False, or no thinking option"
        yield await self._find("thinking across calls", self._thinking, unthinking)
        yield await self._find("image", self._image, "images=False")
        yield await self._find("cache hit", self._cache, "window=..., the server's context size")

    async def _find(self, name: str, probe: Callable[[], Awaitable[str]], advice: str) -> Finding:
        if self._is_unreachable:
            return Finding(name, "skipped")
        try:
            return Finding(name, "ok", await probe())
        except _Miss as miss:
            return Finding(
                name, miss.outcome, str(miss), advice if miss.outcome == "failed" else ""
            )
        except ModelError as error:
            general = _general_advice(error)
            self._is_unreachable = bool(general) and not self.usage.steps
            return Finding(name, "failed", str(error), general or advice)

    async def _run(
        self, task: Any, options: Json | None = None, **agent_options: Any
    ) -> tuple[Result[Any], list[Event]]:
        model = Model(self._spec, **self._options | (options or {}))
        model._share_limits_of(self.model)
        agent: Agent[Any] = Agent(model, limits=_LIMITS, **agent_options)
        events: list[Event] = []
        try:
            async for event in agent.stream(task):
                events.append(event)
        finally:
            if events and isinstance(events[-1].data, Result):
                self.usage += events[-1].data.usage
        result: Result[Any] = events[-1].data
        if result.status != "done":
            raise _Miss(f"The run ended as {result.status}. {result.detail}")
        return result, events

    async def _plain(self) -> str:
        result, _ = await self._run("Reply with one word: ready", {"stream": False})
        return _quoted(result.output)

    async def _streaming(self) -> str:
        _, events = await self._run("Count from 1 to 12, on one line.", {"stream": True})
        pieces = sum(1 for event in events if event.type == "text")
        return f"{pieces} pieces" if pieces > 1 else "The answer came in one piece."

    async def _call(self) -> str:
        result, _ = await self._run("What is the code of the north door?", tools=self._tools)
        if not any(call.status == "ok" for call in result.calls):
            raise _Miss(f"The model made no valid call. It said {_quoted(result.output)}.")
        if self._codes["north"] not in str(result.output):
            raise _Miss(f"It called, and then said {_quoted(result.output)}.", "not seen")
        return ""

    async def _parallel(self) -> str:
        if self.model._settings.protocol == "json":
            raise _Miss("A JSON step is one call.", "skipped")
        task = "Get the codes of the north door and the south door. Make both calls at once."
        _, events = await self._run(task, tools=self._tools)
        most = max(len(reply.get("calls", ())) for reply in _replies(events))
        if most < 2:
            raise _Miss("No reply had more than one call.", "not seen")
        return f"{most} in one reply"

    async def _typed(self) -> str:
        result, _ = await self._run("It is 21 degrees in Lisbon. Report that.", output=_Weather)
        retries = result.usage.steps - 1
        return f"It took {retries + 1} tries." if retries else ""

    async def _thinking(self) -> str:
        if self._options.get("thinking") is False:
            raise _Miss("It is set not to think.", "skipped")
        task = "Get the north door's code, and tell me whether it is odd or even."
        options = {"thinking": self._options.get("thinking") or True}
        steps_before = self.usage.steps
        try:
            _, events = await self._run(task, options, tools=self._tools)
        except ModelError as error:
            is_refused_at_once = error.kind == "request" and self.usage.steps == steps_before
            if is_refused_at_once and not self._options.get("thinking"):
                raise _Miss(f"It does not take thinking=True. {error}", "skipped") from None
            raise
        calling = [reply for reply in _replies(events) if "calls" in reply]
        if not calling:
            raise _Miss("The model made no call.", "not seen")
        if not any("thought" in reply or "native" in reply for reply in calling):
            raise _Miss("No thinking came with its call.", "not seen")
        return ""

    async def _image(self) -> str:
        if not self.model._settings.images:
            raise _Miss("It is set to read only text.", "skipped")
        # Not red or blue, which a model that sees nothing is likely to guess.
        result, _ = await self._run(["What colour is this? Reply with one word.", _yellow_square()])
        if result.warnings:
            raise _Miss(result.warnings[0])
        if "yellow" not in str(result.output).lower():
            raise _Miss(f"It was shown yellow, and said {_quoted(result.output)}.")
        return ""

    async def _cache(self) -> str:
        # Hosted providers cache nothing under 1,024 to 4,096 tokens.
        count = 20 if self.model._settings.vendor in _SELF_HOSTED else 500
        doors = (f"Door {number} opens at {number % 24} o'clock." for number in range(count))
        instructions = " ".join(doors)
        await self._run("Reply with one word: first", instructions=instructions)
        result, _ = await self._run("Reply with one word: second", instructions=instructions)
        read = result.usage.cache_read_tokens
        if not read:
            raise _Miss("A repeated prompt was not reported as cached.", "not seen")
        return f"{read:,} of {result.usage.input_tokens:,} tokens"


def _general_advice(error: ModelError) -> str:
    """For a fault that is not the probe's own."""
    if error.kind == "auth":
        return "api_key=..., or the vendor's variable"
    if error.kind == "quota":
        return "fallback=..., or more credit"
    if error.kind == "rate_limit":
        return "requests_per_minute=..."
    if error.status == 404 or "base URL" in str(error) or "SSL_CERT_FILE" in str(error):
        return "base_url=..., and the model's name"
    return ""


def _replies(events: list[Event]) -> list[Json]:
    return [event.data for event in events if event.type == "reply"]


def _quoted(text: object) -> str:
    return f'"{shorten(" ".join(str(text).split()), 80)}"'


def _yellow_square(size: int = 64) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        checksum = zlib.crc32(kind + data)
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", checksum)

    header = struct.pack(">IIBBBBB", size, size, 8, 2, 0, 0, 0)  # 8 bits each of RGB
    rows = (b"\0" + b"\xff\xff\0" * size) * size
    parts = chunk(b"IHDR", header), chunk(b"IDAT", zlib.compress(rows)), chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(parts)
