"""One request over HTTP, and its reply through a parser."""

import asyncio
import codecs
import io
import json
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from plainloop.connections import pool
from plainloop.core.text import Json
from plainloop.errors import ModelError
from plainloop.providers.failures import from_body, from_response, is_error
from plainloop.providers.wire import Parser

MAX_REPLY_BYTES = 128 * 2**20
MAX_SECONDS = 3600  # keep-alive comments can hold off the silence timeout for ever
_AT_ONCE = 2**20  # aiohttp wants a larger body as a file, to send it in pieces
_BEFORE_THE_START = codecs.BOM_UTF8 + b" \t\r\n"

log = logging.getLogger("plainloop.wire")


async def exchange(
    url: str,
    headers: dict[str, str],
    body: bytes,
    parser: Parser,
    *,
    silence: float,
    redact: Callable[[str], str],
    unframed: Callable[[AsyncIterator[bytes]], AsyncIterator[bytes]] = lambda chunks: chunks,
) -> Json:
    import aiohttp

    received: list[bytes] | None = [] if log.isEnabledFor(logging.DEBUG) else None
    if received is not None:
        log.debug("POST %s\n%s", redact(url), redact(body.decode()))
    status = None
    try:
        async with (await pool(url)).post(
            url,
            data=io.BytesIO(body) if len(body) > _AT_ONCE else body,
            headers=headers,
            timeout=_timeout(silence),
            allow_redirects=False,
        ) as response:
            status, chunks = response.status, _Bounded(response.content.iter_any(), received)
            if status != 200:
                text = b"".join([chunk async for chunk in chunks]).decode(errors="replace")
                raise from_response(status, response.headers, text)
            reply = await read_reply(unframed(chunks), parser)
            if not response.content.is_eof():  # only a finished response frees its connection
                with suppress(TimeoutError, aiohttp.ClientError):
                    await asyncio.wait_for(response.content.wait_eof(), 0.2)
            return reply
    except TimeoutError:
        failure = ModelError(f"the server was silent for too long (timeout={silence:g})", "timeout")
    except aiohttp.ClientConnectorCertificateError as error:
        failure = ModelError(f"its certificate is refused: {error.certificate_error}", "connection")
        failure.retryable = False
    except aiohttp.ClientError as error:
        failure = ModelError(str(error) or type(error).__name__, "connection")
    finally:
        if status and received is not None:
            log.debug("HTTP %s\n%s", status, redact(b"".join(received).decode(errors="replace")))
    raise failure


@lru_cache(maxsize=16)
def _timeout(silence: float) -> Any:
    from aiohttp import ClientTimeout

    return ClientTimeout(total=None, sock_connect=min(silence, 15), sock_read=silence)


class _Bounded:
    """Not a generator: one that is left early costs a task to close."""

    def __init__(self, chunks: AsyncIterator[bytes], copy: list[bytes] | None) -> None:
        self._chunks, self._copy, self._size = chunks, copy, 0
        self._deadline = time.monotonic() + MAX_SECONDS  # cheaper than a timer for each request

    def __aiter__(self) -> "_Bounded":
        return self

    async def __anext__(self) -> bytes:
        chunk = await anext(self._chunks)
        self._size += len(chunk)
        if self._size > MAX_REPLY_BYTES:
            raise ModelError(f"the reply is larger than {MAX_REPLY_BYTES >> 20} MB", "request")
        if time.monotonic() > self._deadline:
            raise ModelError(f"the reply took more than {MAX_SECONDS:,} s", "timeout")
        if self._copy is not None:
            self._copy.append(chunk)
        return chunk


async def read_reply(chunks: AsyncIterator[bytes], parser: Parser) -> Json:
    """Parse a 200 response. Its first byte, not its headers, says whether it is a stream."""
    events, whole = _Events(), None
    try:
        async for chunk in chunks:
            if whole is None:
                chunk = chunk.lstrip(_BEFORE_THE_START)
                if chunk:
                    whole = bytearray() if chunk[:1] in b"{[<" else False
            if isinstance(whole, bytearray):
                whole += chunk
                continue
            _feed(parser, events.add(chunk))
            if parser.closed:
                break
        if isinstance(whole, bytearray):
            parser.whole(_checked(json.loads(whole)))
        elif not parser.closed:
            with suppress(json.JSONDecodeError):  # a last event may lack its blank line, or be cut
                _feed(parser, events.add(b"\n\n"))
        reply = parser.reply()
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
        OverflowError,
    ) as error:
        raise ModelError(
            f"the reply is not in this API's format ({type(error).__name__}); check the base URL"
        ) from None
    if reply is None:
        raise ModelError("the stream closed before the reply was complete", "connection")
    return reply


def _feed(parser: Parser, events: Iterator[str]) -> None:
    for data in events:
        if data == "[DONE]":
            parser.closed = True
        elif data not in ("", "null"):
            parser.feed(_checked(json.loads(data)))


def _checked(body: Any) -> Json:
    if is_error(body):
        raise from_body(body)
    return dict(body)


class _Events:
    """Server-sent events, from bytes that can be split anywhere."""

    def __init__(self) -> None:
        self.partial: list[bytes] = []
        self.data: list[bytes] = []
        self.after_cr = False

    def add(self, chunk: bytes) -> Iterator[str]:
        # A line may end with CR, LF or both, and a chunk may end between the two.
        if self.after_cr:
            chunk = chunk.removeprefix(b"\n")
        self.after_cr = chunk.endswith(b"\r")
        chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, rest = chunk.split(b"\n")
        if lines:
            lines[0], self.partial = b"".join([*self.partial, lines[0]]), []
        self.partial.append(rest)
        for line in lines:
            if line.startswith(b"data:"):
                self.data.append(line[5:].strip())
            elif self.data and not line.strip():
                data, self.data = b"\n".join(self.data), []
                yield data.decode(errors="replace")
