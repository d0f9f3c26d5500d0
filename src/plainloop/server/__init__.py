"""The service as a FastAPI app, to run by itself or to mount in your own."""

import importlib.util

from plainloop.errors import UsageError, needs_extra

if not all(map(importlib.util.find_spec, ("fastapi", "uvicorn", "prometheus_client"))):
    raise UsageError(needs_extra("The service", "server"))

from plainloop.server.app import create_app
from plainloop.service.accounts import Key, Keys

__all__ = ["Key", "Keys", "create_app"]
