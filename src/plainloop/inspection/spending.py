"""Where a session's tokens went."""

from collections import defaultdict
from collections.abc import Iterator

from plainloop.core.records import Record
from plainloop.core.state import State
from plainloop.core.values import Usage


class Spending:
    """Providers count a request as a whole, so it is shared out by our estimate of each part."""

    def __init__(self) -> None:
        self.parts: dict[str, float] = defaultdict(float)

    def count(self, before: State, record: Record) -> None:
        counted = record.data.get("usage", {}).get("input_tokens", 0)
        if record.type == "reply":
            scale = counted / before.size.estimate
            for part, tokens in before.size.parts.items():
                self.parts[part] += tokens * scale
        elif counted:
            self.parts["writing summaries"] += counted

    def lines(self, usage: Usage) -> Iterator[str]:
        rows = sorted(self.parts.items(), key=lambda row: -row[1])
        rows = [(part, tokens) for part, tokens in rows if tokens >= 0.5]
        rows.append(("of all these, read from the cache", usage.cache_read_tokens))
        if usage.cache_write_tokens:
            rows.append(("of all these, written to the cache", usage.cache_write_tokens))
        width = len(f"{usage.input_tokens:,}")
        for part, tokens in rows:
            yield f"{tokens:>{width},.0f} {tokens / usage.input_tokens:>4.0%}  {part}"
