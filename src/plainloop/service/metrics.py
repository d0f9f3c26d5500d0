"""Prometheus metrics of one process. No label names a user, or is chosen by a model."""

from functools import cache
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from plainloop.core.values import Event
from plainloop.inspection.timeline import is_step

_SECONDS = 0.1, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 900, 3600
_TOOLS = 500  # names, past which they are lumped together


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Any:
            return cache(Counter(f"plainloop_{name}", text, labels, registry=registry).labels)

        self._tokens = counter("tokens", "Tokens. Input includes cache reads.", "agent", "kind")
        self._cost = counter("cost_usd", "Cost, where the price is known.", "agent")
        self._calls = counter("tool_calls", "Calls that have ended.", "agent", "tool", "status")
        self._errors = counter("errors", "Failed model requests, and faults.", "agent", "kind")
        self._runs = counter("runs", "Runs that have ended or begun to wait.", "agent", "status")
        self.requests = counter("http_requests", "Requests to the API.", "route", "status")
        self._seconds = Histogram(
            "plainloop_run_seconds",
            "Time in a worker.",
            ["agent"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.queued = Gauge("plainloop_queue_depth", "Queued runs, in all.", registry=registry)
        self.running = Gauge("plainloop_runs_running", "Running runs, in all.", registry=registry)
        self._tools: set[str] = set()

    def count(self, agent: str, event: Event) -> None:
        data = event.data
        if usage := data.get("usage"):
            for kind in ("input", "output", "cache_read"):
                self._tokens(agent, kind).inc(usage[f"{kind}_tokens"])
            self._cost(agent).inc(usage["cost"] or 0)
        elif event.type == "call" and not is_step(data) and len(self._tools) < _TOOLS:
            self._tools.add(data["name"])
        elif event.type == "result":
            name = (
                "step"
                if is_step(data)
                else data["name"]
                if data["name"] in self._tools
                else "other"
            )
            self._calls(agent, name, data["status"]).inc()
        elif event.type == "discarded" and not data.get("rejected"):
            self.error(agent, "model")

    def error(self, agent: str, kind: str) -> None:
        self._errors(agent, kind).inc()

    def ended(self, agent: str, status: str, seconds: float) -> None:
        self._runs(agent, status).inc()
        self._seconds.labels(agent).observe(seconds)
