"""The app: the API, the page, metrics and health."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from plainloop.core.text import Json
from plainloop.errors import StoreError
from plainloop.runnable import AnyRunnable
from plainloop.server import ag_ui, ai_sdk, completions, decisions, desk, runs, sessions
from plainloop.server.gate import service_of
from plainloop.server.origins import allow, checked
from plainloop.server.refusals import HANDLED, refusal
from plainloop.server.sign_in import OfRequest, OwnSignIn, by_key
from plainloop.service.receiver import receiver_at
from plainloop.service.service import WORKERS, Service

_PAGE = Path(__file__).with_name("page")
_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
_PAGE_HEADERS = {
    # Whatever gets into the page, it can run nothing and fetch nothing from elsewhere.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src 'self' blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}

monitoring, page = APIRouter(tags=["Monitoring"]), APIRouter(include_in_schema=False)
_ROUTERS = (
    runs.router,
    decisions.router,
    sessions.router,
    desk.router,
    completions.router,
    ai_sdk.router,
    ag_ui.router,
    page,
)


def create_app(
    agents: Mapping[str, AnyRunnable],
    *,
    store: str | os.PathLike[str] | None = None,
    queue: str | None = None,
    workers: int = WORKERS,
    operator_approvals: bool = False,
    deps: Callable[[str], Any] | None = None,
    user: OfRequest | None = None,
    operator: OfRequest | None = None,
    origins: Iterable[str] = (),
    webhook: str | None = None,
    webhook_secret: str | None = None,
) -> FastAPI:
    """An app that serves these agents and flows, each under its name.

    Args:
        store: A SQLite path or a postgresql:// URL. By default the agents' own.
        queue: A redis:// URL, to share the work with other processes at once.
        workers: How many runs go on at once in this process. With 0 it only takes requests.
        operator_approvals: Only an operator's key may decide an approval.
        deps: From a user's name to the `deps` of their runs.
        user: Your own sign-in in place of keys: from the request to its user's name, or to None.
        operator: From the request to whether its user is an operator. By default nobody is.
        origins: The sites that may call it from a browser, such as "https://shop.example".
        webhook: A URL that is told of each run that waits or ends.
        webhook_secret: To sign with, as in "whsec_...". By default PLAINLOOP_WEBHOOK_SECRET.
    """
    sites = checked(origins)
    sign_in = None
    if user is not None or operator is not None:
        sign_in = OwnSignIn(user, operator, sites)  # type: ignore[arg-type]
    receiver = receiver_at(webhook, webhook_secret)
    service = Service(
        agents,
        store,
        queue,
        workers,
        deps,
        operator_approvals=operator_approvals,
        receiver=receiver,
    )
    return app_for(service, sites, sign_in)


def app_for(
    service: Service,
    origins: tuple[str, ...] = (),
    sign_in: OwnSignIn | None = None,
    *,
    api: bool = True,
) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[None]:
        if service.feeds.closed:  # a test suite starts one app many times
            service.reset()
        service.start()
        yield
        await service.stop()

    app = FastAPI(
        title="plainloop",
        version=version("plainloop"),
        lifespan=lifespan,
        docs_url=None,  # those pages load their scripts from elsewhere
        redoc_url=None,
        exception_handlers=dict.fromkeys(HANDLED, refusal),
    )
    app.state.service = service
    app.state.sign_in = sign_in or by_key
    allow(app, origins)
    for router in _ROUTERS if api else ():
        app.include_router(router)
    app.include_router(monitoring)
    if not sign_in:
        app.openapi = partial(_with_keys, app.openapi)  # type: ignore[method-assign]
    return app


def _with_keys(describe: Callable[[], Json]) -> Json:
    """FastAPI does not know of the key, which is checked before it reads a body."""
    spec = describe()
    spec.setdefault("components", {})["securitySchemes"] = {
        "key": {"type": "http", "scheme": "bearer"}
    }
    for path, operations in spec["paths"].items():
        for operation in operations.values() if path.startswith("/v1") else ():
            operation["security"] = [{"key": []}]
    return spec


@monitoring.get("/healthz", responses={503: {"description": "Draining, or the store is away"}})
async def health(request: Request) -> JSONResponse:
    """Needs no key."""
    service, status = service_of(request), "ok"
    try:
        await asyncio.wait_for(service.store.db.change("SELECT 1"), 2)
    except (StoreError, TimeoutError):
        status = "no store"
    status = status if service.worker.taking else "draining"
    return JSONResponse({"status": status}, 200 if status == "ok" else 503)


@monitoring.get("/metrics", response_class=Response)
async def metrics(request: Request) -> Response:
    """For Prometheus. Needs no key, and names no user."""
    service = service_of(request)
    depth = await service.runs.jobs.depth()
    service.metrics.queued.set(depth["queued"])
    service.metrics.running.set(depth["running"])
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)


@page.get("/")
def index() -> Response:
    return asset("index.html")


@page.get("/page/{name}")
def asset(name: str) -> Response:
    if not (path := next((path for path in _PAGE.iterdir() if path.name == name), None)):
        raise HTTPException(404)
    return Response(path.read_bytes(), media_type=_TYPES[path.suffix], headers=_PAGE_HEADERS)
