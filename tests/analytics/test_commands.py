"""Real calls through the mesh, and then the commands and replays that read them."""

import copy
import json
from decimal import Decimal

import pytest
import pytest_asyncio
import yaml

from steproute.analytics.v1.analytics_pb2 import WhatIfRequest
from steproute.analytics.v1.analytics_pb2_grpc import AnalyticsServiceStub
from steproute.common.v1.errors_pb2 import ERROR_REASON_PROVIDER_FAILED
from steproute_services.common.errors import SteprouteError
from steproute_services.config.loader import from_document
from tests.analytics.reporting import make_model

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def history(gateway):
    """Routing blocks: of three summaries, two proofs, and 12 runs of a key that routes half."""
    requests = [("Summarize this note.", {"agent": "digest\x1b[2J"})] * 3 + [("Prove it.", {"agent": "tutor"})] * 2
    requests += [
        ("Hello.", {"model": "large", "key": gateway.keys["legacy"], "run": {"id": f"job-{number}"}})
        for number in range(12)
    ]
    return [
        (await gateway.post_chat(text, **options)).json(parse_float=Decimal)["routing"] for text, options in requests
    ]


def make_draft(gateway, **changes):
    workspace = copy.deepcopy(gateway.config["workspaces"][0]) | changes
    return {"workspaces": [workspace]}


async def request_what_if(gateway, document):
    return await gateway.create_stub(AnalyticsServiceStub).WhatIf(WhatIfRequest(config=from_document(document)))


def count_model_changes(report):
    return {(item.from_model, item.to_model): item.calls for item in report.changes}


async def test_usage_sql_and_receipts_agree(gateway, history):
    cost = sum(Decimal(routing["cost_usd"]) for routing in history)
    result = await gateway.run_cli("sql", "SELECT count() AS calls, sum(cost_usd) AS cost FROM calls;", "--json")
    assert json.loads(result.stdout, parse_float=Decimal) == {"calls": 17, "cost": cost}
    table = (await gateway.run_cli("usage", "--workspace", "acme", "--by", "Agent", "--since", "1h")).stdout
    total = next(line for line in table.splitlines() if line.startswith("total")).split()
    assert (total[1], Decimal(total[5][1:])) == ("17", cost)
    assert "digest\\x1b[2J" in table
    export = await gateway.run_cli("usage", "--key", gateway.key, "--csv", "--where", "task-type=Reasoning")
    assert export.stdout.splitlines()[1].startswith('"mid","2",')


async def test_explain_prints_labels_decision_and_cost(gateway, history):
    output = (await gateway.run_cli("explain", history[0]["call_id"])).stdout
    for expected_text in (
        "summarization · complexity 1 · via heuristic",
        history[0]["reason"],
        "candidate",
        "answered",
        "saving $",
    ):
        assert expected_text in output
    missing = await gateway.run_cli("explain", "call_0")
    assert (missing.returncode, missing.stderr) == (1, "Error: There is no record of a call 'call_0'.\n")


async def test_explain_prints_why_an_attempt_was_skipped(reports):
    failure = {"reason": ERROR_REASON_PROVIDER_FAILED, "message": "$LOCAL_KEY is not set"}
    call = reports.make_call(routing={"attempts": [{"model": "mid", "skipped": True, "failure": failure}]})
    await reports.deliver(call)
    output = await reports.mesh.run_cli("explain", call.id, "--workspace", reports.workspace)
    assert "skipped: $LOCAL_KEY is not set" in output.stdout


async def test_draft_equal_to_current_configuration_changes_nothing(gateway, history):
    report = await request_what_if(gateway, make_draft(gateway))
    assert (report.calls, report.changed_calls, report.changes) == (17, 0, [])
    assert (
        report.draft_cost_nano_usd == report.cost_nano_usd == sum(Decimal(item["cost_usd"]) for item in history) * 10**9
    )


async def test_draft_policies_reroute_and_reject_calls(gateway, history, tmp_path):
    policies = [
        {"name": "best", "when": {"task_type": "summarization"}, "force_model": "large"},
        {"name": "no-tutor", "when": {"agent": "tutor"}, "block": True},
    ]
    report = await request_what_if(gateway, make_draft(gateway, policies=policies))
    assert (count_model_changes(report), report.changed_calls, report.refused_calls) == (
        {("small", "large"): 3, ("mid", ""): 2},
        5,
        2,
    )
    forced = next(item for item in report.changes if item.to_model)
    assert forced.draft_cost_nano_usd == 10 * forced.cost_nano_usd > 0

    (file := tmp_path / "draft.yaml").write_text(yaml.safe_dump(make_draft(gateway, policies=policies)))
    output = (await gateway.run_cli("whatif", file, "--workspace", "acme")).stdout
    assert "5 of 17 calls would change" in output
    assert "'no-tutor' blocks" in output


async def test_a_cost_cap_is_replayed(gateway, history):
    for cap, rejected_count in (("0.00001", 17), ("1", 0)):
        report = await request_what_if(gateway, make_draft(gateway, policies=[{"name": "cap", "max_cost_usd": cap}]))
        assert report.changed_calls == report.refused_calls == rejected_count


async def test_a_rollout_splits_runs_as_the_router_did(gateway, history):
    held_out = sum(routing["model"] == "large" for routing in history)
    assert 0 < held_out < 12
    for percent, expected in ((100, {("large", "small"): held_out}), (0, {("small", "large"): 12 - held_out})):
        document = make_draft(gateway)
        document["workspaces"][0]["keys"][-1]["rollout_percent"] = percent
        assert count_model_changes(await request_what_if(gateway, document)) == expected


async def test_a_new_price_changes_cost_and_no_model(gateway, history):
    models = [make_model("small", "simple", 1), make_model("mid", "medium", 6), make_model("large", "complex", 10)]
    report = await request_what_if(gateway, make_draft(gateway, models=models))
    (change,) = report.changes
    assert (report.changed_calls, change.to_model, change.draft_cost_nano_usd) == (0, "mid", 2 * change.cost_nano_usd)


async def test_an_unknown_price_is_not_shown_as_a_saving(gateway, history, tmp_path):
    document = make_draft(gateway)
    del document["workspaces"][0]["models"][2]["usd_per_mtok"]
    (file := tmp_path / "draft.yaml").write_text(yaml.safe_dump(document))
    output = (await gateway.run_cli("whatif", file, "--workspace", "acme")).stdout
    assert "on models with no known price" in output
    assert "Its price is unknown" in output
    assert "%" not in output


async def test_invalid_draft_is_rejected(gateway):
    for document, expected_message in (
        (make_draft(gateway, name="other"), "no workspace 'acme'"),
        (make_draft(gateway, flagship="huge"), "huge"),
    ):
        with pytest.raises(SteprouteError, match=expected_message):
            await request_what_if(gateway, document)
