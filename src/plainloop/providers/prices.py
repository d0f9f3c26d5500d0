"""What tokens cost, in USD, and how many a model takes."""

import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from plainloop.core.text import Json
from plainloop.core.values import check_positive
from plainloop.errors import UsageError

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

_KINDS = "input", "output", "cache_read", "cache_write"

_Tiers = list[tuple[int, float]]  # (input tokens, the rate past them), the highest first

# From a usage record to its cost, or to None when the price is unknown.
Price = Callable[[Json], float | None]


def fixed(per_million: Mapping[str, float]) -> Price:
    if not isinstance(per_million, Mapping) or not {"input", "output"} <= set(per_million) <= set(
        _KINDS
    ):
        raise UsageError(
            'A price is USD per million tokens, as in {"input": 3, "output": 15}, '
            'with "cache_read" and "cache_write" if they differ from "input".'
        )
    for name, value in per_million.items():
        if value != 0:
            check_positive(f"The {name} price", value)
    rates = dict(per_million)
    return lambda usage: _cost(usage, rates)


def listed(provider: str | None, model: str) -> Price:
    """From the table that ships with genai-prices, which is loaded at the first use."""

    def price(usage: Json) -> float | None:
        rates = {
            name: next((rate for start, rate in tiers if usage["input_tokens"] > start), base)
            for name, base, tiers in _rates(provider, model, int(time.time() // 60))
        }
        return _cost(usage, {"output": 0.0, **rates}) if "input" in rates else None

    return price


@lru_cache(maxsize=256)
def _rates(provider: str | None, model: str, minute: int) -> list[tuple[str, float, _Tiers]]:
    """Read off its entry, since `calc_price` would be a tenth of a step. Some vary by the hour."""
    if not provider or not (entry := _entry(provider, model)):
        return []
    prices = vars(entry.get_prices(datetime.fromtimestamp(minute * 60, UTC)))
    return [
        (
            name,
            float(getattr(rate, "base", rate)),
            [(t.start, float(t.price)) for t in getattr(rate, "tiers", ())][::-1],
        )
        for name in _KINDS
        if (rate := prices.get(f"{name}_mtok")) is not None
    ]


def listed_window(provider: str | None, model: str) -> int | None:
    entry = _entry(provider, model) if provider else None
    return entry.context_window if entry else None


@cache
def _entry(provider: str, model: str) -> "ModelInfo | None":
    from genai_prices import Usage, calc_price

    try:
        return calc_price(Usage(input_tokens=1), model, provider_id=provider).model
    except (LookupError, ValueError):
        return None


def _cost(usage: Json, per_million: dict[str, float]) -> float:
    counts = {name: usage.get(f"{name}_tokens", 0) for name in _KINDS}
    counts["input"] = max(0, counts["input"] - counts["cache_read"] - counts["cache_write"])
    return (
        float(sum(counts[name] * per_million.get(name, per_million["input"]) for name in _KINDS))
        / 1e6
    )
