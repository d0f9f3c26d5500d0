"""The operator's webhook: its address, its secret, and one request signed for it.

The scheme is that of standardwebhooks.com. An address can hold a token, so like the secret it is
never quoted in an error or a log.
"""

import base64
import hmac
import json
import os
import time
from contextlib import suppress
from datetime import UTC, datetime

import aiohttp
from yarl import URL

from plainloop.connections import pool
from plainloop.errors import UsageError
from plainloop.stores.outbox import Notice

SECRET_VARIABLE = "PLAINLOOP_WEBHOOK_SECRET"
TIMEOUT_SECONDS = 15.0

_SHORTEST_KEY = 24  # bytes, as the scheme asks
_HOW_TO_MAKE_ONE = 'Make one with: echo "whsec_$(openssl rand -base64 32)"'


class Receiver:
    def __init__(self, url: str, secret: str | None) -> None:
        self._url = _checked_url(url)
        self._key = _key_of(os.environ.get(SECRET_VARIABLE) if secret is None else secret)

    async def send(self, notice: Notice) -> str | None:
        """Why it was not delivered, or None if it was."""
        body = _body(notice)
        try:
            http = await pool(self._url)
            async with http.post(
                self._url,
                data=body,
                headers=self._headers(notice.id, body),
                allow_redirects=False,
                auto_decompress=False,
                timeout=aiohttp.ClientTimeout(total=TIMEOUT_SECONDS),
            ) as response:  # whose body is never read
                return None if 200 <= response.status < 300 else f"HTTP {response.status}"
        except Exception as error:  # its text can quote the address
            return type(error).__name__

    def _headers(self, id: str, body: bytes) -> dict[str, str]:
        now = str(int(time.time()))
        signature = hmac.digest(self._key, f"{id}.{now}.".encode() + body, "sha256")
        return {
            "Content-Type": "application/json",
            "webhook-id": id,
            "webhook-timestamp": now,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }


def receiver_at(url: str | None, secret: str | None) -> Receiver | None:
    if url is None and secret is not None:
        raise UsageError("A webhook's secret was given, but no webhook to send to.")
    return None if url is None else Receiver(url, secret)


def _body(notice: Notice) -> bytes:
    when = datetime.fromtimestamp(notice.created, UTC).isoformat(timespec="milliseconds")
    run = {
        "id": notice.run,
        "status": notice.status,
        "session": notice.session,
        "user": notice.user,
        "agent": notice.agent,
    }
    return json.dumps({"type": f"run.{notice.status}", "timestamp": when, "data": run}).encode()


def _checked_url(url: str) -> str:
    with suppress(ValueError, TypeError):
        parts = URL(url)
        if parts.scheme in ("http", "https") and parts.host and " " not in parts.host:
            return str(parts)
    raise UsageError("The webhook must be a URL, as in https://example.com/hooks/plainloop.")


def _key_of(secret: str | None) -> bytes:
    if not secret:
        raise UsageError(
            f"A webhook needs a secret: give one, or set {SECRET_VARIABLE}. {_HOW_TO_MAKE_ONE}"
        )
    with suppress(ValueError, TypeError, AttributeError):
        encoded = secret.strip().removeprefix("whsec_")
        padding = "=" * (-len(encoded) % 4)
        key = base64.b64decode(encoded + padding, validate=True)
        if len(key) >= _SHORTEST_KEY:
            return key
    raise UsageError(
        f"The webhook's secret must be whsec_ and then at least {_SHORTEST_KEY} bytes in base64. "
        f"{_HOW_TO_MAKE_ONE}"
    )
