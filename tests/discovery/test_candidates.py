"""Cascades, thinking budgets and triggered audits, through a running mesh."""

import asyncio
import json

import pytest
import pytest_asyncio

from steproute.discovery.v1 import report_pb2 as pb
from steproute_services.demo.tickets import parse_prompt
from tests.harness.discovery import EASY, StepClient, build_model_config, get_candidate, run_simulated_mesh

pytestmark = pytest.mark.asyncio(loop_scope="module")

GATE = {"quality_gate": {"max_score_loss": 0.15, "audit_rate": 0}}
THINKING_MODEL = build_model_config("sim-mini", quirks={"thinking": {"high": "high"}})
WORKSPACES = {
    "acme": {"agents": [{"name": "lenient", "max_score_loss": 0.15}], "quality_gate": {"audit_rate": 0}},
    "cascading": {"models": list(map(build_model_config, ("sim-nano", "sim-mini", "sim-flagship"))), **GATE},
    "thinking": {"models": [THINKING_MODEL, build_model_config("sim-flagship")], **GATE},
}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def module_mesh(tmp_path_factory):
    async with run_simulated_mesh(tmp_path_factory.mktemp("running"), WORKSPACES) as running:
        yield running


@pytest.fixture
def running(module_mesh):
    yield module_mesh
    module_mesh.models.restore_defaults()


def make_wrong(running, monkeypatch, is_wrong):
    """Make each model return its own name for the tickets on which `is_wrong(model, ticket, request)` holds."""
    generate_completion = running.models.generate_completion

    def generate_faulty_completion(model, request):
        match = model != "sim-flagship" and parse_prompt(request["messages"][-1]["content"])
        return model if match and is_wrong(model, match[1], request) else generate_completion(model, request)

    monkeypatch.setattr(running.models, "generate_completion", generate_faulty_completion)


async def test_changed_template_demotes_a_wrong_model_within_thirty_calls_without_outcomes(running):
    step = StepClient(running, "acme", agent="lenient")
    report = await step.wait_for_report(lambda report: report.phase == pb.STEP_PHASE_CONFIRMED)
    assert get_candidate(report, "sim-nano").judged < 50
    await step.wait_for_ingestion()
    running.models.skills["sim-nano"] = 0
    for _ in range(30):
        if (call := await step.send_call(system="Entirely new instructions."))["model"] != "sim-nano":
            break
        await asyncio.sleep(0.15)
    assert call["is_correct"]
    assert (await step.fetch_candidate("sim-nano")).standing == pb.CANDIDATE_STANDING_DEMOTED


async def test_equal_completions_are_no_evidence_while_the_judge_fails(running):
    running.models.judge, running.models.skills["sim-nano"] = lambda document: "No grades.", 0
    step = StepClient(running, "acme", model="auto")
    await step.wait_for_report(lambda report: report.trouble)
    running.models.skills["sim-nano"] = 1

    def has_judged_equal_completions():
        documents = [json.loads(request.text) for request in running.models.requests if request.is_judge_request]
        return any(len(document["answers"]) == 2 for document in documents)  # one completion and the control

    report = await step.wait_for_report(lambda _: has_judged_equal_completions())
    assert get_candidate(report, "sim-nano").judged == 0
    running.models.judge = None
    await step.wait_for_report(lambda report: get_candidate(report, "sim-nano").judged)


async def test_two_models_that_err_on_different_prompts_serve_as_a_cascade(running, monkeypatch):
    remainders = {"sim-nano": 0, "sim-mini": 1}
    make_wrong(running, monkeypatch, lambda model, ticket, _: ticket.number % 3 == remainders[model])
    step = StepClient(running, "cascading", EASY)
    report = await step.wait_for_report(lambda report: report.phase == pb.STEP_PHASE_CONFIRMED)
    assert report.serving == "sim-nano+sim-mini>sim-flagship"
    await step.wait_for_ingestion()
    calls = await step.send_calls(6)
    assert all(call["is_correct"] for call in calls)
    assert {call["model"] for call in calls} == {"sim-nano", "sim-flagship"}


async def test_thinking_budget_is_a_candidate_unless_the_caller_sets_one(running, monkeypatch):
    make_wrong(running, monkeypatch, lambda model, ticket, request: request.get("reasoning_effort") != "high")
    step = StepClient(running, "thinking")
    call = await step.wait_until_served_by("sim-mini")
    assert (call["thinking"], call["is_correct"]) == ("high", True)
    await step.send_call(body={"reasoning_effort": "low"})
    await step.wait_for_report(lambda report: len(report.candidates) == 1, send_calls=False)
