"""The gate's spending limits, through a running mesh."""

import asyncio
from pathlib import Path

import pytest
import sqlalchemy as sa

from steproute.discovery.v1.discovery_pb2 import ListAgentReportsRequest
from steproute.discovery.v1.report_pb2 import CANDIDATE_STANDING_CONFIRMED, CANDIDATE_STANDING_DEMOTED
from steproute_services import discovery
from steproute_services.discovery.exploration import calls
from steproute_services.discovery.exploration.spending import OVER_SAVING_LIMIT, OVER_WORKSPACE_LIMIT
from steproute_services.storage.migrate import apply_migrations
from tests.harness.discovery import (
    WORKSPACE_MODELS,
    StepClient,
    build_model_config,
    fail_only_control,
    run_simulated_mesh,
)
from tests.system.launcher import launch_steproute

DOLLAR = 10**9


def count_tests(report):
    return sum(candidate.judged for candidate in report.candidates)


async def sum_exploration(step):
    agents = (await step.discovery.ListAgentReports(ListAgentReportsRequest())).agents
    return sum(agent.savings.exploration_nano_usd for agent in agents)


async def test_ten_tests_run_at_once_and_later_ones_cost_at_most_a_fifth_of_the_saving(tmp_path):
    # A low output limit keeps the worst case of a test near its cost.
    workspaces = {"acme": {"models": [build_model_config(name, max_output_tokens=100) for name in WORKSPACE_MODELS]}}
    async with run_simulated_mesh(tmp_path, workspaces) as running:
        step = StepClient(running, "acme", model="auto")
        report = await step.wait_for_report(lambda report: report.paused == OVER_SAVING_LIMIT)
        assert count_tests(report) == 10

    async with run_simulated_mesh(tmp_path, workspaces) as running:
        step = StepClient(running, "acme", model="auto", agent=step.agent)
        for _ in range(60):
            await step.send_calls(10)
            report = await step.get_report()
            if count_tests(report) > 10:
                assert 5 * report.savings.exploration_nano_usd <= report.savings.realised_nano_usd
        assert count_tests(report) > 20


async def test_initial_tests_of_all_agents_and_steps_share_five_dollars_a_day(tmp_path):
    prices = {"input": 500, "output": 2000}
    models = [
        build_model_config("sim-nano"),
        build_model_config("sim-flagship", usd_per_mtok=prices, max_output_tokens=100),
    ]
    workspaces = {"acme": {"models": models}}
    for _ in range(2):  # The second start has other agent names, and the same limit.
        async with run_simulated_mesh(tmp_path, workspaces) as running:
            # Distinct completions that both pass, so that each test also pays for the judge.
            running.models.fixed_completions["sim-nano"], running.models.judge = "Reworded.", fail_only_control
            steps = [StepClient(running, "acme", model="auto") for _ in range(12)]
            await asyncio.gather(
                *(step.wait_for_report(lambda report: report.paused == OVER_WORKSPACE_LIMIT) for step in steps)
            )
            assert 0 < await sum_exploration(steps[0]) <= 5 * DOLLAR


@pytest.mark.parametrize("requested_model", ["auto", "discover"])
async def test_exploration_leaves_nine_tenths_of_a_budget_to_real_calls(tmp_path, requested_model):
    budgets = [{"name": "small", "scope": "workspace", "limit_usd": 0.5}]
    models = [build_model_config(name, max_output_tokens=100) for name in WORKSPACE_MODELS]
    models[-1]["usd_per_mtok"] = {"input": 15, "output": 60}
    async with run_simulated_mesh(tmp_path, {"acme": {"budgets": budgets, "models": models}}) as running:
        step = StepClient(running, "acme", model=requested_model)
        await step.wait_for_report(lambda report: "BUDGET_EXCEEDED" in report.trouble)
        for _ in range(14):
            await step.send_calls(5)  # Asserts status 200.
        assert 0 < await sum_exploration(step) <= DOLLAR // 20


async def test_a_small_budget_lowers_the_output_limit_of_a_test_and_bounds_its_timeout(tmp_path, monkeypatch):
    monkeypatch.setattr(calls, "CALL_TIMEOUT_SECONDS", 2)
    budgets = [{"name": "small", "scope": "agent", "limit_usd": 0.4}]
    async with run_simulated_mesh(tmp_path, {"acme": {"budgets": budgets}}) as running:
        await StepClient(running, "acme", model="auto").wait_for_report(count_tests)
        running.models.block_models("sim-flagship")
        report = await StepClient(running, "acme", model="auto").wait_for_report(lambda report: report.trouble)
        assert 1024 * 20_000 < report.savings.exploration_nano_usd <= 4 * DOLLAR // 100


async def test_a_baseline_that_times_out_is_charged_its_worst_case(tmp_path, monkeypatch):
    monkeypatch.setattr(calls, "CALL_TIMEOUT_SECONDS", 0.3)
    async with run_simulated_mesh(tmp_path, {"acme": {}}) as running:
        running.models.block_models("sim-flagship")
        step = StepClient(running, "acme", model="auto")
        report = await step.wait_for_report(lambda report: report.trouble)
        output_nano_usd = 4096 * 20_000
        assert report.savings.exploration_nano_usd >= output_nano_usd


async def test_the_tables_of_the_first_release_open_with_their_state(tmp_path):
    async with run_simulated_mesh(tmp_path, {"acme": {}}) as running:
        step = StepClient(running, "acme")
        await step.confirm_model("sim-nano")
        await step.wait_for_ingestion()
        expected = await step.get_agent_report()

    # Copies the rows into tables that only migration 0001 has built.
    (path,) = tmp_path.rglob("discovery.db")
    (migrations := tmp_path / "released" / "discovery" / "migrations").mkdir(parents=True)
    Path(discovery.__file__).with_name("migrations").joinpath("0001_learned_state.py").copy_into(migrations)
    engine = sa.create_engine(f"sqlite:///{(released := tmp_path / 'released.db')}")
    with engine.connect() as connection:
        connection.exec_driver_sql("ATTACH ? AS current", (str(path),))
        apply_migrations(connection, migrations, "discovery")
        for table in ("workspaces", "agents", "steps", "calls", "outcomes"):
            name = f"discovery_{table}"
            columns = ", ".join(column["name"] for column in sa.inspect(connection).get_columns(name))
            connection.exec_driver_sql(f"INSERT INTO main.{name} SELECT {columns} FROM current.{name}")
        connection.commit()
    engine.dispose()
    released.replace(path)

    async with run_simulated_mesh(tmp_path, {"acme": {}}) as running:
        step = StepClient(running, "acme", agent=step.agent)
        assert await step.get_agent_report() == expected
        await step.wait_until_served_by("sim-nano")


async def test_up_says_what_the_gate_may_spend(tmp_path):
    async with launch_steproute(tmp_path, "--in-process") as running:
        output = " ".join(running.log.read_text().split())
    assert "first 10 tests, within $5 a day per workspace, then at most 20% of what the step has saved" in output


async def test_saving_limit_covers_the_audits_of_a_template_change_directly_after_confirmation(tmp_path):
    models = [build_model_config(name, max_output_tokens=100) for name in WORKSPACE_MODELS]
    workspaces = {"acme": {"models": models, "quality_gate": {"max_score_loss": 0.3, "audit_rate": 0}}}
    async with run_simulated_mesh(tmp_path, workspaces) as running:
        step = StepClient(running, "acme", model="auto")
        for _ in range(200):
            await step.send_calls(5)
            await asyncio.sleep(0.05)
            statuses = [candidate.standing for candidate in (await step.get_report()).candidates]
            if CANDIDATE_STANDING_CONFIRMED in statuses:
                break
        assert statuses == [CANDIDATE_STANDING_CONFIRMED]
        running.models.skills["sim-nano"] = 0
        for _ in range(30):
            if (await step.send_call(system="Be polite and brief, and sign with the shop name. " * 6))[
                "model"
            ] != "sim-nano":
                break
            await asyncio.sleep(0.15)
        assert (await step.fetch_candidate("sim-nano")).standing == CANDIDATE_STANDING_DEMOTED
        savings = (await step.get_report()).savings
        assert 5 * savings.exploration_nano_usd <= savings.realised_nano_usd
