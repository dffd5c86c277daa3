"""Control runs, reversions and the search on whole runs, through a running mesh."""

import asyncio
import itertools

import pytest
import pytest_asyncio

from steproute.discovery.v1 import report_pb2 as pb
from steproute.discovery.v1.discovery_pb2 import PinStepRequest, ResetStepRequest
from steproute_services.cli.run_output import print_run_comparison
from steproute_services.demo.tickets import Ticket
from steproute_services.routing.run_assignment import is_control_run
from tests.harness import wait_until
from tests.harness.discovery import EASY, MEDIUM, StepClient, get_candidate, run_simulated_mesh

pytestmark = pytest.mark.asyncio(loop_scope="module")

CONTROL_PERCENT = 40
WORKSPACES = {
    "acme": {
        "quality_gate": {"control_percent": CONTROL_PERCENT},
        "discovery": {"confirm": False},
        "agents": [{"name": "looper", "max_score_loss": 0.2, "control_percent": 1}],
    }
}
RUN_IDS = (f"run-{number}" for number in itertools.count())


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def running(tmp_path_factory):
    async with run_simulated_mesh(
        tmp_path_factory.mktemp("running"), WORKSPACES, {"workspace_credit_cap_usd": 1000}
    ) as running:
        yield running


def create_run_id(*, control):
    return next(run_id for run_id in RUN_IDS if is_control_run(run_id, CONTROL_PERCENT) == control)


async def wait_for_model(step, model, *, control):
    async def check_model():
        call = await step.send_call(run=create_run_id(control=control))
        assert call["model"] == model
        return call

    return await wait_until(check_model)


async def start_comparison(step):
    call = await step.send_call(run=next(RUN_IDS))
    await step.post_json("outcomes", {"run_id": call["run_id"], "success": True})
    await step.wait_for_ingestion()
    assert (await step.get_agent_report()).HasField("runs")


async def run_until(step, execute_run, condition):
    """Execute and report batches of runs until `condition` holds for the agent's comparison, and return that."""
    for _ in range(40):
        run_ids = list(itertools.islice(RUN_IDS, 16))
        results = await asyncio.gather(*map(execute_run, run_ids))
        outcomes = [{"run_id": run_id, "success": result} for run_id, result in zip(run_ids, results, strict=True)]
        await step.post_json("outcomes", outcomes)
        await step.wait_for_ingestion()
        if condition(comparison := (await step.get_agent_report()).runs):
            return comparison
    raise AssertionError(comparison)


@pytest.mark.parametrize("model", ["discover", "auto"])
async def test_control_runs_stay_on_the_anchor_once_a_run_outcome_is_reported(running, model):
    step = StepClient(running, "acme", model=model)
    await wait_for_model(step, "sim-nano", control=True)
    await start_comparison(step)
    call = await wait_for_model(step, "sim-flagship", control=True)
    assert "control run: it stays on the anchors" in call["notes"]
    assert (await step.send_call(run=create_run_id(control=False)))["model"] == "sim-nano"
    pinned_call = await step.send_call(run=create_run_id(control=True), body={"model": "sim-mini"})
    assert pinned_call["model"] == "sim-mini"


async def test_operator_pin_also_serves_control_runs(running):
    step = StepClient(running, "acme")
    await step.wait_until_served_by("sim-nano")
    await start_comparison(step)
    await step.discovery.PinStep(PinStepRequest(**step.names, model="sim-mid"))
    await wait_for_model(step, "sim-mid", control=True)


async def test_early_late_and_repeated_reports_count_each_run_once_at_its_lowest_score(running):
    step = StepClient(running, "acme")
    await step.wait_until_served_by("sim-nano")
    await start_comparison(step)
    await wait_for_model(step, "sim-flagship", control=True)
    early, late = create_run_id(control=True), create_run_id(control=True)
    await step.post_json("outcomes", {"run_id": early, "score": 0.8})
    await step.wait_for_ingestion()
    calls = [await step.send_call(run=run_id) for run_id in (early, late, late)]
    for score in (0.9, 0.4, 0.9, 0.4):
        await step.post_json("outcomes", {"run_id": late, "score": score})
        await step.wait_for_ingestion()
    control = (await step.get_agent_report()).runs.control
    assert (control.runs, control.score.value) == (2, pytest.approx(0.6))
    assert control.mean_cost_nano_usd == pytest.approx(sum(call["cost_usd"] for call in calls) * 1e9 / 2, abs=1)


async def test_earlier_harmful_change_is_reverted_and_the_latest_keeps_its_saving(running, capsys):
    harmful, harmless = (StepClient(running, "acme", task, agent="two-steps") for task in (EASY, MEDIUM))
    await harmful.wait_until_served_by("sim-nano")
    await start_comparison(harmful)
    await wait_for_model(harmless, "sim-mini", control=False)

    async def execute_run(run_id):
        await harmless.send_call(run=run_id)
        return (await harmful.send_call(run=run_id))["model"] != "sim-nano"

    comparison = await run_until(harmful, execute_run, lambda runs: runs.reversions)
    assert [item.candidate for item in comparison.reversions] == ["sim-mini"]
    await run_until(harmful, execute_run, lambda runs: runs.reversions[0].candidate == "sim-nano")
    comparison = await run_until(harmful, execute_run, lambda runs: runs.HasField("score_difference"))
    assert len(comparison.reversions) == 1
    assert comparison.score_difference.low < comparison.score_difference.value == 0 < comparison.score_difference.high
    assert 0 < comparison.routed.mean_cost_nano_usd < comparison.control.mean_cost_nano_usd
    await wait_for_model(harmful, "sim-flagship", control=False)
    await wait_for_model(harmless, "sim-mini", control=False)

    report = await harmful.get_report()
    assert (report.serving, report.phase) == ("sim-flagship", pb.STEP_PHASE_ANCHORED)
    assert get_candidate(report, "sim-nano").outcomes == 0
    assert "sim-nano" not in {scenario.model for scenario in report.scenarios}
    print_run_comparison(comparison)
    assert f"Reverted sim-nano on {EASY.step_id}. Runs that it served scored 1.00 below" in capsys.readouterr().out

    await harmful.discovery.ResetStep(ResetStepRequest(**harmful.names))
    await wait_for_model(harmful, "sim-nano", control=False)


async def test_long_tool_loop_is_searched_on_whole_runs(running):
    step = StepClient(running, "acme", MEDIUM, agent="looper")
    await step.wait_until_served_by("sim-mini")
    await start_comparison(step)

    async def execute_run(run_id):
        messages, models = MEDIUM.build_messages(Ticket.from_number(next(step.numbers))), []
        for turn in range(5):
            models.append((await step.send_call(run=run_id, body={"messages": messages}))["model"])
            tool_call = {"id": f"call-{turn}", "type": "function", "function": {"name": "read", "arguments": "{}"}}
            messages += [
                {"role": "assistant", "tool_calls": [tool_call]},
                {"role": "tool", "tool_call_id": tool_call["id"], "content": messages[1]["content"]},
            ]
        assert len(set(models)) == 1
        return models[0] != "sim-mini"

    def list_statuses(runs):
        return {group.name: group.status for search in runs.searches for group in search.groups}

    comparison = await run_until(step, execute_run, lambda runs: "selected" in list_statuses(runs).values())
    assert list_statuses(comparison) == {"(anchor)": "", "sim-mini": "lower_score", "sim-mid": "selected"}
    await wait_for_model(step, "sim-mid", control=False)
    assert (await step.get_report()).serving == "sim-mid"
