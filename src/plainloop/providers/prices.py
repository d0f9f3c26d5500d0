"""What tokens cost, in USD."""

from collections.abc import Callable, Mapping
from functools import cache

from plainloop.core.text import Json
from plainloop.core.values import check_positive
from plainloop.errors import UsageError

# From a usage record to its cost, or to None when the price is unknown.
Price = Callable[[Json], float | None]


def fixed(per_million: Mapping[str, float]) -> Price:
    names = {"input", "output", "cache_read", "cache_write"}
    if not isinstance(per_million, Mapping) or not {"input", "output"} <= set(per_million) <= names:
        raise UsageError(
            'A price is USD per million tokens, as in {"input": 3, "output": 15}, '
            'with "cache_read" and "cache_write" if they differ from "input".'
        )
    for name, value in per_million.items():
        if value != 0:
            check_positive(f"The {name} price", value)
    rates = {name: per_million.get(name, per_million["input"]) for name in sorted(names)}

    def price(usage: Json) -> float:
        counts = {name: usage.get(f"{name}_tokens", 0) for name in rates}
        counts["input"] -= counts["cache_read"] + counts["cache_write"]
        return float(sum(counts[name] * rate for name, rate in rates.items())) / 1e6

    return price


def listed(provider: str | None, model: str) -> Price:
    """From the table that ships with genai-prices, which is loaded at the first use."""

    @cache
    def known() -> bool:
        return bool(provider) and lookup({"input_tokens": 1}) is not None

    def lookup(usage: Json) -> float | None:
        from genai_prices import Usage, calc_price

        try:
            return float(calc_price(Usage(**usage), model, provider_id=provider).total_price)
        except (LookupError, ValueError):
            return None

    return lambda usage: lookup(usage) if known() else None
