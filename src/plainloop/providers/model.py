"""A model: its settings, where it is served, and how to reach it."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal
from urllib.parse import unquote, urlsplit

from plainloop.core.decide import Ask
from plainloop.core.messages import checked, frame, public_reply, state_of
from plainloop.core.options import checked_options
from plainloop.core.replies import reply_record
from plainloop.core.settings import Rates, Settings
from plainloop.core.state import State
from plainloop.core.text import Json, clean, clean_text, dumps, redacted, shorten
from plainloop.core.values import ModelReply, check_positive
from plainloop.errors import ModelError, UsageError
from plainloop.providers import prices
from plainloop.providers.attempts import until_it_works
from plainloop.providers.failures import InvalidCall, StaleThinking, is_outage
from plainloop.providers.keys import count_in, is_secret
from plainloop.providers.presets import PRESETS, Thinking, settings_for
from plainloop.providers.request import WIRES, Requests
from plainloop.providers.transport import exchange
from plainloop.providers.wire import Listener, new_reply, new_usage
from plainloop.runtime.blocking import block_on
from plainloop.tool import ToolLike, definitions

_OUR_FIELDS = {"model", "messages", "input", "system", "stream", "max_tokens"}


@checked_options
class Model:
    """A model by its spec, such as "deepseek:deepseek-flash". docs/models.md lists the options."""

    def __init__(
        self,
        spec: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        window: int | None = None,
        stream: bool = True,
        protocol: Literal["native", "json"] | None = None,
        retries: int = 3,
        timeout: float = 600,
        max_tokens: int | None = None,
        temperature: float | None = None,
        thinking: Thinking | None = None,
        send_reasoning: bool = True,
        images: bool | None = None,
        price: Mapping[str, float] | None = None,
        extra: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        fallback: "Model | str | None" = None,
    ) -> None:
        self._fallback = fallback if isinstance(fallback, Model | None) else Model(fallback)
        vendor, name = _split(spec)
        self.spec = f"{vendor}:{name}".rstrip(":")
        family = vendor.partition("-")[0].upper()
        self._url = (
            base_url or os.environ.get(f"{family}_BASE_URL") or PRESETS[vendor].url
        ).strip()
        self._own_host = vendor == "local" or _host(self._url) == _host(PRESETS[vendor].url)
        if vendor == "openai":
            vendor = "openai-responses" if self._own_host else "openai-chat"
        self._preset = PRESETS[vendor]
        self._given_key, self._headers = api_key, dict(headers or {})
        if not all(f"{name}{value}".isprintable() for name, value in self._headers.items()):
            raise UsageError("A header has a line break or another control character. Remove it.")
        self._secrets: set[str] = set()
        self._targets: dict[object, tuple[str, dict[str, str]]] = {}
        self._add_secrets(self._key(), *_credentials(self._url, self._headers))
        count_in(self)

        for option, value in (("window", window), ("max_tokens", max_tokens), ("timeout", timeout)):
            if value is not None:
                check_positive(option, value)
        if protocol not in (None, "native", "json"):
            raise UsageError(f'protocol must be "native" or "json", not {protocol!r}.')
        if not isinstance(retries, int) or retries < 0:
            raise UsageError(f"retries must be a whole number from zero up, not {retries!r}.")
        self._retries, self._timeout = retries, timeout

        settings = settings_for(vendor, name, own_host=self._own_host)
        if vendor == "local":
            settings["fields"] = {"temperature": 0}  # a small model follows instructions best so
            price = price or {"input": 0, "output": 0}
        given = {"window": window, "protocol": protocol, "images": images}
        settings |= {option: value for option, value in given.items() if value is not None}
        if known_window := settings.get("window"):
            settings["max_tokens"] = max(1, min(settings["max_tokens"], known_window // 4))
        settings["max_tokens"] = max_tokens or settings["max_tokens"]
        settings["fields"] = self._fields(settings["fields"], temperature, thinking, extra or {})
        self._settings = Settings(
            vendor, name, stream=stream, send_reasoning=send_reasoning, **settings
        )
        self._price = prices.fixed(price) if price else prices.listed(self._preset.prices, name)
        self._stated_window: int | None = None  # as the provider gave it in an overflow error

    def __repr__(self) -> str:
        return f"Model({self.spec!r})"

    @checked_options
    async def ask(
        self, messages: Sequence[Mapping[str, Any]], tools: Iterable[ToolLike] = ()
    ) -> ModelReply:
        """One request, with retries and any fallback. No tool is run, and nothing is stored."""
        return await self._ask_any(checked(messages), definitions(tools))

    @checked_options
    def ask_sync(
        self, messages: Sequence[Mapping[str, Any]], tools: Iterable[ToolLike] = ()
    ) -> ModelReply:
        return block_on(self.ask(messages, tools))

    async def _ask_any(self, messages: list[Json], tools: list[Json]) -> ModelReply:
        try:
            return await self._ask(messages, tools)
        except ModelError as error:
            if not (self._fallback and is_outage(error)):
                raise
        return await self._fallback._ask_any(messages, tools)

    async def _ask(self, messages: list[Json], tools: list[Json]) -> ModelReply:
        made_with = frame(self._record, tools)
        try:
            return await self._ask_in(state_of(made_with, messages))
        except StaleThinking:  # an earlier message has been changed, or the tools have
            return await self._ask_in(state_of(made_with, messages, stale=True))

    async def _ask_in(self, state: State) -> ModelReply:
        body = Requests().build(state, Ask()).body
        parsed = await until_it_works(self, await self._connect(), body)
        record = reply_record(state, clean(parsed), state.model.max_tokens)
        record["usage"]["cost"] = self._price(record["usage"])
        return public_reply(record, record.get("calls", []), state.model.origin)

    @property
    def _with_fallbacks(self) -> list["Model"]:
        return [self, *self._fallback._with_fallbacks] if self._fallback else [self]

    def _fields(
        self,
        fields: Json,
        temperature: float | None,
        thinking: Thinking | None,
        extra: Mapping[str, Any],
    ) -> Json:
        if taken := _OUR_FIELDS & set(extra):
            raise UsageError(f"extra cannot set {', '.join(sorted(taken))}: plainloop sends that.")
        fields = fields | ({} if temperature is None else {"temperature": temperature})
        fields |= ({} if thinking is None else self._preset.thinking(thinking)) | dict(extra)
        try:
            dumps(fields)
        except (TypeError, ValueError) as error:
            raise UsageError(f"extra must hold only JSON values: {error}.") from None
        return {name: clean(value) for name, value in fields.items() if value is not None}

    @cached_property
    def _record(self) -> Json:
        """The settings as they are journalled. A listed window is looked up only at first use."""
        window = self._settings.window or prices.listed_window(
            self._preset.prices, self._settings.name
        )
        return dict(clean({**vars(self._settings), "window": window}))

    @cached_property
    def _rates(self) -> Rates:
        """What a cost limit plans with. Input is taken to be written to the cache, its dearest."""
        plain = self._price({"input_tokens": 1000})
        if plain is None:
            raise UsageError(
                f"A cost limit needs a price, and none is known for {self.spec}. "
                'Limit tokens instead, or give one as Model(price={"input": 3, "output": 15}), '
                "in USD per million tokens."
            )
        written = self._price({"input_tokens": 1000, "cache_write_tokens": 1000}) or 0
        output = self._price({"input_tokens": 0, "output_tokens": 1000}) or 0
        return Rates(max(plain, written) / 1000, output / 1000)

    def _add_secrets(self, *found: str) -> None:
        self._secrets = self._secrets | set(filter(is_secret, found))

    def _redact(self, text: str) -> str:
        return redacted(text, self._secrets)

    def _key(self) -> str:
        given = self._given_key
        return (os.environ.get(self._preset.key_variable, "") if given is None else given).strip()

    async def _connect(self, route: str | None = None) -> tuple[str, dict[str, str]]:
        """The URL and headers for a request. The local model is started here when it is needed."""
        if self._settings.vendor == "local":
            from plainloop.providers.local import serve

            base, key = await serve(self._settings.name, self._settings.window or 0)
        else:
            base, key = self._url, self._key()
        if (base, key, route) not in self._targets:  # the environment's key may have changed
            self._targets[base, key, route] = self._target(base, key, route)
        return self._targets[base, key, route]

    def _target(self, base: str, key: str, route: str | None) -> tuple[str, dict[str, str]]:
        self._add_secrets(key)
        variable = self._preset.key_variable
        if not key and self._preset.needs_key and self._own_host:
            raise ModelError(
                f"{self.spec} needs an API key. Set {variable}, or use the model local.", "auth"
            )
        if not (key.isascii() and key.isprintable()):
            raise ModelError(
                f"The key has characters that no key has. Copy {variable} again.", "auth"
            )
        url, headers = urlsplit(base), {"Content-Type": "application/json"}
        path = url.path.rstrip("/")
        if key and "@" not in url.netloc:
            headers["Authorization"] = f"Bearer {key}"
        if self._settings.vendor in ("local", "llamacpp"):
            headers["Connection"] = "close"  # after a stream it hangs up without saying so
        if self._settings.wire == "anthropic":
            path = path.removesuffix("/v1") + "/v1"  # the vendor's SDK takes the URL without it
            sampled = self._settings.fields.keys() & {"temperature", "top_p", "top_k"}
            headers["anthropic-version"] = "2023-06-01" if sampled else "2026-10-21"
        path += route or WIRES[self._settings.wire].PATH
        return url._replace(path=path).geturl(), headers | self._headers

    async def _send(
        self, target: tuple[str, dict[str, str]], body: bytes, listen: Listener
    ) -> Json:
        """One attempt at one request."""
        parser = WIRES[self._settings.wire].parser(listen)
        try:
            return await exchange(*target, body, parser, silence=self._timeout, redact=self._redact)
        except InvalidCall as error:
            reply = new_reply("tool_use_failed", new_usage(0, 0, 0, 0))
            return {**reply, "stop": "invalid", "detail": self._redact(str(error))}
        except ModelError as error:
            error.args = (self._explain(error, target[0]),)
            error.__context__ = None
            raise

    def _explain(self, error: ModelError, url: str) -> str:
        """One line with the cause, in the provider's words, and the fix."""
        said = shorten(" ".join(clean_text(self._redact(str(error))).split()), 600).rstrip(".")
        wait = f"in {error.retry_after:.0f} s" if error.retry_after else "later"
        fix = {
            "auth": f"Check the key in {self._preset.key_variable}.",
            "quota": "The quota or credit is used up: add more or change model, then resume.",
            "rate_limit": f"Resume {wait}.",
            "connection": f"Check that {_host(url)} is running and reachable, and the base URL.",
        }.get(error.kind, "Check the model's name and the base URL." * (error.status == 404))
        status = f" (HTTP {error.status})" if error.status else ""
        return f"{self.spec} failed{status}: {said}. {fix}".strip()


def _split(spec: str) -> tuple[str, str]:
    if not isinstance(spec, str):
        raise UsageError(f"A model is a spec such as 'deepseek:deepseek-flash', not {spec!r}.")
    vendor, _, name = spec.partition(":")
    vendor, name = vendor.strip().lower(), name.strip()
    if vendor not in PRESETS:
        raise UsageError(
            f"Unknown model spec {spec!r}. Write VENDOR:MODEL, where VENDOR is one of: "
            f"{', '.join(PRESETS)}."
        )
    name = name or PRESETS[vendor].default_model or ""
    if not name and vendor != "local":
        raise UsageError(f"The spec {spec!r} names no model. Write {vendor}:MODEL.")
    return vendor, name


def _credentials(url: str, headers: dict[str, str]) -> Iterator[str]:
    """By name, because a version or a title must not be blanked out of tool results."""
    parts = urlsplit(url)
    pairs = [pair.partition("=")[::2] for pair in parts.query.split("&")] + list(headers.items())
    for name, value in [*pairs, ("password", parts.password or parts.username or "")]:
        if re.search("key|token|auth|secret|sig|pass|cookie|code", name, re.IGNORECASE):
            yield from (value, unquote(value), value.rpartition(" ")[2])


def _host(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname:
            return f"{parts.hostname}:{parts.port}" if parts.port else parts.hostname
    except ValueError:
        pass
    # The URL is left out of the message because it can hold a key.
    raise UsageError("The base URL is not valid. Write it in full, as in http://localhost:8000/v1.")
