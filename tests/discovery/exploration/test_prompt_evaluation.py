"""`agents evaluate`, and the judge's calls within it, through a running mesh."""

import itertools
import json
import re
from pathlib import Path

import pytest
import pytest_asyncio

from steproute.common.v1.annotations_pb2 import Annotations, Step
from steproute.common.v1.conversation_pb2 import ROLE_USER, Message, Prompt
from steproute.discovery.v1.discovery_pb2 import EvaluatePromptRequest, ResetStepRequest
from steproute_services.common.errors import SteprouteError
from steproute_services.demo.tickets import Ticket, parse_prompt
from steproute_services.discovery.exploration import judge
from tests.harness.discovery import (
    EASY,
    MEDIUM,
    WORKSPACE_MODELS,
    StepClient,
    build_model_config,
    get_candidate,
    run_simulated_mesh,
)

pytestmark = pytest.mark.asyncio(loop_scope="module")

MANUAL = (Path(__file__).parents[3] / "docs" / "evaluate.md").read_text()
RUBRIC = "Never promise a refund."
WORKSPACES = {
    "acme": {
        "agents": [{"name": "strict", "rubric": RUBRIC}],
        "aliases": {"south": {"standard": ["sim-mini"], "premium": ["sim-mid"]}},
    },
    "mid-judge": {"quality_gate": {"judge": "sim-mid"}},
    "restricted": {
        "quality_gate": {"judge": "sim-mid"},
        "policies": [{"name": "north-only", "when": {"key": ["test"]}, "deny_providers": ["south"]}],
    },
    "deployed": {
        "models": [
            build_model_config("sim-flagship"),
            build_model_config("sim-mid"),
            build_model_config("sim-mini", provider="", deployments=[{"provider": "south"}, {"provider": "north"}]),
        ],
        "policies": [{"name": "north-only", "deny_providers": ["south"]}],
    },
    "text-only": {"models": [build_model_config(name, capabilities=[]) for name in WORKSPACE_MODELS]},
    "tolerant": {"quality_gate": {"max_score_loss": 0.1, "audit_rate": 1}},
    "capped": {"quality_gate": {"daily_budget_usd": 0.0001}},
    "budgeted": {"budgets": [{"name": "small", "scope": "key", "limit_usd": 0.005}]},
}
TICKET_NUMBERS = itertools.count(1)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def module_mesh(tmp_path_factory):
    platform = {"workspace_credit_cap_usd": 1000}
    async with run_simulated_mesh(tmp_path_factory.mktemp("running"), WORKSPACES, platform) as running:
        yield running


@pytest.fixture
def running(module_mesh):
    yield module_mesh
    module_mesh.models.restore_defaults()


@pytest.fixture
def judge_bodies(running):
    """The request bodies that judges receive."""
    bodies, generate_completion = [], running.models.generate_completion

    def record_body(model, body):
        if body["messages"][0]["content"].startswith(judge.INSTRUCTIONS):
            bodies.append(body)
        return generate_completion(model, body)

    running.models.generate_completion = record_body
    yield bodies
    del running.models.generate_completion


def build_request(step, **fields):
    text = step.task.build_messages(Ticket.from_number(next(TICKET_NUMBERS)))[-1]["content"]
    annotations = Annotations(agent=step.agent, step=Step(id=step.task.step_id))
    return EvaluatePromptRequest(
        prompt=Prompt(messages=[Message(role=ROLE_USER, text=text)]), annotations=annotations, **fields
    )


async def evaluate_prompts(step, count, **fields):
    """Return the last response."""
    return [await step.discovery.EvaluatePrompt(build_request(step, **fields)) for _ in range(count)][-1]


async def test_command_estimates_first_and_its_result_serves_live_calls(running, tmp_path):
    step = StepClient(running, "acme", MEDIUM)
    rows = [{"messages": MEDIUM.build_messages(Ticket.from_number(number))} for number in range(12)]
    (file := tmp_path / "prompts.jsonl").write_text("\n".join(map(json.dumps, rows + rows)))
    arguments = ("agents", "evaluate", step.agent, MEDIUM.step_id, file, "--workspace", "acme", "--as-key", "test")

    declined = await running.run_cli(*arguments, stdin="n\n")
    assert (declined.returncode, running.models.requests) == (1, [])
    assert "Prompts     12, which may be sent to north, south" in declined.stderr

    accepted = await running.run_cli(*arguments, "--yes")
    assert accepted.returncode == 0, accepted.stderr
    assert "sim-mini serves" in accepted.stdout
    agent = await step.get_agent_report()
    assert agent.spent_today_nano_usd == agent.savings.exploration_nano_usd > 0
    assert agent.credit_left_nano_usd < 5 * 10**9
    await step.wait_until_served_by("sim-mini")


async def test_documented_file_and_command_work(running, tmp_path):
    rows, command = re.findall(r"```\w+\n(.*?)```", MANUAL, re.DOTALL)
    (file := tmp_path / "prompts.jsonl").write_text(rows)
    result = await running.run_cli(*command.replace(file.name, str(file)).split()[1:], "--workspace", "acme")
    assert (result.returncode, result.stderr.splitlines()[-1]) == (0, "Graded 2 of 2 prompts.")


async def test_prompt_counts_once_until_the_step_is_reset(running):
    step = StepClient(running, "acme")
    request = build_request(step)
    assert (await step.discovery.EvaluatePrompt(request)).graded
    request_count = len(running.models.requests)
    assert (await step.discovery.EvaluatePrompt(request)).duplicate
    assert len(running.models.requests) == request_count
    await step.discovery.ResetStep(ResetStepRequest(**step.names))
    assert (await step.discovery.EvaluatePrompt(request)).graded


@pytest.mark.parametrize(
    ("workspace", "model", "expected"),
    [
        ("acme", "cap:south", {"sim-mini", "sim-mid"}),
        ("restricted", "", {"sim-nano", "sim-flagship"}),
        ("deployed", "", {"sim-mini", "sim-flagship"}),
    ],
)
async def test_alias_and_policies_of_the_key_bound_candidates_and_judge(running, workspace, model, expected):
    response = await evaluate_prompts(StepClient(running, workspace, MEDIUM), 3, model=model)
    assert {request.model for request in running.models.requests} == expected
    assert {response.estimate.anchor, response.estimate.judge, *response.estimate.candidates} == expected


@pytest.mark.parametrize(("workspace", "cause"), [("capped", "daily budget"), ("budgeted", "BUDGET_EXCEEDED")])
async def test_limits_of_live_exploration_apply(running, workspace, cause):
    response = await evaluate_prompts(StepClient(running, workspace), 1)
    assert cause in response.step.paused + response.step.trouble
    assert (response.graded, running.models.requests) == (False, [])


async def test_invalid_requests_are_rejected(running):
    step = StepClient(running, "acme")
    await evaluate_prompts(step, 1)
    for fields, cause in (
        ({"key": "missing"}, "no key 'missing'"),
        ({"model": "sim-mid"}, "anchor is sim-flagship, not sim-mid"),
        ({"model": "sim-giant"}, "sim-giant"),
        ({"annotations": Annotations(agent="a\0")}, "agent must have"),
    ):
        request = build_request(step)
        request.MergeFrom(EvaluatePromptRequest(**fields))
        with pytest.raises(SteprouteError, match=cause):
            await step.discovery.EvaluatePrompt(request)


async def test_equal_completions_need_no_judge(running):
    step = StepClient(running, "acme", EASY)
    report = (await evaluate_prompts(step, 6)).step
    assert report.serving == "sim-nano"
    # Only the first round, which grades the anchor alone.
    assert sum(request.is_judge_request for request in running.models.requests) == 1


@pytest.mark.parametrize(
    ("workspace", "expected_judge", "has_warning"), [("acme", "sim-flagship", False), ("mid-judge", "sim-mid", True)]
)
async def test_report_names_the_judge_and_warns_of_a_lower_tier(running, workspace, expected_judge, has_warning):
    report = (await evaluate_prompts(StepClient(running, workspace, MEDIUM), 2)).step
    assert list(report.judges) == [expected_judge]
    assert ("sim-mid, of a lower tier than the anchor sim-flagship" in report.judge_warning) == has_warning


async def test_configured_judge_has_no_substitute_if_it_fails(running):
    running.models.judge = lambda _: "No grades."
    response = await evaluate_prompts(StepClient(running, "mid-judge"), 1)
    assert response.failed
    assert [request.model for request in running.models.requests if request.is_judge_request] == ["sim-mid"]


async def test_judge_that_rejects_the_schema_is_retried_without_it(running, judge_bodies):
    def reject_schema(document):
        if "response_format" in judge_bodies[-1]:
            raise ValueError
        return json.dumps(dict.fromkeys(json.loads(document)["answers"], "bad"))

    running.models.judge = reject_schema
    assert (await evaluate_prompts(StepClient(running, "mid-judge"), 1)).graded
    assert ["response_format" in body for body in judge_bodies] == [True, False]


async def test_judge_gets_its_agents_rubric_and_a_schema_if_supported(running, judge_bodies):
    await evaluate_prompts(StepClient(running, "acme", agent="strict"), 1)
    await evaluate_prompts(StepClient(running, "text-only", agent="strict"), 1)
    strict, text_only = judge_bodies
    assert RUBRIC in strict["messages"][0]["content"]
    labels = strict["response_format"]["json_schema"]["schema"]["required"]
    assert len(labels) == 2
    assert all(label in json.dumps(strict["messages"][-1]) for label in labels)
    assert (text_only["messages"][0]["content"], text_only.get("response_format")) == (judge.INSTRUCTIONS, None)


async def test_report_describes_a_cascade_and_its_audits(running, monkeypatch):
    generate_completion = running.models.generate_completion

    def fail_a_fifth_of_tickets(model, body):
        completion = generate_completion(model, body)
        remainder = {"sim-nano": 1, "sim-mini": 3}.get(model)
        is_wrong = remainder and parse_prompt(body["messages"][-1]["content"])[1].number % 5 == remainder
        return "A wrong completion." if is_wrong else completion

    monkeypatch.setattr(running.models, "generate_completion", fail_a_fifth_of_tickets)
    step, cascade_id = StepClient(running, "tolerant"), "sim-nano+sim-mini>sim-mid"
    report = (await evaluate_prompts(step, 70)).step
    candidate = get_candidate(report, cascade_id)
    assert (report.serving, report.max_score_loss, report.audits.count) == (cascade_id, 0.1, 0)
    assert -0.1 <= candidate.score_difference_low < candidate.score_difference == 0 < candidate.score_difference_high
    assert candidate.cascade.agreement_rate == pytest.approx(0.6, abs=0.05)
    assert not candidate.cascade.HasField("mean_added_latency_ms")
    assert (report.scenarios[-1].model, report.scenarios[-1].confirmed) == (cascade_id, True)

    calls = [await step.send_call() for _ in range(5)]
    report = await step.wait_for_report(
        lambda report: report.audits.count and get_candidate(report, cascade_id).cascade.served_calls == 5,
        send_calls=False,
    )
    cascade = get_candidate(report, cascade_id).cascade
    assert (cascade.agreement_rate, report.audits.losses) == (0.6, 0)
    assert cascade.mean_served_cost_nano_usd == pytest.approx(sum(call["cost_usd"] for call in calls) * 1e9 / 5, abs=1)
    shown = await running.run_cli("agents", "show", step.agent, "--workspace", "tolerant")
    assert "its members agree on 60% of 5 calls" in shown.stdout
