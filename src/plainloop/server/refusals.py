"""Every error has one shape, which OpenAI's clients read too."""

import logging

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic_core import to_json
from starlette.exceptions import HTTPException

from plainloop.core.text import Json, clean_text, shorten
from plainloop.errors import NotPending, PlainloopError, SessionBusy, StoreError, UsageError
from plainloop.service.errors import Conflict, Forbidden, NotFound, OverLimit
from plainloop.stores.base import Damaged

HANDLED = PlainloopError, HTTPException, RequestValidationError

_STATUSES = {
    Forbidden: 403,
    NotFound: 404,
    Conflict: 409,
    NotPending: 409,
    SessionBusy: 409,
    UsageError: 422,
    OverLimit: 429,
}
KINDS = {
    400: "malformed",
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    409: "conflict",
    413: "too_large",
    415: "not_json",
    422: "invalid",
    429: "over_limit",
    502: "run_failed",
    503: "unavailable",
}


async def refusal(request: Request, error: Exception) -> JSONResponse:
    message, headers = str(error), {}
    status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 503)
    if isinstance(error, HTTPException):
        status, headers = error.status_code, dict(error.headers or {})
        # A product's own sign-in can raise it, and FastAPI lets the detail be any JSON.
        detail: object = error.detail
        message = detail if isinstance(detail, str) else to_json(detail, fallback=str).decode()
    elif isinstance(error, RequestValidationError):  # whose own form repeats the whole input
        faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5])
        status, message = 422, "; ".join(shorten(fault, 200) for fault in faults) + "."
    elif isinstance(error, OverLimit):
        headers = {"Retry-After": str(error.retry_after)}
    elif isinstance(error, Damaged):  # so trying again is no use
        status = 409
    elif isinstance(error, StoreError):  # where the store is, is not the caller's business
        logging.getLogger("plainloop.service").error(message)
        message, headers = "The store cannot be reached. Try again.", {"Retry-After": "5"}
    return JSONResponse(error_body(status, message), status, headers)


def error_body(status: int, message: str) -> Json:
    return {"error": {"message": clean_text(message), "type": KINDS.get(status, "invalid")}}
