"""One pool of HTTP connections for each event loop, closed when that loop ends."""

import asyncio
from collections.abc import AsyncGenerator
from functools import lru_cache
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

if TYPE_CHECKING:
    from aiohttp import ClientSession

_pools: dict[asyncio.AbstractEventLoop, tuple["ClientSession", object]] = {}


async def pool() -> "ClientSession":
    loop = asyncio.get_running_loop()
    if loop not in _pools:
        for closed in [other for other in list(_pools) if other.is_closed()]:
            _pools.pop(closed, None)
        owner = _own_pool(loop)
        _pools[loop] = await anext(owner), owner
    return _pools[loop][0]


async def _own_pool(loop: asyncio.AbstractEventLoop) -> AsyncGenerator["ClientSession"]:
    """A loop closes its open generators as it shuts down: the only such hook that asyncio has."""
    import aiohttp

    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(
        connector=connector, cookie_jar=aiohttp.DummyCookieJar()
    ) as http:
        try:
            yield http
        finally:
            _pools.pop(loop, None)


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
