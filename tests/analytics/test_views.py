import base64
import random
from decimal import Decimal

import pytest

from steproute.analytics.v1.analytics_pb2 import (
    GetHealthRequest,
    GetUsageRequest,
    ListCallsRequest,
    ListStepsRequest,
    QueryRequest,
)
from steproute.analytics.v1.analytics_pb2_grpc import AnalyticsServiceStub
from steproute.analytics.v1.records_pb2 import Signals
from steproute.common.v1.errors_pb2 import ERROR_REASON_FORBIDDEN, ERROR_REASON_INVALID_REQUEST, ErrorReason
from steproute.common.v1.outcome_pb2 import VERDICT_ACCEPTED, VERDICT_EDITED, VERDICT_REJECTED
from steproute.events.v1 import events_pb2 as pb
from steproute_services.common import enum_codec
from steproute_services.common.errors import SteprouteError
from steproute_services.common.pricing import to_dollars
from tests.analytics.records import DAY, NOON, make_exploration, make_outcome, make_start_record, make_status_change

pytestmark = pytest.mark.asyncio(loop_scope="module")

VIEWS = ("calls", "outcomes", "call_outcomes", "attempts", "runs", "steps", "daily_spend", "explorations", "findings")


async def test_redelivery_in_any_order_changes_no_view_and_totals_agree(reports):
    rng = random.Random(7)
    finals = [
        reports.make_call(at=NOON + rng.randrange(70 * DAY), cost=rng.randrange(10**16), run=f"run-{number % 9}")
        for number in range(60)
    ]
    events = [*finals, *map(make_start_record, finals), make_status_change(finals[0], "mid", "confirmed", 5)]
    events += [make_outcome(item, retried=True) for item in finals[:9]] + [
        make_exploration(item, 7) for item in finals[:5]
    ]

    async def deliver_shuffled():
        rng.shuffle(events)
        for start in range(0, len(events), 50):
            await reports.deliver(*events[start : start + 50])
        return {view: sorted(await reports.read_view(view), key=str) for view in VIEWS}

    once = await deliver_shuffled()
    assert await deliver_shuffled() == once
    assert [len(once[view]) for view in ("calls", "outcomes", "attempts", "runs", "explorations")] == [60, 9, 60, 9, 5]
    cost = sum(item.call.routing.cost_nano_usd for item in finals)
    for view in ("calls", "runs", "steps", "daily_spend"):
        assert sum(row["cost_usd"] for row in once[view]) == to_dollars(cost), view
    totals = (await reports.stub.GetUsage(GetUsageRequest(filter=reports.make_filter()))).totals
    assert (totals.cost_nano_usd, totals.net_saving_nano_usd) == (cost, 2 * cost - 35)
    assert sum(row["net_saving_usd"] for row in once["daily_spend"]) == to_dollars(2 * cost - 35)


async def test_start_record_is_abandoned_only_until_its_final_record_arrives(reports):
    final = reports.make_call(cost=1000)
    observed = []
    for event in (make_start_record(final, cost=400), final, make_start_record(final)):
        await reports.deliver(event)
        observed += [
            tuple(row.values()) for row in await reports.read_view("calls", "status, finished, estimated, cost_usd")
        ]
    assert observed == [("abandoned", False, True, Decimal("4e-7"))] + [("answered", True, False, Decimal("1e-6"))] * 2


async def test_an_unknown_cost_is_null_and_a_free_call_is_zero(reports):
    await reports.deliver(reports.make_call(cost=None), reports.make_call(cost=0))
    rows = await reports.read_view("calls", "cost_usd, cost_nano_usd, step_class", order="time")
    assert [tuple(row.values()) for row in rows] == [(None, None, None), (0, 0, None)]


async def test_enum_columns_use_the_public_enum_names(reports):
    labels = {
        "task_type": (enum_codec.TASK_TYPE, lambda value: {"routing": {"labels": {"task_type": value}}}),
        "step_class": (enum_codec.STEP_CLASS, lambda value: {"routing": {"labels": {"step_class": value}}}),
        "classifier": (enum_codec.CLASSIFIER_SOURCE, lambda value: {"routing": {"labels": {"source": value}}}),
        "capabilities[1]": (enum_codec.CAPABILITY, lambda value: {"routing": {"labels": {"capabilities": [value]}}}),
        "tier": (enum_codec.TIER, lambda value: {"routing": {"tier": value}}),
        "thinking": (enum_codec.THINKING, lambda value: {"routing": {"thinking": value}}),
        "thinking_source": (enum_codec.THINKING_SOURCE, lambda value: {"routing": {"thinking_source": value}}),
        "basis": (enum_codec.BASIS, lambda value: {"routing": {"basis": value}}),
        "strategy": (enum_codec.STRATEGY, lambda value: {"strategy": value}),
        "finish_reason": (enum_codec.FINISH_REASON, lambda value: {"finish_reason": value}),
        "cohort": (enum_codec.EnumCodec(pb.Cohort), lambda value: {"cohort": value}),
        "error": (enum_codec.EnumCodec(ErrorReason), lambda value: {"failure": {"reason": value}}),
    }
    await reports.deliver(
        *(
            reports.make_call(user=f"{column}={enum_name}", **fields(value))
            for column, (codec, fields) in labels.items()
            for enum_name, value in codec.values.items()
        )
    )
    rows = await reports.read_view("calls", ", ".join(["user", *(f"{name} AS `_{name}`" for name in labels)]))
    assert len(rows) == sum(len(codec.values) for codec, _ in labels.values())
    for row in rows:
        column, enum_name = row["user"].split("=")
        assert row[f"_{column}"] == enum_name


async def test_call_gets_its_worst_outcome_in_any_order_by_call_or_step(reports):
    early, first, second = reports.make_call(), reports.make_call(run="job"), reports.make_call(run="job")
    await reports.deliver(make_outcome(early, verdict=VERDICT_ACCEPTED), make_outcome(early, verdict=VERDICT_REJECTED))
    await reports.deliver(early, first, second, make_outcome(first, by_step=True, retried=True))

    async def fetch_grades():
        return [row["grade"] for row in await reports.read_view("call_outcomes", order="time")]

    assert await fetch_grades() == ["rejected", "retried", "retried"]
    assert [row["call_id"] for row in await reports.read_view("outcomes", order="time")] == [
        early.id,
        early.id,
        second.id,
    ]
    await reports.deliver(make_outcome(early, verdict=VERDICT_ACCEPTED), make_outcome(second, json_valid=True))
    edited, good = reports.make_call(run="other"), reports.make_call(run="third")
    await reports.deliver(edited, good, make_outcome(early, verdict=VERDICT_EDITED), make_outcome(good, retried=False))
    await reports.deliver(
        make_outcome(edited, by_step=True, verdict=VERDICT_EDITED), make_outcome(edited, json_valid=True)
    )
    assert await fetch_grades() == ["rejected", "retried", "retried", "edited", "good"]
    listed = (await reports.stub.ListCalls(ListCallsRequest(filter=reports.make_filter()))).calls
    assert [call.outcome for call in reversed(listed)] == [
        Signals(verdict="rejected"),
        Signals(retried=True),
        Signals(retried=True, json_valid=True),
        Signals(verdict="edited", json_valid=True),
        Signals(retried=False, good=True),
    ]


async def test_each_kind_of_waste_is_computed_in_view_and_report(reports):
    retried, unparsed, expensive = (
        reports.make_call(cost=100),
        reports.make_call(cost=20),
        reports.make_call(cost=9000, model="large"),
    )
    # 2,000 of the 3,000 cacheable tokens were billed at $1 per million instead of $0.10.
    uncached = reports.make_call(
        cost=5_000_000, tokens=(4000, 0), warm_tokens=3000, routing={"usage": {"cache_read_tokens": 1000}}
    )
    await reports.deliver(
        *(
            retried,
            unparsed,
            expensive,
            uncached,
            make_start_record(reports.make_call(), cost=3),
            reports.make_call(step="other", model="large"),
        ),
        make_outcome(retried, retried=True, verdict=VERDICT_REJECTED),
        make_outcome(unparsed, json_valid=False),
        make_status_change(expensive, "tiny", "confirmed", 10),
        make_status_change(expensive, "tiny", "demoted", 10),
        make_status_change(expensive, "mid", "confirmed", 3000),
        make_status_change(expensive, "small", "confirmed", 1000),
        make_status_change(expensive, "small", "settled", 1000),
    )
    expected = {"retry": 103, "rejection": 20, "cache_miss": 1_800_000, "model_gap": 8000}
    row, other = await reports.read_view("steps", order="step_id")
    listed = (await reports.stub.ListSteps(ListStepsRequest(filter=reports.make_filter()))).steps[0]
    for kind, amount in expected.items():
        assert (row[f"{kind}_waste_usd"], getattr(listed, f"{kind}_nano_usd")) == (to_dollars(amount), amount), kind
    assert row["waste_usd"] == to_dollars(listed.waste_nano_usd) == to_dollars(sum(expected.values()))
    assert (row["cheapest_confirmed_model"], listed.cheapest_confirmed_model, other["waste_usd"]) == (
        "small",
        "small",
        0,
    )


async def test_cache_hit_rate_is_the_share_of_input_read_from_prompt_caches(reports):
    await reports.deliver(
        reports.make_call(tokens=(3000, 0), routing={"usage": {"cache_read_tokens": 1000}}),
        reports.make_call(tokens=(1000, 0), model="large"),
        reports.make_call(tokens=(9000, 0), status=pb.CALL_STATUS_CACHED),
        reports.make_call(tokens=(0, 0), step="empty", cost=0),
    )
    steps = (await reports.stub.ListSteps(ListStepsRequest(filter=reports.make_filter()))).steps
    assert [step.cache_hit_rate for step in steps] == [0.25, 0]


async def test_model_gap_sums_other_models_within_the_filter(reports):
    costs = (("large", 9000, "a"), ("large", 7000, "b"), ("mid", 400, "a"), ("small", 5000, "a"))
    calls = [reports.make_call(model=model, cost=cost, user=user) for model, cost, user in costs]
    await reports.deliver(*calls, make_status_change(calls[0], "small", "confirmed", 1000))
    (row,) = await reports.read_view("steps")
    assert (row["calls"], row["model_gap_waste_usd"]) == (4, to_dollars(13_400))
    for where, gap in (({}, 13_400), ({"user": "a"}, 7400), ({"model": "mid"}, 0)):
        (listed,) = (await reports.stub.ListSteps(ListStepsRequest(filter=reports.make_filter(**where)))).steps
        assert listed.model_gap_nano_usd == gap, where


async def test_invalid_events_are_dead_lettered_once_without_blocking_ingest(reports):
    invalid_time, unknown = reports.make_call(at=-5), reports.make_call(status=99)
    empty = pb.Event(id="event_1", workspace=reports.workspace, time_unix_micros=NOON)
    for _ in range(2):
        await reports.deliver(invalid_time, reports.make_call(), unknown, empty)
    assert len(await reports.read_view("calls")) == 2
    payloads = [base64.b64decode(row["payload_base64"]) for row in await reports.run_sql("SELECT * FROM dead_letters")]
    assert sorted(payloads) == sorted(item.SerializeToString() for item in (invalid_time, unknown, empty))
    assert (await reports.stub.GetHealth(GetHealthRequest())).pipeline.dead_letters == 3


@pytest.mark.parametrize(
    ("query", "expected_message"),
    [
        ("DROP TABLE call_records", "readonly"),
        ("SELECT 1; DROP TABLE call_records", "Syntax error"),
        ("SET readonly = 0", "readonly|Syntax error"),
        ("SELECT * FROM file('FILE', LineAsString)", "cannot use file"),
        ("SELECT `fil\\x65`('FILE')", "cannot use file"),
        ("SELECT * APPLY file FROM (SELECT 'FILE')", "cannot use file"),
        ("SELECT 1 INTO /**/ OUTFILE 'FILE' TRUNCATE", "INTO OUTFILE"),
        ("SELECT 1 FORMAT CSV", "FORMAT"),
        ("SELECT cost FROM calls", "`cost`"),
        ("", "(?i)empty"),
    ],
)
async def test_user_query_rejects_writes_and_file_access_with_the_cause(reports, tmp_path, query, expected_message):
    (file := tmp_path / "note").write_text("private")
    with pytest.raises(SteprouteError, match=expected_message) as raised:
        await reports.run_sql(query.replace("'FILE'", f"'{file}'"))
    assert (raised.value.reason, file.read_text()) == (ERROR_REASON_INVALID_REQUEST, "private")


async def test_user_query_accepts_comments_semicolons_and_large_results(reports):
    query = "-- a note\nselect 'into outfile %s {a:b} \\\\ é' as text, 1 as format;  \r\n"
    assert await reports.run_sql(query) == [{"text": "into outfile %s {a:b} \\ é", "format": 1}]
    assert len(await reports.run_sql("SELECT number FROM numbers(200000)")) == 200_000


async def test_user_query_requires_the_operator_role(gateway):
    with pytest.raises(SteprouteError) as raised:
        await anext(
            gateway.create_stub(AnalyticsServiceStub, gateway.keys["analyst"]).Query(QueryRequest(sql="SELECT 1"))
        )
    assert raised.value.reason == ERROR_REASON_FORBIDDEN
