"""The sites whose pages may call the service from a browser."""

from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import urlsplit

from fastapi import FastAPI, Request
from fastapi.middleware.cors import CORSMiddleware

from plainloop.errors import UsageError

_USUAL_PORTS = {"http": 80, "https": 443}
_READABLE = ["Retry-After", "Plainloop-Exact", "x-should-retry", "x-vercel-ai-ui-message-stream"]


def checked(origins: Iterable[str] | None) -> tuple[str, ...]:
    """Each as a browser writes it."""
    return tuple(map(_as_sent, [origins] if isinstance(origins, str) else origins or ()))


def _as_sent(origin: object) -> str:
    with suppress(ValueError):  # a port that is no number, or a name that cannot be encoded
        url = urlsplit(str(origin).strip())
        has_more = url.path.strip("/") or url.query or url.fragment or url.username
        if url.scheme and url.hostname and "*" not in url.hostname and not has_more:
            host = url.hostname.encode("idna").decode()
            host = f"[{host}]" if ":" in host else host
            port = "" if url.port in (None, _USUAL_PORTS.get(url.scheme)) else f":{url.port}"
            return f"{url.scheme}://{host}{port}"
    raise UsageError(
        f"{origin!r} is not an origin. Name each site in full, as in https://shop.example or "
        "http://localhost:3000, with no path and no wildcard."
    )


def allow(app: FastAPI, origins: tuple[str, ...]) -> None:
    if origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_credentials=True,
            allow_methods=["GET", "POST", "DELETE"],
            allow_headers=["*"],
            expose_headers=_READABLE,
        )


def is_foreign(request: Request, listed: tuple[str, ...]) -> bool:
    """Whether a browser sent it for a page that is neither the service's own nor listed."""
    origin = request.headers.get("origin")
    site = request.headers.get("sec-fetch-site")  # it holds even where a proxy has changed Host
    if origin in listed or site in ("same-origin", "none"):
        return False
    if origin is None:  # a program, or a link or an image, which changes nothing
        return site is not None and request.method != "GET"
    return site is not None or origin.partition("://")[2] != request.headers.get("host")
