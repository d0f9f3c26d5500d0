"""Connections through a SOCKS proxy. Only a process that has one imports this."""

from ssl import SSLContext
from typing import Any

from aiohttp import ClientConnectionError
from aiohttp_socks import ProxyConnectionError, ProxyConnector, ProxyError, ProxyTimeoutError

from plainloop.errors import UsageError

_SCHEMES = {"socks": "socks5", "socks5h": "socks5", "socks4a": "socks4"}


class _Connector(ProxyConnector):
    async def connect(self, *arguments: Any, **options: Any) -> Any:
        """It fails as any other connection does, and so is tried again."""
        try:
            return await super().connect(*arguments, **options)
        except (ProxyError, ProxyConnectionError, ProxyTimeoutError, EOFError) as error:
            raise ClientConnectionError(f"the SOCKS proxy failed: {error}") from None


def connector(proxy: str, trust: SSLContext | bool) -> ProxyConnector:
    """The proxy looks names up, since those who need one often cannot."""
    scheme, _, rest = proxy.partition("://")
    scheme = _SCHEMES.get(scheme.lower(), scheme.lower())
    try:
        return _Connector.from_url(f"{scheme}://{rest}", rdns=True, limit=0, ssl=trust)
    except ValueError:  # whose text could hold the password
        raise UsageError("Give a SOCKS proxy in the form socks5://host:port.") from None
