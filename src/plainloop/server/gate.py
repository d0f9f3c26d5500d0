"""What every request to the API passes first: its key, its user's rate, and its body's bounds."""

import logging
import time
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect

from plainloop.core.text import parse_json
from plainloop.server.refusals import HANDLED, KINDS, refusal
from plainloop.server.shapes import Refusal
from plainloop.service.accounts import Key, authenticate
from plainloop.service.service import Service

MAX_BODY = 4 * 2**20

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
                key = await _key(service, request)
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


async def _key(service: Service, request: Request) -> Key:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    key = scheme.lower() == "bearer" and await authenticate(service.store, secret.strip())
    if not key:
        message = "Give a valid key, as in Authorization: Bearer KEY."
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
    return key


async def _checked(request: Request) -> Admitted:
    if "\0" in request.scope["path"] or b"%00" in request.scope["query_string"]:
        raise HTTPException(400, "The address has a NUL character.")
    if request.method != "POST":
        return Admitted(request.scope, request.receive)
    body, declared = bytearray(), request.headers.get("content-length", "0")
    too_large = HTTPException(413, f"The body is too large: the limit is {MAX_BODY >> 20} MB.")
    if declared.isdecimal() and int(declared) > MAX_BODY:
        raise too_large
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY:
                raise too_large
        parsed = parse_json(body.decode("utf-8-sig")) if body else None
    except ClientDisconnect:
        raise HTTPException(400, "The body was cut short.") from None
    except UnicodeDecodeError:
        raise HTTPException(400, "The body is not UTF-8 text.") from None
    except ValueError as error:
        raise HTTPException(400, f"The body is not valid JSON: {error}.") from None
    headers = [(b"content-type", b"application/json"), *request.scope["headers"]]
    checked = Admitted({**request.scope, "headers": headers}, request.receive)
    checked.parsed = parsed
    return checked


def api(tag: str) -> APIRouter:
    refusals: dict[Any, Any] = {
        code: {"model": Refusal, "description": kind} for code, kind in KINDS.items()
    }
    return APIRouter(prefix="/v1", tags=[tag], route_class=_Route, responses=refusals)
