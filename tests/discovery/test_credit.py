"""Platform credentials and credit, across a restart."""

from steproute.discovery.v1 import report_pb2 as pb
from steproute_services.discovery.accounts import OUT_OF_CREDIT
from steproute_services.router.credit import NO_CREDIT_NOTE
from tests.harness import wait_until
from tests.harness.discovery import HARD, StepClient, build_model_config, run_simulated_mesh

WORKSPACES = {"opted-in": {"discovery": {"platform": True}}, "own-keys": {}}


async def test_a_winner_on_platform_keys_draws_credit_until_it_runs_out_and_survives_a_restart(tmp_path):
    # With a low output limit a round reserves little, and a long prompt then uses up the credit in a few calls.
    guest = build_model_config("sim-guest", usd_per_mtok={"input": 1.4, "output": 1}, max_output_tokens=1000)
    platform = {"discovery_credit_usd": 0, "models": [guest]}
    async with run_simulated_mesh(tmp_path, WORKSPACES, platform) as running:
        step = StepClient(running, "opted-in", HARD)
        await step.wait_for_report(lambda report: report.paused == OUT_OF_CREDIT)
        assert {request.model for request in running.models.requests} == {"sim-flagship"}

        topped_up = await running.run_cli("agents", "top-up", step.agent, "0.3", "--workspace", "opted-in")
        assert "$0.3000" in topped_up.stdout, topped_up.stderr
        call = await step.wait_until_served_by("sim-guest")
        assert call["receipt"]["saving_usd"] == 0
        report = await step.wait_for_report(lambda report: report.savings.on_offer_nano_usd)
        assert (report.provider_to_connect, report.savings.realised_nano_usd) == ("east", 0)
        await step.confirm_model("sim-guest")

        own_keys_step = StepClient(running, "own-keys", HARD)
        assert [
            candidate.model
            for candidate in (await own_keys_step.wait_for_report(lambda report: report.candidates)).candidates
        ] == [
            "sim-nano",
            "sim-mini",
            "sim-mid",
        ]

    async with run_simulated_mesh(tmp_path, WORKSPACES, platform) as running:
        step = StepClient(running, "opted-in", HARD, agent=step.agent)
        assert (await step.get_report()).phase == pb.STEP_PHASE_CONFIRMED
        await step.wait_until_served_by("sim-guest")
        await step.wait_for_ingestion()
        initial_credit = (await step.get_agent_report()).credit_left_nano_usd
        # Each call costs about $0.02, so together they exceed the credit.
        calls = await step.send_calls(40, system="Be thorough. " * 4000)
        assert any(call["model"] == "sim-flagship" and NO_CREDIT_NOTE in call["notes"] for call in calls)

        async def exhaust_credit():
            calls.append(await step.send_call(system="Be thorough. " * 20_000))
            report = await step.get_report()
            return (report.serving, report.paused) == ("sim-flagship", OUT_OF_CREDIT)

        await wait_until(exhaust_credit)
        platform_cost = sum(round(call["cost_usd"] * 10**9) for call in calls if call["model"] == "sim-guest")
        assert 0 < platform_cost <= initial_credit

        async def is_settled():
            return (await step.get_agent_report()).credit_left_nano_usd == initial_credit - platform_cost

        await wait_until(is_settled)


async def test_a_billed_platform_attempt_draws_credit_although_a_fallback_answers(tmp_path):
    async with run_simulated_mesh(tmp_path, WORKSPACES) as running:
        step = StepClient(running, "opted-in", HARD)
        await step.wait_until_served_by("sim-guest")
        await step.confirm_model("sim-guest")
        await step.wait_for_ingestion()
        initial_credit = (await step.get_agent_report()).credit_left_nano_usd
        running.models.fixed_completions["sim-guest"] = ""

        call = await step.send_call()

        assert [attempt["model"] for attempt in call["attempts"]] == ["sim-guest", "sim-flagship"]
        query = f"SELECT input_tokens, output_tokens FROM calls WHERE call_id = '{call['call_id']}' AND finished"
        [usage] = await wait_until(lambda: running.run_sql(query))
        fallback_cost = int(usage["input_tokens"]) * 5000 + int(usage["output_tokens"]) * 20_000
        platform_cost = round(call["cost_usd"] * 10**9) - fallback_cost
        assert platform_cost > 0

        async def is_settled():
            return (await step.get_agent_report()).credit_left_nano_usd == initial_credit - platform_cost

        await wait_until(is_settled)
