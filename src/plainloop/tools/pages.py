"""One web page, fetched from a public address."""

import asyncio
import re
import socket
from typing import Any

from plainloop.core.text import shorten
from plainloop.file import File
from plainloop.reading.attachments import MAX_BYTES, is_pdf
from plainloop.runtime.invoke import Failure
from plainloop.runtime.threads import on_thread
from plainloop.tools.addresses import Network, is_allowed
from plainloop.typed.content import is_image

MAX_PAGE = 2_000_000  # bytes, after any compression is undone
_MAX_HEADER = 2**16  # bytes: a site's security policy is often over aiohttp's own limit
_HEADERS = {"User-Agent": "plainloop", "Accept": "text/markdown, text/html;q=0.9, */*;q=0.5"}


async def fetch(url: str, allowed: list[Network]) -> str | bytes | File:
    import aiohttp

    from plainloop.tools.markup import decoded, to_markdown

    refused = []

    def checked_socket(info: Any) -> socket.socket:
        """Every connection starts here, whatever name, spelling or redirect led to it."""
        family, kind, protocol, _, (address, *_) = info
        if not is_allowed(address, allowed):
            refused.append(address)
            raise PermissionError
        return socket.socket(family, kind, protocol)

    url = url.strip()
    if not re.match("https?://", url := url if "://" in url else f"https://{url}", re.IGNORECASE):
        raise Failure("Only http and https addresses can be fetched.")
    # Its own connections, and no proxy: each must have passed the check above.
    connector = aiohttp.TCPConnector(socket_factory=checked_socket)
    try:
        async with (
            aiohttp.ClientSession(connector=connector, headers=_HEADERS) as http,
            http.get(url, max_redirects=10, max_field_size=_MAX_HEADER) as response,
        ):
            if response.status >= 400:
                raise Failure(f"The server answered {response.status} {response.reason}.")
            body = await _read(response.content, MAX_PAGE + 1)
            if is_pdf(body):  # of which a part is no use
                body += await _read(response.content, MAX_BYTES + 1 - len(body))
    except aiohttp.TooManyRedirects:
        raise Failure("The page redirects too many times.") from None
    except aiohttp.ClientError as error:
        if refused:
            raise Failure(f"Refused: {refused[0]} is not a public address.") from None
        raise Failure(
            f"Cannot fetch it: {type(error).__name__}: {shorten(str(error), 300)}"
        ) from None

    if is_pdf(body):
        file: File = await on_thread(lambda: File(body, response.url.name))
        return file
    kind, charset, cut = response.content_type, response.charset, len(body) > MAX_PAGE
    if is_image(body) and not cut:
        return body
    if "html" in kind:
        text = await on_thread(lambda: to_markdown(body, charset, str(response.url)))
    elif re.search(r"^text/|json|\bxml|javascript|yaml", kind):
        text = decoded(body, charset)
    else:
        raise Failure(f"That is not a page or text, but {kind}.")
    return str(text) + f"\n\n[Only the first {MAX_PAGE:,} bytes were read.]" * cut


async def _read(stream: Any, at_most: int) -> bytes:
    try:
        return bytes(await stream.readexactly(at_most))
    except asyncio.IncompleteReadError as ended:
        return ended.partial
