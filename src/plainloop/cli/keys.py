"""The commands that look after the service's keys."""

from dataclasses import dataclass
from typing import Any

from cyclopts import App, Parameter

from plainloop.cli.options import Flag, JsonFlag, service_store
from plainloop.cli.terminal import answer, as_json, say
from plainloop.inspection.wording import clock
from plainloop.service.accounts import Keys, UserLimits


@Parameter(name="*", negative="")
@dataclass(frozen=True, kw_only=True)
class Where:
    store: str | None = None
    """The service's store. By default the agents' own, or one in your data folder."""
    agent: str | None = None
    """The service's FILE.py."""

    def keys(self) -> Keys:
        return Keys(service_store(self.agent, self.store))


@Parameter(name="*", negative="")
@dataclass(frozen=True, kw_only=True)
class Allowance:
    requests_per_minute: int | None = None
    """Requests to the API."""
    concurrent_runs: int | None = None
    """Runs that are queued or running."""
    tokens_per_day: int | None = None
    """Tokens in and out, from 00:00 UTC."""
    cost_per_day: float | None = None
    """US dollars, from 00:00 UTC."""

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


def create(
    user: str,
    /,
    *,
    operator: Flag = False,
    allowance: Allowance = Allowance(),
    where: Where = Where(),
) -> int:
    """Print a new key. Any limits are the user's, across all of their keys.

    Args:
        operator: It sees, cancels and approves for every user.
    """
    answer(where.keys().create(user, operator=operator, **allowance.given()))
    return 0


def limit(user: str, /, *, allowance: Allowance = Allowance(), where: Where = Where()) -> int:
    """Change a user's limits. 0 takes one away."""
    where.keys().limit(user, **{name: value or None for name, value in allowance.given().items()})
    return 0


def list_(*, json: JsonFlag = False, where: Where = Where()) -> int:
    """List the keys, without their secrets."""
    found = where.keys().list()
    if json:
        answer(as_json(found))
        return 0
    if not found:
        say("There are no keys in this store.")
    for key in found:
        limits = [(name, getattr(key, name)) for name in UserLimits.__annotations__]
        facts = ["operator"] * key.operator + ["REVOKED"] * bool(key.revoked)
        facts += [f"{value:,} {name.replace('_', ' ')}" for name, value in limits if value]
        answer(f"{key.id}  {clock(key.created)[:10]}  {key.user}  {', '.join(facts)}".strip())
    return 0


def revoke(key: str, /, *, where: Where = Where()) -> int:
    """Revoke a key, by its id or by the key itself."""
    where.keys().revoke(key)
    say("Revoked.")
    return 0


def commands(sort_key: int) -> App:
    app = App(
        name="keys", help="Create, list, limit and revoke the service's keys.", sort_key=sort_key
    )
    for command in (create, list_, limit, revoke):
        app.command(command)
    app.default(list_)
    return app
