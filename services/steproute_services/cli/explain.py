"""`steproute explain`: show how one call was routed."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from steproute_services.cli.connection import Connection, with_connection, workspace_option
from steproute_services.cli.output import escape_unprintable, print_table
from steproute_services.cli.report_options import format_usd, json_option, print_json

if TYPE_CHECKING:
    from steproute.analytics.v1.records_pb2 import Attempt, Call, CallDetail
    from steproute.common.v1.routing_pb2 import Candidate


@click.command("explain")
@click.argument("call_id")
@json_option
@workspace_option
@with_connection
def command(connection: Connection, call_id: str, workspace: str, as_json: bool) -> None:
    """Show a call's labels, policies, candidates, attempts and cost."""
    from steproute.analytics.v1.analytics_pb2 import GetCallRequest
    from steproute.analytics.v1.analytics_pb2_grpc import AnalyticsServiceStub

    record = connection.create_stub(AnalyticsServiceStub).GetCall(
        GetCallRequest(workspace=workspace, call_id=call_id.strip())
    )
    if as_json:
        print_json(record)
        return
    call, detail = record.call, record.detail
    for heading, parts in (
        *_describe_request(call, detail),
        *_describe_decision(call, detail),
        *_describe_result(call, detail),
    ):
        if text := " · ".join(part for part in parts if part):
            click.echo(escape_unprintable(f"{heading:10}{text}"))
    if detail.candidates:
        click.echo()
        print_table(
            ["candidate", "score", "cost", "latency", "quality", "removed"],
            map(_format_candidate_row, detail.candidates),
        )
    if detail.attempts:
        click.echo()
        print_table(["attempt", "provider", "status", "ms", "result"], map(_format_attempt_row, detail.attempts))


LabelledLines = Iterator[tuple[str, list[str]]]


def _describe_request(call: Call, detail: CallDetail) -> LabelledLines:
    yield (
        "call",
        [call.call_id, call.time.ToJsonString(), f"{detail.door} endpoint", f"version {detail.config_version}"],
    )
    yield "from", [f"{name} {getattr(call, name)}" for name in ("key", "team", "agent", "user") if getattr(call, name)]
    yield "run", [call.run_id and f"{call.run_id} ({_describe_source(detail.run_declared)})"]
    step = call.step_id and f"{call.step_id} ({_describe_source(detail.step_declared)})"
    yield "step", [step, call.parent_step_id and f"inside {call.parent_step_id}"]
    is_mapped = detail.resolved_as not in ("", call.requested_model)
    would_be = detail.would_be_model and f"would have been {detail.would_be_model}"
    yield "asked for", [call.requested_model, f"taken as {detail.resolved_as}" * is_mapped, detail.cohort, would_be]


def _describe_decision(call: Call, detail: CallDetail) -> LabelledLines:
    if call.task_type:
        yield "labels", [call.task_type, f"complexity {call.complexity}", f"via {call.classifier}"]
        step_class = (
            f"{call.step_class} ({_describe_source(detail.step_class_declared)})" if call.step_class else "none"
        )
        thinking = call.thinking and f"thinking {call.thinking} ({call.thinking_source})"
        yield "", [f"step class {step_class}", call.tier and f"tier {call.tier}", thinking]
        yield "needs", list(detail.capabilities)
        yield "policies", list(detail.policies) or ["none matched"]
    if detail.reason:
        yield "weights", [f"{name} {getattr(detail.weights, name):g}" for name in ("cost", "latency", "quality")]
        yield "decision", [detail.reason]
    for note in detail.notes:
        yield "note", [note]


def _describe_result(call: Call, detail: CallDetail) -> LabelledLines:
    from steproute_services.common.deployments import format_model_label

    duration = f"{call.duration_ms:,} ms" if call.finished else "no final record: still open, or its router died"
    yield (
        "result",
        [
            call.status,
            format_model_label(call.model, call.deployment or call.provider),
            duration,
            *detail.failed_checks,
        ],
    )
    if detail.cascade_members:
        outcome = "agreed" if detail.cascade_agreed else detail.cascade_escalation_reason or "interrupted"
        added = f"added {detail.cascade_added_latency_ms:,} ms and {format_usd(detail.cascade_added_cost_nano_usd)}"
        yield "cascade", [" and ".join(detail.cascade_members), outcome, added]
    yield "error", [call.error, detail.error_message]
    yield "tokens", [f"{count:,} {field.name.replace('_', ' ')}" for field, count in call.tokens.ListFields()]
    cost = (
        format_usd(call.cost_nano_usd) + " (estimated)" * call.estimated
        if call.HasField("cost_nano_usd")
        else "unknown"
    )
    extras = {"classification": detail.overhead_nano_usd, "exploration": detail.exploration_nano_usd}
    yield "cost", [cost, *(f"{name} {format_usd(amount)}" for name, amount in extras.items() if amount)]
    if detail.baseline:
        baseline = f"{detail.baseline} would have cost {format_usd(detail.baseline_cost_nano_usd)}"
        yield "receipt", [baseline, f"saving {format_usd(call.saving_nano_usd)}"]
    yield "outcome", [f"{field.name} {str(value).lower()}" for field, value in call.outcome.ListFields()]


def _describe_source(declared: bool) -> str:
    return "declared" if declared else "inferred"


def _format_candidate_row(candidate: Candidate) -> list[str]:
    scores = (candidate.score, candidate.cost_score, candidate.latency_score, candidate.quality_score)
    return [candidate.model, *("" if candidate.removed else f"{score:.2f}" for score in scores), candidate.removed]


def _format_attempt_row(attempt: Attempt) -> list[object]:
    result = "skipped: " * attempt.skipped + (attempt.error_message or attempt.error or "answered")
    return [
        attempt.model,
        attempt.deployment or attempt.provider,
        attempt.http_status or "",
        attempt.duration_ms,
        result,
    ]
