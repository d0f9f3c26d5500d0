"""Pools of connections: one of each kind for each event loop, closed when that loop ends."""

import asyncio
import os
import platform
import ssl
from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractAsyncContextManager
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar, cast
from urllib.parse import urlsplit

if TYPE_CHECKING:
    from aiohttp import ClientSession

T = TypeVar("T")
_Key = tuple[asyncio.AbstractEventLoop, str]

_pools: dict[_Key, tuple[Any, object]] = {}
_opening: dict[_Key, asyncio.Lock] = {}


async def for_this_loop(name: str, open: Callable[[], AbstractAsyncContextManager[T]]) -> T:
    if (key := (asyncio.get_running_loop(), name)) not in _pools:
        for closed in [other for other in list(_opening) if other[0].is_closed()]:
            _pools.pop(closed, None)
            _opening.pop(closed, None)
        async with _opening.setdefault(key, asyncio.Lock()):
            if key not in _pools:
                owner = _own(key, open())
                _pools[key] = await anext(owner), owner
    return cast(T, _pools[key][0])


async def _own(key: _Key, opening: AbstractAsyncContextManager[T]) -> AsyncGenerator[T]:
    """A loop closes its open generators as it shuts down: the only such hook that asyncio has."""
    async with opening as opened:
        try:
            yield opened
        finally:
            _pools.pop(key, None)


async def pool(url: str | None = None) -> "ClientSession":
    """The connections by which that address is reached: through its proxy, if it has one."""
    proxy = proxy_for(url) if url else None
    return await for_this_loop(f"http {proxy}", lambda: _http(proxy))


def _http(proxy: str | None) -> "ClientSession":
    import aiohttp

    no_cookies = aiohttp.DummyCookieJar()
    if proxy and proxy.lower().startswith("socks"):
        from plainloop import socks

        return aiohttp.ClientSession(
            connector=socks.connector(proxy, _trust()), cookie_jar=no_cookies
        )
    connector = aiohttp.TCPConnector(limit=0, ssl=_trust())
    return aiohttp.ClientSession(connector=connector, cookie_jar=no_cookies, proxy=proxy)


def _trust() -> ssl.SSLContext | bool:
    """The system's own certificates, which on macOS and Windows are not where OpenSSL looks.

    Elsewhere truststore finds the same ones, and spends 30 ms on reading them for each connection.
    """
    is_named = os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")
    if platform.system() not in ("Darwin", "Windows") or is_named:
        return True
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


@lru_cache(maxsize=256)
def proxy_for(url: str) -> str | None:
    """Looked up once: aiohttp's `trust_env` does it on a thread, for every request."""
    from urllib.request import getproxies, proxy_bypass

    parts = urlsplit(url)
    if parts.hostname in ("localhost", "127.0.0.1", "::1"):
        return None
    proxies = getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(parts.netloc.rpartition("@")[2]):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
