"""Who is calling: by a key, or by the product's own sign-in."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fastapi import Request
from starlette.exceptions import HTTPException

from plainloop.errors import PlainloopError, UsageError
from plainloop.runtime.invoke import call_user
from plainloop.server import origins
from plainloop.service.accounts import Key, authenticate, check_user, signed_in
from plainloop.service.user_code import reporting
from plainloop.stores.store import Store

OfRequest = Callable[[Request], Any]


async def by_key(store: Store, request: Request) -> Key:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    key = scheme.lower() == "bearer" and await authenticate(store, secret.strip())
    if not key:
        message = "Give a valid key, as in Authorization: Bearer KEY."
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
    return key


@dataclass(frozen=True)
class OwnSignIn:
    """It may rest on cookies, which a browser also sends when another site makes the request."""

    user: OfRequest
    operator: OfRequest | None
    origins: tuple[str, ...]

    def __post_init__(self) -> None:
        if not (callable(self.user) and (self.operator is None or callable(self.operator))):
            raise UsageError(
                "user is a function from the request to a user's name. "
                "operator, which needs it, is one from the request to True or False."
            )

    async def __call__(self, store: Store, request: Request) -> Key:
        if origins.is_foreign(request, self.origins):
            raise HTTPException(403, "This site is not among the service's origins.")
        name = await _ask("user", self.user, request)
        if not name or (isinstance(name, str) and name.isspace()):
            raise HTTPException(401, "Sign in first.")
        try:
            check_user(name)
        except UsageError as error:
            raise HTTPException(
                401, f"The sign-in gave a name that cannot be used. {error}"
            ) from None
        if _has_body(request) and not _is_declared_as_json(request):  # a form cannot declare that
            raise HTTPException(415, "Send the body with Content-Type: application/json.")
        is_operator = self.operator is not None and await _ask("operator", self.operator, request)
        return await signed_in(store, name, bool(is_operator))


async def _ask(name: str, function: OfRequest, request: Request) -> Any:
    with reporting(name, "Nothing was done.", passing=(PlainloopError, HTTPException)):
        return await call_user(function, request)


def _has_body(request: Request) -> bool:
    headers = request.headers
    return "transfer-encoding" in headers or headers.get("content-length", "0") != "0"


def _is_declared_as_json(request: Request) -> bool:
    media_type = request.headers.get("content-type", "").partition(";")[0]
    return media_type.strip().lower() == "application/json"
