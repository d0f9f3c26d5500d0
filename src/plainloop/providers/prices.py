"""What tokens cost, in USD."""

import time
from collections.abc import Callable, Mapping

from plainloop.core.text import Json
from plainloop.core.values import check_positive
from plainloop.errors import UsageError
from plainloop.providers.listings import DAY, KINDS, listing

# From a usage record to its cost, or to None when the price is unknown.
Price = Callable[[Json], float | None]


def fixed(per_million: Mapping[str, float]) -> Price:
    given = set(per_million) if isinstance(per_million, Mapping) else set()
    if not {"input", "output"} <= given <= set(KINDS):
        raise UsageError(
            'A price is USD per million tokens, as in {"input": 3, "output": 15}, '
            'with "cache_read" and "cache_write" if they differ from "input".'
        )
    for name, value in per_million.items():
        if value != 0:
            check_positive(f"The {name} price", value)
    rates = dict(per_million)
    if "cache_write" in rates:  # the user knows how long their cache lasts
        rates["cache_write_1h"] = rates["cache_write"]
    return lambda usage: _cost(usage, rates)


def listed(provider: str | None, model: str) -> Price:
    """Not by genai-prices' own `calc_price`, which would be a tenth of a step."""

    def price(usage: Json) -> float | None:
        day, now = divmod(int(time.time() // 60), DAY)
        rates = {"output": 0.0}
        tariffs = listing(provider, model, day).tariffs if provider else [(0, {})]
        for kind, tiers in next(t for start, t in reversed(tariffs) if start <= now).items():
            for above, rate in tiers:
                if usage["input_tokens"] > above:
                    rates[kind] = rate
                    break
        return _cost(usage, rates) if "input" in rates else None

    return price


def listed_window(provider: str | None, model: str) -> int | None:
    return listing(provider, model, int(time.time() // 60) // DAY).window if provider else None


def _cost(usage: Json, per_million: dict[str, float]) -> float:
    read = usage.get("cache_read_tokens", 0)
    written = usage.get("cache_write_tokens", 0)
    written_for_an_hour = min(written, usage.get("cache_write_1h_tokens", 0))
    plain = per_million["input"]
    millionths = (
        max(0, usage.get("input_tokens", 0) - read - written) * plain
        + usage.get("output_tokens", 0) * per_million["output"]
        + read * per_million.get("cache_read", plain)
        + (written - written_for_an_hour) * per_million.get("cache_write", plain)
        + written_for_an_hour * per_million.get("cache_write_1h", 2 * plain)
        + usage.get("web_searches", 0) * per_million.get("web_searches", 0)
    )
    return float(millionths) / 1e6
