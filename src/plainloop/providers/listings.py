"""A model's window and today's prices, from the table that ships with genai-prices.

Loading that table takes longer than importing all of plainloop. So what is read from it is kept in
the user's cache folder, until the day ends or the table changes.
"""

import json
import os
import sys
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from plainloop.core.text import Json

KINDS = "input", "output", "cache_read", "cache_write"
DAY = 24 * 60  # minutes

# For each kind of token, (input tokens, USD per million in a request above that), highest first.
Tariff = dict[str, list[tuple[int, float]]]


class Listing(NamedTuple):
    window: int | None
    tariffs: list[tuple[int, Tariff]]  # (minute of the day in UTC, the tariff from then on)


@lru_cache(maxsize=256)
def listing(provider: str, model: str, day: int) -> Listing:
    if not (path := _file()):
        return _look_up(provider, model, day)
    name, stamp, kept = f"{provider}:{model}", [day, _table_changed()], dict[str, Any]()
    with suppress(OSError, ValueError, LookupError, TypeError):
        if (stored := json.loads(path.read_bytes()))["stamp"] == stamp:
            kept = dict(stored["models"])
            return Listing(*kept[name])
    found = _look_up(provider, model, day)
    _save(path, {"stamp": stamp, "models": {**kept, name: found}})
    return found


@cache
def _file() -> Path | None:
    """None in a program that has loaded the table itself, since it may have changed it."""
    from platformdirs import user_cache_path

    return None if "genai_prices" in sys.modules else user_cache_path("plainloop") / "prices.json"


def _table_changed() -> int:
    spec = find_spec("genai_prices")
    assert spec and spec.origin
    return os.stat(spec.origin).st_ctime_ns


def _save(path: Path, content: Json) -> None:
    with suppress(OSError):  # the next start is then only slower
        path.parent.mkdir(parents=True, exist_ok=True)
        (draft := path.with_suffix(f".{os.urandom(8).hex()}")).write_text(json.dumps(content))
        draft.replace(path)


def _look_up(provider: str, model: str, day: int) -> Listing:
    from genai_prices import Usage, calc_price

    try:
        entry = calc_price(Usage(input_tokens=1), model, provider_id=provider).model
    except (LookupError, ValueError):
        return Listing(None, [(0, {})])
    tariffs, last = [], None
    for minute in range(DAY if isinstance(entry.prices, list) else 1):  # some vary by the hour
        prices = entry.get_prices(datetime.fromtimestamp((day * DAY + minute) * 60, UTC))
        if prices is not last:
            tariffs.append((minute, _tariff(vars(last := prices))))
    return Listing(entry.context_window, tariffs)


def _tariff(prices: Json) -> Tariff:
    tariff: Tariff = {}
    for kind in (*KINDS, "cache_write_1h"):
        if (rate := prices.get(f"{kind}_mtok")) is not None:
            tiers = [(tier.start, tier.price) for tier in getattr(rate, "tiers", [])[::-1]]
            tiers.append((-1, getattr(rate, "base", rate)))
            tariff[kind] = [(above, float(price)) for above, price in tiers]
    if (per_thousand := prices.get("web_searches_kcount")) is not None:
        tariff["web_searches"] = [(-1, float(per_thousand) * 1000)]
    return tariff
