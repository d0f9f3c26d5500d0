"""OpenTelemetry spans, by its GenAI conventions. They hold no message, argument or result."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from plainloop.core.conversation import CallState
from plainloop.core.records import ReplyData
from plainloop.core.settings import Settings
from plainloop.core.state import Run
from plainloop.core.text import Json

_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex": "gcp.vertex_ai",
}
_NO_SPAN = nullcontext()


def whole_run(run: Run, name: str | None, session: str) -> AbstractContextManager[Any]:
    def failure() -> str | None:
        return run.end.get("reason") if run.end and run.end["status"] == "failed" else None

    if not _is_on():
        return _NO_SPAN
    kind = "workflow" if run.flow else "agent"
    attributes = {f"{kind}.name": name, "conversation.id": session}
    return _span(f"invoke_{kind}", name, attributes, failure)


def tool_call(call: CallState) -> AbstractContextManager[Any]:
    def failure() -> str | None:
        return call.status if call.status in ("error", "unknown") else None

    if not _is_on():
        return _NO_SPAN
    attributes = {"tool.name": call.name, "tool.call.id": call.id}
    return _span("execute_tool", call.name, attributes, failure)


def chat(model: Settings, max_tokens: int, session: str) -> AbstractContextManager[Any]:
    if not _is_on():
        return _NO_SPAN
    vendor = model.vendor.partition("-")[0]
    attributes = {
        "provider.name": _PROVIDERS.get(vendor, vendor),
        "request.model": model.name or vendor,
        "request.max_tokens": max_tokens,
        "conversation.id": session,
    }
    return _span("chat", model.name or model.spec, attributes, lambda: None)


def replied(span: Any, reply: ReplyData, stated: Json) -> None:
    if not span:
        return
    usage = reply["usage"]
    attributes = {
        "usage.input_tokens": usage.get("input_tokens"),
        "usage.output_tokens": usage.get("output_tokens"),
        "usage.cache_read.input_tokens": usage.get("cache_read_tokens"),
        "usage.cache_creation.input_tokens": usage.get("cache_write_tokens"),
        "response.id": stated.get("id"),
        "response.model": stated.get("model"),
        "response.finish_reasons": [reply.get("reason", reply["stop"])],
    }
    _note(span, attributes)


def _is_on() -> bool:
    """Only if the program has set a tracer provider, so that otherwise it costs nothing."""
    trace = sys.modules.get("opentelemetry.trace")
    return trace is not None and not isinstance(
        trace.get_tracer_provider(), trace.ProxyTracerProvider
    )


@contextmanager
def _span(
    operation: str, name: str | None, attributes: Json, failure: Callable[[], str | None]
) -> Iterator[Any]:
    from opentelemetry import trace

    with trace.get_tracer("plainloop").start_as_current_span(
        f"{operation} {name or ''}".strip(),
        kind=trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
        attributes={"gen_ai.operation.name": operation},
        record_exception=False,  # its text can quote the conversation
        set_status_on_exception=False,
    ) as span:
        _note(span, attributes)
        try:
            yield span
        except Exception as error:
            _fail(span, type(error).__name__)
            raise
        if kind := failure():
            _fail(span, kind)


def _note(span: Any, attributes: Json) -> None:
    span.set_attributes({f"gen_ai.{k}": v for k, v in attributes.items() if v is not None})


def _fail(span: Any, kind: str) -> None:
    from opentelemetry.trace import StatusCode

    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)
