"""The service as a process of its own: its socket, its logs and its signals."""

import asyncio
import gc
import importlib.util
import json
import logging
import os
import signal
import socket
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import uvicorn

from plainloop.errors import PlainloopError, UsageError, needs_extra
from plainloop.server.app import app_for
from plainloop.service.accounts import first_key
from plainloop.service.service import Service

log = logging.getLogger("plainloop.service")

# uvloop accepts one connection from each listener in a turn, and a busy loop's turns are long.
_DOORS = 1 if sys.platform == "win32" else 32


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname.lower(), "message": record.getMessage()}
        line |= getattr(record, "fields", {})
        if record.exc_info and record.exc_info[0]:  # without its text, which can hold a secret
            stack = "".join(traceback.format_tb(record.exc_info[2]))
            line |= {"error": record.exc_info[0].__name__, "stack": stack}
        return json.dumps(line, default=str)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """It would wait for every open stream before the workers were told to stop."""
        yield


def listen(host: str, port: int) -> socket.socket:
    if not 0 <= port < 2**16:
        raise UsageError("--port is a number from 0 to 65535.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=4096)
    except (OSError, TypeError) as error:  # the second is a name that cannot be encoded
        raise PlainloopError(f"Cannot listen on {host}, port {port}: {error}.") from None


def run(
    service: Service,
    listener: socket.socket | None,
    drain: float,
    *,
    api: bool,
    origins: tuple[str, ...] = (),
) -> None:
    (handler := logging.StreamHandler()).setFormatter(_JsonLines())
    logging.root.handlers = [handler]
    log.setLevel(logging.INFO)
    _export_spans()
    _allow_many_connections()
    with asyncio.Runner(loop_factory=_new_loop) as runner:
        runner.run(_serve(service, listener, drain, api, origins))


async def _serve(
    service: Service,
    listener: socket.socket | None,
    drain: float,
    api: bool,
    origins: tuple[str, ...],
) -> None:
    signals, told, loop = list[int](), asyncio.Event(), asyncio.get_running_loop()

    def stop(number: int, _: object) -> None:
        signals.append(number)
        loop.call_soon_threadsafe(told.set)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    await service.runs.jobs.depth()  # a store that cannot be used is reported now
    if key := api and await first_key(service.store):
        log.warning("made the first key, an operator's: it is on stdout, and is not shown again")
        print(key, flush=True)
    await service.prepare()
    service.start(serving=api)
    fields = {"agents": list(service.runs.runners), "pid": os.getpid()}
    if listener:
        app = app_for(service, origins, api=api)
        config = uvicorn.Config(
            app,
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,  # no address or scheme is ever used
            backlog=4096,
            timeout_graceful_shutdown=3,
            timeout_keep_alive=75,  # longer than clients and proxies keep a connection idle
        )
        doors = [listener, *(listener.dup() for _ in range(_DOORS - 1))]
        serving = asyncio.create_task((server := _Server(config)).serve(doors))
        host, port = listener.getsockname()[:2]
        fields["url"] = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    # Collections would otherwise go through all that is loaded, and every live run, many times.
    gc.freeze()
    gc.set_threshold(100_000, 20)
    log.info("started", extra={"fields": fields})
    await told.wait()
    log.info("draining")
    await service.stop(drain, hurry=lambda: len(signals) > 1)
    if listener:
        server.should_exit = True
        await serving


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


def _export_spans() -> None:
    """To the collector that OpenTelemetry's own variables name, unless the agent's file set one."""
    if not any(os.environ.get(f"OTEL_EXPORTER_OTLP_{part}ENDPOINT") for part in ("", "TRACES_")):
        return
    if not all(importlib.util.find_spec(f"opentelemetry.{name}") for name in ("sdk", "exporter")):
        raise UsageError(needs_extra("Exporting spans", "otel"))
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        os.environ.setdefault("OTEL_SERVICE_NAME", "plainloop")
        (provider := TracerProvider()).add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        trace.set_tracer_provider(provider)


def _allow_many_connections() -> None:
    """Each run and each stream takes a socket, and the usual allowance is 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536)), hard))
