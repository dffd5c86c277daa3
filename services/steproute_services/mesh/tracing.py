"""OpenTelemetry spans for a call's RPCs. Imported only when a collector is configured."""

import asyncio
import logging
import os
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import replace
from typing import Any

from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from steproute_services.common.errors import StartupError, SteprouteError
from steproute_services.mesh.access import Caller
from steproute_services.mesh.batching import TRACEPARENT
from steproute_services.mesh.methods import RpcMethod
from steproute_services.mesh.settings import COLLECTOR_VARIABLES


def _check_endpoints() -> None:
    """Reject a collector URL with credentials, which the exporter would treat as part of the host and log."""
    for variable in COLLECTOR_VARIABLES:
        if "@" in os.environ.get(variable, ""):
            raise StartupError(f"{variable} must have no user or password; use OTEL_EXPORTER_OTLP_HEADERS.")


def _redact_header(record: logging.LogRecord) -> bool:
    """Redact OpenTelemetry's warning about a malformed header, which usually contains a credential."""
    record.args = ("[redacted]",)
    return True


class Tracing:
    def __init__(self, service: str) -> None:
        """The collector, the sampler and the rest come from OpenTelemetry's own variables."""
        _check_endpoints()
        logging.getLogger("opentelemetry.util.re").addFilter(_redact_header)
        name = os.environ.get("OTEL_SERVICE_NAME") or service
        self._provider = TracerProvider(resource=Resource.create({"service.name": name}), shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("steproute")
        self._propagator = TraceContextTextMapPropagator()

    async def close(self) -> None:
        await asyncio.to_thread(self._provider.shutdown)

    def start_span(self, name: str, kind: SpanKind, traceparent: str) -> Span:
        """Start a child span of `traceparent`, and make it the parent of this task's subsequent RPCs."""
        span = self._tracer.start_span(name, self._propagator.extract({"traceparent": traceparent}), kind)
        span_context = span.get_span_context()
        TRACEPARENT.set(f"00-{span_context.trace_id:032x}-{span_context.span_id:016x}-{span_context.trace_flags:02x}")
        return span

    def instrument(self, method: RpcMethod) -> RpcMethod:
        """Return `method` with a handler that records a span for each RPC that is part of a trace."""

        async def handle_unary(request: Any, caller: Caller) -> Any:
            with self._trace_rpc(method, request):
                return await method.handler(request, caller)

        async def handle_stream(request: Any, caller: Caller) -> AsyncGenerator[Any]:
            with self._trace_rpc(method, request):
                async with aclosing(method.handler(request, caller)) as responses:
                    async for response in responses:
                        yield response

        return replace(method, handler=handle_stream if method.is_streaming else handle_unary)

    @contextmanager
    def _trace_rpc(self, method: RpcMethod, request: Any) -> Iterator[None]:
        if not (traceparent := TRACEPARENT.get()):
            yield
            return
        name = f"{method.descriptor.containing_service.full_name}/{method.descriptor.name}"
        span = self.start_span(name, SpanKind.SERVER, traceparent)
        span.set_attributes({"rpc.system.name": "grpc", "rpc.method": name})
        if call_id := getattr(getattr(request, "dispatch", request), "call_id", ""):
            span.set_attribute("steproute.call_id", call_id)
        try:
            yield
        except SteprouteError as error:
            span.set_attribute("error.type", error.reason_name)
            span.set_status(StatusCode.ERROR)
            raise
        finally:
            span.end()
            TRACEPARENT.set(traceparent)
