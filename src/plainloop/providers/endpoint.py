"""Where a model is served, how a request signs in there, and how a failure is explained.

Nothing here is journalled. The clouds have subclasses, in clouds/.
"""

import asyncio
import inspect
import os
import re
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from urllib.parse import unquote, urlsplit

from plainloop.core.settings import Settings
from plainloop.core.text import clean_text, redacted, shorten
from plainloop.errors import ModelError, UsageError
from plainloop.providers.abilities import abilities_of
from plainloop.providers.keys import count_in, is_secret
from plainloop.providers.presets import PRESETS
from plainloop.providers.request import WIRES

Key = str | Callable[[], str | Awaitable[str]]
Target = tuple[str, dict[str, str]]  # a URL, and the headers for it
Chunks = AsyncIterator[bytes]

_KEPT_TOKENS = 32  # older ones have expired, and need no hiding


class Endpoint:
    def __init__(
        self,
        vendor: str,
        name: str,
        base_url: str | None,
        key: Key | None,
        headers: Mapping[str, str],
    ) -> None:
        self.spec = f"{vendor}:{name}".rstrip(":")
        self.vendor = vendor
        self.name = name
        self.preset = PRESETS[vendor]
        self.abilities = abilities_of(vendor, name)
        self.key_variable = self.preset.key_variable
        self.given_key = key
        self.headers = dict(headers)
        if not (key is None or isinstance(key, str) or callable(key)):
            raise UsageError("api_key must be text, or a function that returns it.")
        if not all(f"{name}{value}".isprintable() for name, value in self.headers.items()):
            raise UsageError("A header has a line break or another control character. Remove it.")

        family = vendor.partition("-")[0].upper()
        self.url = (base_url or os.environ.get(f"{family}_BASE_URL") or "").strip()
        self.is_own_host = self.locate()
        self.secrets: set[str] = set()
        self._lasting_secrets: set[str] = set()
        self._tokens: deque[str] = deque(maxlen=_KEPT_TOKENS)
        self._targets: dict[object, Target] = {}
        self._hide(self.fixed_key(), *_credentials(self.url, self.headers))
        count_in(self)

    # What a cloud does differently.

    def locate(self) -> bool:
        """Settle `url`, and say whether it is the vendor's own."""
        self.url = self.url or self.preset.url
        return self.vendor == "local" or host_of(self.url) == host_of(self.preset.url)

    def wired_vendor(self) -> str:
        """The preset that names its wire."""
        if self.vendor == "openai":
            return "openai-responses" if self.is_own_host else "openai-chat"
        return self.vendor

    def listed_name(self) -> str:
        """The model's name in the table of prices."""
        return self.name

    def adapted(self, settings: Settings) -> Settings:
        return settings

    def unframed(self, settings: Settings, chunks: Chunks) -> Chunks:
        """A reply's bytes, as JSON or as server-sent events."""
        return chunks

    async def ready(self, settings: Settings) -> None:
        """Fail before a request is recorded, if there is no key. The local model starts here."""
        if self.vendor == "local" or not (self._targets or callable(self.given_key)):
            await self.target(settings)

    async def target(self, settings: Settings, route: str = "", body: bytes = b"") -> Target:
        """For one attempt."""
        if self.vendor == "local":
            from plainloop.providers.local import serve

            base, key = await serve(self.name, settings.window or 0)
        else:
            base, key = self.url, await self.key()
        made_of = base, key, route, settings.wire
        if made_of not in self._targets:
            self._targets = {made_of: self._target(settings, base, key, route)}
        return self._targets[made_of]

    def key_advice(self) -> str:
        if self.given_key is not None:
            return f"Check the key in {self.key_variable}, or given as api_key."
        return f"Check the key in {self.key_variable}."

    # Keys.

    def fixed_key(self) -> str:
        if self.given_key is None:
            return os.environ.get(self.key_variable, "").strip()
        return self.given_key.strip() if isinstance(self.given_key, str) else ""

    async def key(self) -> str:
        if callable(self.given_key):
            key = await self._fresh_key(self.given_key)
        else:
            key = self.fixed_key()
            self._hide(key)
        if not (key.isascii() and key.isprintable()):
            raise ModelError(
                f"The key has characters that no key has. Copy {self.key_variable} again.", "auth"
            )
        return key

    async def _fresh_key(self, function: Callable[[], str | Awaitable[str]]) -> str:
        try:
            key = await asyncio.to_thread(function)  # a sync one may block
            if inspect.isawaitable(key):
                key = await key
        except Exception as error:
            kind = "connection" if isinstance(error, ConnectionError | TimeoutError) else "auth"
            said = self.quoted(f"{type(error).__name__}: {error}")
            raise ModelError(f"The api_key function of {self.spec} raised {said}.", kind) from None
        if not (isinstance(key, str) and key.strip()):
            raise ModelError(f"The api_key function of {self.spec} gave no key as text.", "auth")
        self.hide_token(key.strip())
        return key.strip()

    def _hide(self, *found: str) -> None:
        if new := set(filter(is_secret, found)) - self._lasting_secrets:
            self._lasting_secrets = self._lasting_secrets | new
            self.secrets = self.secrets | new

    def hide_token(self, token: str) -> None:
        if is_secret(token) and token not in self.secrets:
            self._tokens.append(token)
            self.secrets = self._lasting_secrets | set(self._tokens)

    def redact(self, text: str) -> str:
        return redacted(text, self.secrets)

    # A request.

    def _target(self, settings: Settings, base: str, key: str, route: str) -> Target:
        if self.vendor == "local":
            self._hide(key)
        if not key and self.preset.needs_key and self.is_own_host:
            raise ModelError(
                f"{self.spec} needs an API key. Set {self.key_variable}, or use the model local.",
                "auth",
            )
        headers = plain_headers(settings)
        if key and "@" not in urlsplit(base).netloc:
            headers["Authorization"] = f"Bearer {key}"
        if self.vendor in ("local", "llamacpp"):
            headers["Connection"] = "close"  # after a stream it hangs up without saying so
        return wire_url(base, settings, route), headers | self.headers

    def quoted(self, text: str) -> str:
        return shorten(" ".join(clean_text(self.redact(text)).split()), 600).rstrip(".")

    def explain(self, error: ModelError, url: str) -> str:
        """One line with the cause, in the provider's words, and the fix."""
        status = f" (HTTP {error.status})" if error.status else ""
        said = self.quoted(str(error))
        return f"{self.spec} failed{status}: {said}. {self._advice(error, url)}".strip()

    def _advice(self, error: ModelError, url: str) -> str:
        match error.kind:
            case "auth":
                return self.key_advice()
            case "quota":
                return "The quota or credit is used up: add more or change model, then resume."
            case "rate_limit" if error.retry_after:
                return f"Resume in {error.retry_after:.0f} s."
            case "rate_limit":
                return "Resume later."
            case "connection" if not error.retryable:
                return f"If you trust {host_of(url)}, name its authority's file in SSL_CERT_FILE."
            case "connection":
                return f"Check that {host_of(url)} is running and reachable, and the base URL."
        if error.status == 404:
            return "Check the model's name and the base URL."
        if re.search("(?i)schema is too complex|grammar is too large", str(error)):
            return "Leave out strict=True, or simplify the schemas."
        if "/v1/responses" in str(error) and self.vendor.endswith("-chat"):
            return f"Use {self.vendor.partition('-')[0]}-responses:{self.name}."
        return ""


def plain_headers(settings: Settings) -> dict[str, str]:
    headers = {"Content-Type": "application/json"}
    if settings.wire == "anthropic" and "anthropic_version" not in settings.fields:
        headers["anthropic-version"] = claude_version(settings, "2023-06-01")
    return headers


def claude_version(settings: Settings, older: str) -> str:
    """The current version refuses these three, and is otherwise the same."""
    return older if settings.fields.keys() & {"temperature", "top_p", "top_k"} else "2026-10-21"


def wire_url(base: str, settings: Settings, route: str = "") -> str:
    if settings.wire == "anthropic":  # the vendor's SDK takes the URL without it
        return joined(base, "/v1" + WIRES["anthropic"].PATH, instead_of="/v1")
    return joined(base, route or WIRES[settings.wire].PATH)


def joined(base: str, path: str, instead_of: str = "") -> str:
    """A query stays at the end."""
    url = urlsplit(base)
    return url._replace(path=url.path.rstrip("/").removesuffix(instead_of) + path).geturl()


def host_of(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname:
            return f"{parts.hostname}:{parts.port}" if parts.port else parts.hostname
    except ValueError:
        pass
    # The URL is left out of the message because it can hold a key.
    raise UsageError("The base URL is not valid. Write it in full, as in http://localhost:8000/v1.")


def _credentials(url: str, headers: dict[str, str]) -> Iterator[str]:
    """By name, because a version or a title must not be blanked out of tool results."""
    parts = urlsplit(url)
    pairs = [pair.partition("=")[::2] for pair in parts.query.split("&")] + list(headers.items())
    for name, value in [*pairs, ("password", parts.password or parts.username or "")]:
        if re.search("key|token|auth|secret|sig|pass|cookie|code", name, re.IGNORECASE):
            yield from (value, unquote(value), value.rpartition(" ")[2])
