"""OpenTelemetry spans, by its GenAI conventions. They hold no message, argument or result."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from plainloop.core.events import Settings
from plainloop.core.text import Json

_PROVIDERS = {"gemini": "gcp.gemini", "mistral": "mistral_ai"}
_NO_SPAN = nullcontext()


def span(operation: str, name: str | None) -> AbstractContextManager[Any]:
    """Gives None unless the program has set a tracer provider, so otherwise it costs nothing."""
    trace = sys.modules.get("opentelemetry.trace")
    if not trace or isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return _NO_SPAN
    return _span(trace, operation, name)


@contextmanager
def _span(trace: Any, operation: str, name: str | None) -> Iterator[Any]:
    with trace.get_tracer("plainloop").start_as_current_span(
        f"{operation} {name or ''}".strip(),
        kind=trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
        attributes={"gen_ai.operation.name": operation},
        record_exception=False,  # its text can quote the conversation
        set_status_on_exception=False,
    ) as current:
        try:
            yield current
        except Exception as error:
            fail(current, type(error).__name__)
            raise


def note(span: Any, attributes: Json) -> None:
    span.set_attributes({f"gen_ai.{k}": v for k, v in attributes.items() if v is not None})


def fail(span: Any, kind: str) -> None:
    from opentelemetry.trace import StatusCode

    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)


def of_request(model: Settings, max_tokens: int) -> Json:
    vendor = model.vendor.partition("-")[0]
    return {
        "provider.name": _PROVIDERS.get(vendor, vendor),
        "request.model": model.name or vendor,
        "request.max_tokens": max_tokens,
    }


def of_usage(usage: Json) -> Json:
    return {
        "usage.input_tokens": usage.get("input_tokens"),
        "usage.output_tokens": usage.get("output_tokens"),
        "usage.cache_read.input_tokens": usage.get("cache_read_tokens"),
        "usage.cache_creation.input_tokens": usage.get("cache_write_tokens"),
    }
