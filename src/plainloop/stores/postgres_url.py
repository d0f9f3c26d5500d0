"""A postgresql:// URL as a hosted provider hands it out, which is written for other clients.

asyncpg sends each parameter that it does not know to the server, which refuses it.
"""

import logging
import re
import ssl
from dataclasses import dataclass
from functools import cache
from typing import Any
from urllib.parse import parse_qsl, urlencode

CONNECT_SECONDS = 10.0

_FOR_ASYNCPG = {
    *("host", "port", "dbname", "database", "user", "password", "passfile", "service"),
    *("sslmode", "sslcert", "sslkey", "sslpassword", "sslrootcert", "sslcrl", "sslnegotiation"),
    *("ssl_min_protocol_version", "ssl_max_protocol_version"),
    *("target_session_attrs", "krbsrvname", "gsslib"),
}
_FOR_OTHER_CLIENTS = {
    # libpq
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"),
    *("tcp_user_timeout", "sslcompression", "sslsni", "load_balance_hosts"),
    *("client_encoding", "fallback_application_name", "channel_binding", "gssencmode"),
    # Prisma, node-postgres and Supabase's integrations
    *("schema", "connection_limit", "pool_timeout", "socket_timeout", "statement_cache_size"),
    *("uselibpqcompat", "supa", "workaround"),
}
_SETTING = re.compile(r"(?:-c\s*|--)([\w.-]+)=((?:\\.|\S)*)")  # one of those in `options`


@dataclass(frozen=True)
class Address:
    arguments: dict[str, Any]  # of asyncpg's `connect`
    application_name: str
    settings: dict[str, str]  # of the server
    routing: str  # the rest of `options`, which is for a provider's proxy
    is_pooled: bool | None  # None unless the URL says


def address_of(url: str) -> Address:
    """Raises ValueError if the URL is not valid."""
    place, _, query = url.partition("?")
    given = dict(parse_qsl(query, strict_parsing=True))
    _spell_as_libpq(given)
    _warn_of_what_is_not_done(given)

    arguments: dict[str, Any] = {"timeout": _seconds_to_connect(given.pop("connect_timeout", None))}
    if given.get("sslrootcert") == "system":
        del given["sslrootcert"]
        arguments["ssl"] = _trusting_the_system(given)
    own = {name: value for name, value in given.items() if name in _FOR_ASYNCPG}
    arguments["dsn"] = f"{place}?{urlencode(own)}"

    application_name = given.pop("application_name", "plainloop")
    is_pooled = _is_true(given.pop("pgbouncer")) if "pgbouncer" in given else None
    options = given.pop("options", "")
    settings = _settings_in(options)
    for name in given.keys() - _FOR_ASYNCPG - _FOR_OTHER_CLIENTS:
        settings[name] = given[name]  # so the server refuses a misspelt one, such as `sslmod`
    return Address(
        arguments, application_name, settings, _SETTING.sub("", options).strip(), is_pooled
    )


def _spell_as_libpq(given: dict[str, str]) -> None:
    """`ssl=true` and `no-verify` are how Java and Node ask for TLS."""
    if "ssl" in given:
        wish = given.pop("ssl")
        modes = {"true": "require", "1": "require", "false": "disable", "0": "disable"}
        given.setdefault("sslmode", modes.get(wish.lower(), wish))
    if given.get("sslmode") == "no-verify":
        given["sslmode"] = "require"


def _warn_of_what_is_not_done(given: dict[str, str]) -> None:
    """A certificate that is checked guards against the same impostors."""
    if given.get("sslmode") == "verify-full" or given.get("sslrootcert") == "system":
        return
    for name in ("channel_binding", "gssencmode"):
        if given.get(name) == "require":
            _warn_once(name)


@cache
def _warn_once(name: str) -> None:
    logging.getLogger("plainloop.stores").warning(
        "The store's %s=require is not supported, and is ignored. "
        "To check who the server is, add sslrootcert=system to its URL.",
        name,
    )


def _seconds_to_connect(given: str | None) -> float | None:
    if given is None:
        return CONNECT_SECONDS
    seconds = float(given)
    return seconds if seconds > 0 else None


def _trusting_the_system(given: dict[str, str]) -> ssl.SSLContext:
    """It checks the host's name too, as libpq does with `sslrootcert=system`."""
    context = ssl.create_default_context()
    if "sslcert" in given:
        context.load_cert_chain(given["sslcert"], given.get("sslkey"), given.get("sslpassword"))
    return context


def _settings_in(options: str) -> dict[str, str]:
    """A backslash keeps the character after it, such as a space."""
    return {
        name.replace("-", "_"): re.sub(r"\\(.)", r"\1", value)
        for name, value in _SETTING.findall(options)
    }


def _is_true(word: str) -> bool:
    return word.lower() not in ("false", "0", "no", "off")
