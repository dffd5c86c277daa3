"""Run outcomes and unmatched outcomes, from the HTTP endpoint to the views and reports."""

import pytest
import pytest_asyncio

from steproute.analytics.v1 import analytics_pb2 as pb
from steproute.analytics.v1.analytics_pb2_grpc import AnalyticsServiceStub
from steproute.analytics.v1.records_pb2 import Signals
from tests.harness import start_mesh
from tests.providers import run_provider
from tests.sdk.workspace import build_config

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def mesh(tmp_path_factory):
    async with (
        run_provider("openai-compatible") as server,
        start_mesh(build_config(server, ()), tmp_path_factory.mktemp("mesh")) as started,
    ):
        outcomes = [
            {"run_id": "failed", "success": True, "score": 0.9},
            {"run_id": "failed", "success": False},
            {"run_id": "scored", "score": 1},
            {"run_id": "scored", "step_id": "draft", "score": 0.25},
            {"call_id": "lc_run--1", "retried": True},
            {"run_id": "failed", "step_id": "darft", "success": True},
            {"run_id": "missing", "success": True},
        ]
        assert (await started.http.post("/v1/outcomes", json=outcomes * 2)).json() == {"accepted": 14}
        for run_id in ("failed", "scored", "unreported"):
            response = await started.post_chat("Hello", agent="bot", run={"id": run_id}, step={"id": "draft"})
        await started.http.post("/v1/outcomes", json={"call_id": response.json()["id"], "success": True})
        yield started


async def test_a_run_has_its_worst_report_and_its_calls_are_not_graded_by_it(mesh):
    runs = await mesh.run_sql("SELECT run_id, success, score FROM runs ORDER BY run_id")
    assert [tuple(row.values()) for row in runs] == [
        ("failed", False, 0.9),
        ("scored", None, 1),
        ("unreported", None, None),
    ]
    grades = await mesh.run_sql("SELECT run_id, grade FROM call_outcomes ORDER BY run_id")
    assert [tuple(row.values()) for row in grades] == [("scored", "rejected"), ("unreported", "good")]

    analytics = mesh.create_stub(AnalyticsServiceStub)
    failed, scored = [await analytics.GetRun(pb.GetRunRequest(run_id=run_id)) for run_id in ("failed", "scored")]
    assert failed.run.outcome == Signals(success=False, score=0.9, good=False)
    assert not failed.steps[0].calls[0].HasField("outcome")
    assert scored.run.outcome == Signals(score=1, good=True)
    assert scored.steps[0].calls[0].outcome == Signals(score=0.25, good=False)


async def test_unmatched_outcomes_are_counted_once_and_shown_with_the_agents(mesh):
    analytics = mesh.create_stub(AnalyticsServiceStub)
    response = await analytics.ListUnmatchedOutcomes(pb.ListUnmatchedOutcomesRequest(agent="bot"))
    assert sorted((row.reason, row.agent, row.call_id, row.run_id, row.step_id) for row in response.outcomes) == [
        ("unknown_call", "", "lc_run--1", "", ""),
        ("unknown_run", "", "", "missing", ""),
        ("unknown_step", "bot", "", "failed", "darft"),
    ]
    assert (await analytics.ListUnmatchedOutcomes(pb.ListUnmatchedOutcomesRequest(agent="other"))).total_count == 2
    warning = (await mesh.run_cli("agents")).stderr
    assert "match no call, step or run: 3." in warning
    assert "unknown step: failed / darft" in warning


@pytest.mark.parametrize("score", [True, "1", 2, -1, 10**30])
async def test_an_invalid_score_is_rejected_by_name(mesh, score):
    response = await mesh.http.post("/v1/outcomes", json={"run_id": "failed", "score": score})
    assert response.status_code == 400
    assert "score must be" in response.json()["error"]["message"]
