"""One web page, fetched from a public address and made into Markdown."""

import asyncio
import re
import socket
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin

from plainloop.core.text import shorten
from plainloop.runtime.invoke import Failure, on_thread
from plainloop.tools.addresses import Network, is_allowed
from plainloop.typed.content import is_image

MAX_PAGE = 2_000_000  # bytes, after any compression is undone
_UNSEEN = ["script", "style", "noscript", "template", "svg", "iframe"]
_MAX_HEADER = 2**16  # bytes: a site's security policy is often over aiohttp's own limit
# Pages with the first label are written in the second, which is how browsers read them.
_WIDER = {"gb2312": "gb18030", "gbk": "gb18030", "iso-8859-1": "cp1252", "shift_jis": "cp932"}
_HEADERS = {"User-Agent": "plainloop", "Accept": "text/markdown, text/html;q=0.9, */*;q=0.5"}


async def fetch(url: str, allowed: list[Network]) -> str | bytes:
    import aiohttp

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
            try:
                body = await response.content.readexactly(MAX_PAGE + 1)
            except asyncio.IncompleteReadError as ended:
                body = ended.partial
    except aiohttp.TooManyRedirects:
        raise Failure("The page redirects too many times.") from None
    except aiohttp.ClientError as error:
        if refused:
            raise Failure(f"Refused: {refused[0]} is not a public address.") from None
        raise Failure(
            f"Cannot fetch it: {type(error).__name__}: {shorten(str(error), 300)}"
        ) from None

    kind, charset, cut = response.content_type, response.charset, len(body) > MAX_PAGE
    if is_image(body) and not cut:
        return body
    if "html" in kind:
        text = await on_thread(lambda: _markdown(body, charset, str(response.url)))
    elif re.search(r"^text/|json|\bxml|javascript|yaml", kind):
        text = _decoded(body, charset)
    else:
        raise Failure(f"That is not a page or text, but {kind}.")
    return str(text) + f"\n\n[Only the first {MAX_PAGE:,} bytes were read.]" * cut


def _decoded(body: bytes, charset: str | None) -> str:
    """As it is declared. One bad byte, or a cut inside a character, must not garble the rest."""
    from bs4.dammit import EncodingDetector

    body, marked = EncodingDetector.strip_byte_order_mark(body)
    label = (marked or charset or "utf-8").lower()
    try:
        return body.decode(_WIDER.get(label, label), "replace")
    except LookupError:
        return body.decode(errors="replace")


def _markdown(html: bytes, charset: str | None, url: str) -> str:
    from bs4 import BeautifulSoup
    from bs4.dammit import EncodingDetector
    from markdownify import MarkdownConverter

    charset = charset or EncodingDetector.find_declared_encoding(html, is_html=True)
    page = BeautifulSoup(_decoded(html, charset), "html.parser")
    if base := page.find("base", href=True):
        with suppress(ValueError):
            url = urljoin(url, str(base["href"]))
    for tag in page(_UNSEEN):
        tag.decompose()
    for tag in page(["a", "img"]):
        name = "href" if tag.name == "a" else "src"
        with suppress(ValueError):
            if link := str(tag.get(name, "")):
                tag[name] = "" if link.startswith("data:") else urljoin(url, link)
    converter = MarkdownConverter(heading_style="ATX", escape_underscores=False)
    try:
        text = converter.convert_soup(page)
    except RecursionError:  # tags that are never closed nest without end
        text = re.sub(r"\n{3,}", "\n\n", page.get_text("\n"))
    return text.strip() or "[The page has no text. It may need JavaScript, which is not run.]"
