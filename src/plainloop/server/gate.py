"""What every request to the API passes first: who sent it, their rate, and its body's bounds."""

import asyncio
import logging
import re
import time
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect

from plainloop.core.text import parse_json
from plainloop.server.refusals import HANDLED, KINDS, refusal
from plainloop.server.shapes import Refusal
from plainloop.service.accounts import Key, count_request
from plainloop.service.service import Service

MAX_TEXT = 4 * 2**20
MAX_BODY = 68 * 2**20  # with its attachments. Chat clients send the earlier ones again each time.
_ATTACHMENT = re.compile(rb'"data:[^",]{0,200};base64,[^"]*')

log = logging.getLogger("plainloop.service")


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    service.start()  # an app that is mounted in another is not told when that starts
    return service


class Admitted(Request):
    """A request that has passed. FastAPI gets the checked body, whatever its Content-Type said."""

    service: Service
    caller: Key
    parsed: Any = None

    async def body(self) -> bytes:
        return b"" if self.parsed is None else b"checked"

    async def json(self) -> Any:
        return self.parsed


class _Route(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            service, began, key = service_of(request), time.monotonic(), None
            try:
                key = await request.app.state.sign_in(service.store, request)
                await count_request(service.store, key)
                admitted = await _checked(request)
                admitted.service, admitted.caller = service, key
                response = await handle(admitted)
            except HANDLED as error:
                response = await refusal(request, error)
            service.metrics.requests(self.path, response.status_code).inc()
            fields = {"method": request.method, "route": self.path, "status": response.status_code}
            fields |= {"user": key and key.user, "seconds": round(time.monotonic() - began, 4)}
            log.info("request", extra={"fields": fields})
            return response

        return guarded


async def _checked(request: Request) -> Admitted:
    if "\0" in request.scope["path"] or b"%00" in request.scope["query_string"]:
        raise HTTPException(400, "The address has a NUL character.")
    if request.method != "POST":
        return Admitted(request.scope, request.receive)
    body = await _body(request)
    parsed = _parsed(body) if len(body) <= MAX_TEXT else await asyncio.to_thread(_large, body)
    headers = [(b"content-type", b"application/json"), *request.scope["headers"]]
    checked = Admitted({**request.scope, "headers": headers}, request.receive)
    checked.parsed = parsed
    return checked


async def _body(request: Request) -> bytearray:
    declared = request.headers.get("content-length", "0")
    if declared.isdecimal() and int(declared) > MAX_BODY:
        raise _too_large()
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY:
                raise _too_large()
    except ClientDisconnect:
        raise HTTPException(400, "The body was cut short.") from None
    return body


def _large(body: bytearray) -> Any:
    attached = sum(url.end() - url.start() for url in _ATTACHMENT.finditer(body))
    if len(body) - attached > MAX_TEXT:
        raise _too_large()
    return _parsed(body)


def _parsed(body: bytearray) -> Any:
    try:
        return parse_json(body.decode("utf-8-sig")) if body else None
    except UnicodeDecodeError:
        raise HTTPException(400, "The body is not UTF-8 text.") from None
    except ValueError as error:
        raise HTTPException(400, f"The body is not valid JSON: {error}.") from None


def _too_large() -> HTTPException:
    limits = f"{MAX_TEXT >> 20} MB of text, and {MAX_BODY >> 20} MB with attachments"
    return HTTPException(413, f"The body is too large: the limit is {limits}.")


def api(tag: str) -> APIRouter:
    refusals: dict[Any, Any] = {
        code: {"model": Refusal, "description": kind} for code, kind in KINDS.items()
    }
    return APIRouter(prefix="/v1", tags=[tag], route_class=_Route, responses=refusals)
