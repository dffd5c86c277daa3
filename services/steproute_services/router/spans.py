"""Traces each call as a span, following OpenTelemetry's GenAI conventions. Spans contain no prompt or completion."""

from opentelemetry.trace import Span, SpanKind, StatusCode

from steproute_services.common import enum_codec
from steproute_services.common.errors import get_reason_name
from steproute_services.mesh.tracing import Tracing
from steproute_services.router.call import Call


class CallSpans:
    def __init__(self, tracing: Tracing) -> None:
        self._tracing = tracing
        self._spans_by_call_id: dict[str, Span] = {}

    def start_span(self, call: Call) -> None:
        name = f"{_get_operation_name(call)} {call.record.requested_model}"
        self._spans_by_call_id[call.id] = self._tracing.start_span(name, SpanKind.SERVER, call.traceparent)

    def finish_span(self, call: Call) -> None:
        span, record, routing = self._spans_by_call_id.pop(call.id), call.record, call.routing
        attributes: dict[str, str | int | list[str] | None] = {
            "gen_ai.operation.name": _get_operation_name(call),
            "gen_ai.provider.name": routing.provider,
            "gen_ai.request.model": record.requested_model,
            "gen_ai.response.model": record.upstream_model or routing.model,
            "gen_ai.response.id": call.id,
            "gen_ai.agent.name": record.agent,
            "gen_ai.conversation.id": routing.run_id,
            "gen_ai.usage.input_tokens": routing.usage.input_tokens,
            "gen_ai.usage.output_tokens": routing.usage.output_tokens,
            "steproute.call_id": call.id,
            "steproute.workspace": call.view.name,
            "steproute.step_id": routing.step_id,
            "steproute.task_type": enum_codec.TASK_TYPE.names[routing.labels.task_type],
            "steproute.step_class": enum_codec.STEP_CLASS.names[routing.labels.step_class],
            "steproute.cost_nano_usd": routing.cost_nano_usd,
        }
        if finish_reason := enum_codec.FINISH_REASON.names[record.finish_reason]:
            attributes["gen_ai.response.finish_reasons"] = [finish_reason]
        if record.HasField("failure"):
            attributes["error.type"] = get_reason_name(record.failure.reason)
            span.set_status(StatusCode.ERROR)
        span.set_attributes({name: value for name, value in attributes.items() if value})
        span.end()


def _get_operation_name(call: Call) -> str:
    return "embeddings" if call.record.door == "embeddings" else "chat"
