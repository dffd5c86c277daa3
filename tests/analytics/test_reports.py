import csv
import io
import random
import statistics

import pytest

from steproute.analytics.v1 import analytics_pb2 as pb
from steproute.analytics.v1.analytics_pb2_grpc import AnalyticsServiceStub
from steproute.common.v1 import errors_pb2 as errors
from steproute.common.v1.labels_pb2 import TASK_TYPE_CODE
from steproute.events.v1.events_pb2 import CALL_STATUS_BLOCKED, CALL_STATUS_CACHED, COHORT_HOLDOUT, COHORT_ROUTED
from steproute_services.analytics.filters import DIMENSIONS
from steproute_services.common.errors import SteprouteError
from tests.analytics.records import DAY, NOON, SECOND, make_call, make_exploration, make_outcome, make_start_record

pytestmark = pytest.mark.asyncio(loop_scope="module")

SPECIAL_STRINGS = [
    "=1+1",
    "@SUM(A1)",
    "-2",
    "\t=cmd",
    "' OR 1=1 --",
    "<b>x</b>",
    'a,"b"\nc',
    "{workspace:String}",
    "\\N",
    "\\",
    "é\0%s",
]


async def fetch_all_pages(rpc, request, field):
    items = []
    while True:
        page = await rpc(request)
        items += getattr(page, field)
        if not (token := page.next_page_token):
            return items
        request.page_token = token


async def capture_error(awaitable):
    with pytest.raises(SteprouteError) as raised:
        await awaitable
    return raised.value


async def test_call_pagination_is_exact_when_timestamps_tie(reports):
    events = [reports.make_call(at=NOON + number // 5, agent="ab"[number % 2]) for number in range(23)]
    await reports.deliver(*events)
    listed = await fetch_all_pages(
        reports.stub.ListCalls, pb.ListCallsRequest(filter=reports.make_filter(agent="a"), page_size=2), "calls"
    )
    assert [item.call_id for item in listed] == [event.id for event in events[::-2]]


async def test_run_pagination_lists_each_run_once_by_its_latest_call(reports):
    rng = random.Random(3)
    events = [reports.make_call(run=f"run-{rng.randrange(9)}") for _ in range(40)] + [
        reports.make_call(run="long") for _ in range(400)
    ]
    events += [reports.make_call(run="run-0")]
    await reports.deliver(*events)
    listed = await fetch_all_pages(
        reports.stub.ListRuns, pb.ListRunsRequest(filter=reports.make_filter(), page_size=3), "runs"
    )
    run_ids = [event.call.routing.run_id for event in reversed(events)]
    assert [(run.run_id, run.calls) for run in listed] == [(run, run_ids.count(run)) for run in dict.fromkeys(run_ids)]
    in_view = {row["run_id"]: row for row in await reports.read_view("runs")}
    for run in listed:
        for name in ("agent", "duration_ms", "calls", "steps", "errors", "models", "cost_nano_usd", "saving_nano_usd"):
            assert getattr(run, name) == in_view[run.run_id][name]


async def test_a_run_is_a_tree_of_declared_parents_with_no_cycle(reports):
    edges = [("fetch", "plan")] * 10 + [
        ("loop-a", "loop-b"),
        ("loop-b", "loop-a"),
        ("self", "self"),
        ("check", "fetch"),
    ]
    events = [reports.make_call(run="job", step=step, parent_step_id=parent) for step, parent in edges]
    await reports.deliver(*events, make_outcome(events[-1], by_step=True, tool_executed=False))
    run = await reports.stub.GetRun(pb.GetRunRequest(workspace=reports.workspace, run_id="job"))
    assert [(step.step_id, step.depth, len(step.calls)) for step in run.steps] == [
        *[("plan", 0, 0), ("fetch", 1, 10), ("check", 2, 1), ("loop-b", 0, 1), ("loop-a", 1, 1), ("self", 0, 1)]
    ]
    checked = run.steps[2].calls[0]
    assert (checked.task_type, checked.outcome.HasField("tool_executed"), checked.outcome.good) == (
        "summarization",
        True,
        False,
    )
    assert not run.steps[1].calls[0].HasField("outcome")
    assert (run.run.calls, run.run.cost_nano_usd) == (14, 14_000)


async def test_get_call_returns_the_complete_record(reports):
    failed = {"model": "mid", "failure": {"reason": errors.ERROR_REASON_PROVIDER_FAILED, "message": "Down."}}
    event = reports.make_call(
        routing={"policies": ["low-cost"], "attempts": [failed], "usage": {"reasoning_tokens": 5}}
    )
    await reports.deliver(event, make_exploration(event, 9), make_exploration(event, 50, platform=True))
    record = await reports.stub.GetCall(pb.GetCallRequest(workspace=reports.workspace, call_id=event.id))
    assert record.call.time.ToMicroseconds() == event.time_unix_micros
    assert (record.call.tokens.answer, record.call.tokens.reasoning, record.call.attempt_count) == (15, 5, 2)
    detail = record.detail
    assert (detail.candidates, detail.weights) == (event.call.candidates, event.call.routing.weights)
    assert [(item.model, item.error) for item in detail.attempts] == [("small", ""), ("mid", "provider_failed")]
    assert (detail.policies, detail.exploration_nano_usd, detail.baseline) == (["low-cost"], 9, "large")


async def test_usage_sums_agree_for_every_dimension_and_filter(reports):
    code = {"labels": {"task_type": TASK_TYPE_CODE}}
    events = [
        reports.make_call(at=NOON, cost=700, team="core", routing=code, overhead_nano_usd=11),
        reports.make_call(at=NOON + 2 * DAY, cost=200, team="web", tokens=(5000, 1)),
        reports.make_call(at=NOON + 2 * DAY, cost=100, model="mid"),
        reports.make_call(at=NOON + 2 * DAY, cost=None, model="new"),
    ]
    unmatched = make_exploration(reports.make_call(at=NOON), 2)
    await reports.deliver(
        *events, make_exploration(events[0], 30), make_exploration(events[0], 999, platform=True), unmatched
    )
    for dimension in set(DIMENSIONS) - {"run_id"}:
        usage = await reports.stub.GetUsage(
            pb.GetUsageRequest(filter=reports.make_filter(), group_by=dimension, max_groups=2)
        )
        for parts in (usage.series, [*usage.groups, usage.others]):
            sums = [
                sum(getattr(part.totals, name) for part in parts)
                for name in ("calls", "cost_nano_usd", "net_saving_nano_usd")
            ]
            assert sums == [4, 1000, 2000 - 11 - 32], dimension
    assert (usage.totals.unpriced, usage.interval_seconds, len(usage.series)) == (1, 900, 193)

    usage = await reports.stub.GetUsage(pb.GetUsageRequest(filter=reports.make_filter(), group_by="team"))
    assert [(item.name, item.call_share, item.cost_share) for item in usage.groups] == [
        *[("core", 0.25, 0.7), ("web", 0.25, 0.2), ("", 0.5, 0.1)]
    ]
    filtered = await reports.stub.GetUsage(
        pb.GetUsageRequest(filter=reports.make_filter(task_type="code"), group_by="team")
    )
    assert filtered.totals == filtered.series[0].totals == filtered.groups[0].totals == usage.groups[0].totals
    assert filtered.totals.exploration_nano_usd == 30

    period = {"start_time": {"seconds": NOON // SECOND}, "end_time": {"seconds": (NOON + 2 * DAY) // SECOND}}
    assert (await reports.stub.GetUsage(pb.GetUsageRequest(filter=reports.make_filter() | period))).totals.calls == 1


async def test_special_characters_are_escaped_in_filters_and_csv(reports):
    await reports.deliver(
        *(reports.make_call(agent=name, cost=10**9 - number) for number, name in enumerate(SPECIAL_STRINGS))
    )
    for name in SPECIAL_STRINGS:
        listed = await reports.stub.ListCalls(pb.ListCallsRequest(filter=reports.make_filter(agent=name)))
        assert [item.agent for item in listed.calls] == [name]
    export = await reports.stub.ExportUsage(pb.ExportUsageRequest(filter=reports.make_filter(), group_by="agent"))
    rows = list(csv.DictReader(io.StringIO(export.csv)))
    assert [row["agent"] for row in rows] == [name if name[0].isalnum() else f"'{name}" for name in SPECIAL_STRINGS]
    assert rows[1]["cost_usd"] == "0.999999999"


async def test_health_counts_results_retries_and_breakers(reports):
    down = {"model": "mid", "provider": "local", "failure": {"reason": errors.ERROR_REASON_PROVIDER_FAILED}}
    cached, blocked = (
        reports.make_call(status=CALL_STATUS_CACHED),
        reports.make_call(status=CALL_STATUS_BLOCKED, model=""),
    )
    for event in (cached, blocked):
        event.call.routing.ClearField("attempts")
    skipping = reports.make_call(routing={"attempts": [down | {"skipped": True}]})
    await reports.deliver(
        cached,
        blocked,
        skipping,
        reports.make_call(),
        reports.make_call(routing={"attempts": [down]}),
        make_start_record(reports.make_call()),
    )
    health = await reports.stub.GetHealth(pb.GetHealthRequest(filter=reports.make_filter()))
    totals = health.totals
    assert (totals.calls, totals.answered, totals.cached, totals.blocked, totals.abandoned, totals.retried) == (
        6,
        3,
        1,
        1,
        1,
        1,
    )
    assert (totals.latency.p50, sum(point.calls for point in health.series)) == (200, 6)
    assert [(item.model, item.attempts, item.failures, item.skipped) for item in health.models] == [
        ("small", 3, 0, 0),
        ("mid", 1, 1, 1),
    ]
    assert health.models[1].last_skip_time.ToMicroseconds() == skipping.time_unix_micros
    assert (health.pipeline.transport, health.pipeline.pending_batches, health.pipeline.problem) == ("local", 0, "")


async def test_holdout_compares_only_keys_with_held_out_runs(reports):
    rng, events, costs = random.Random(5), [], {COHORT_ROUTED: [], COHORT_HOLDOUT: []}
    for cohort, typical in ((COHORT_ROUTED, 1000), (COHORT_HOLDOUT, 3000)):
        for number in range(40):
            run = [
                reports.make_call(run=f"{cohort}-{number}", cohort=cohort, cost=rng.randrange(typical))
                for _ in range(2)
            ]
            costs[cohort].append(sum(item.call.routing.cost_nano_usd for item in run))
            events += [*run, make_outcome(run[0], retried=False), make_outcome(run[1], retried=number < 4)]
    await reports.deliver(
        *events,
        make_exploration(events[0], 400),
        reports.make_call(key="all-in", cohort=COHORT_ROUTED),
        reports.make_call(),
    )
    report = await reports.stub.GetHoldout(pb.GetHoldoutRequest(filter=reports.make_filter()))
    assert (report.routed.runs, report.routed.calls, report.routed.cost_nano_usd) == (
        40,
        80,
        sum(costs[COHORT_ROUTED]) + 400,
    )
    held_out, estimate = costs[COHORT_HOLDOUT], report.holdout.cost_per_run_nano_usd
    assert estimate.value == statistics.mean(held_out)
    assert estimate.high - estimate.value == pytest.approx(2.0227 * statistics.stdev(held_out) / 40**0.5, rel=0.002)
    assert (report.holdout.good_rate.value, report.good_rate_change.value) == (0.9, 0)
    assert report.finding == "Routed runs cost less. Outcomes show no clear difference."

    await reports.deliver(reports.make_call(cohort=COHORT_HOLDOUT, cost=None))
    report = await reports.stub.GetHoldout(pb.GetHoldoutRequest(filter=reports.make_filter()))
    assert not report.HasField("saving_per_run_nano_usd")


async def test_an_empty_workspace_gives_empty_reports(reports):
    stub, call_filter = reports.stub, reports.make_filter()
    assert await stub.ListCalls(pb.ListCallsRequest(filter=call_filter)) == pb.ListCallsResponse()
    assert await stub.ListRuns(pb.ListRunsRequest(filter=call_filter)) == pb.ListRunsResponse()
    assert await stub.ListSteps(pb.ListStepsRequest(filter=call_filter)) == pb.ListStepsResponse()
    assert (await stub.GetHoldout(pb.GetHoldoutRequest(filter=call_filter))).finding.startswith("No run was held out")
    for period in (
        {},
        {"start_time": {"seconds": 10**11}},
        {"end_time": {"seconds": -5}},
        {"start_time": {"seconds": 1}},
    ):
        usage = await stub.GetUsage(pb.GetUsageRequest(filter=call_filter | period))
        assert (usage.totals.calls, len(usage.groups), usage.HasField("others")) == (0, 0, False)
        health = await stub.GetHealth(pb.GetHealthRequest(filter=call_filter | period))
        assert (health.totals.calls, health.pipeline.problem) == (0, "")


async def test_a_key_sees_only_its_workspace_and_a_caller_only_its_own_calls(reports):
    other_workspace_call, own_call, other_key_call = (
        reports.make_call(run="job"),
        make_call(run="job"),
        make_call(run="job", key="legacy"),
    )
    await reports.deliver(
        other_workspace_call, own_call, other_key_call, make_outcome(other_workspace_call, by_step=True, retried=True)
    )
    analyst, app = (
        reports.mesh.create_stub(AnalyticsServiceStub, reports.mesh.keys[name]) for name in ("analyst", "app")
    )
    listed = (await analyst.ListCalls(pb.ListCallsRequest())).calls
    assert [(item.call_id, item.HasField("outcome")) for item in listed] == [
        (other_key_call.id, False),
        (own_call.id, False),
    ]
    assert (await app.GetRun(pb.GetRunRequest(run_id="job"))).run.calls == 1
    for stub, event in ((analyst, other_workspace_call), (app, other_key_call)):
        assert (
            await capture_error(stub.GetCall(pb.GetCallRequest(call_id=event.id)))
        ).reason == errors.ERROR_REASON_NOT_FOUND
    for name in ("ListCalls", "ListRuns", "GetUsage", "ExportUsage", "ListSteps", "GetHealth", "GetHoldout", "WhatIf"):
        request = getattr(pb, f"{name}Request")(filter=reports.make_filter())
        assert (await capture_error(getattr(analyst, name)(request))).reason == errors.ERROR_REASON_FORBIDDEN


@pytest.mark.parametrize(
    ("request_", "expected_message"),
    [
        (pb.GetUsageRequest(group_by="modle"), "did you mean 'model'"),
        (pb.GetUsageRequest(filter={"where": {"1 OR 1": "x"}}), "not one of the dimensions"),
        (pb.GetUsageRequest(filter={"where": {"task_type": "sumarization"}}), "did you mean 'summarization'"),
        (pb.GetUsageRequest(filter={"workspace": "acne"}), "no workspace 'acne'"),
        (pb.GetUsageRequest(filter={"start_time": {"seconds": 9}, "end_time": {"seconds": 8}}), "after its end_time"),
        (pb.ListCallsRequest(page_token="2"), "page_token"),
        (pb.GetRunRequest(run_id="x" * 2000), "longer than"),
        (pb.GetRunRequest(run_id=""), "no run"),
    ],
)
async def test_invalid_request_error_states_the_cause(reports, request_, expected_message):
    rpc = getattr(reports.stub, type(request_).__name__.removesuffix("Request"))
    assert expected_message in str(await capture_error(rpc(request_)))
