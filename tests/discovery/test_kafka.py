from steproute.discovery.v1.report_pb2 import CANDIDATE_STANDING_DEMOTED
from tests.harness.discovery import StepClient, get_candidate, run_simulated_mesh


async def test_calls_and_outcomes_that_come_through_kafka_confirm_and_demote(tmp_path, kafka):
    async with run_simulated_mesh(tmp_path, {"acme": {}}, kafka=kafka) as running:
        step = StepClient(running, "acme")
        await step.confirm_model("sim-nano")
        await step.report_outcomes(await step.send_calls(12), verdict="rejected")
        await step.wait_for_report(
            lambda report: get_candidate(report, "sim-nano").standing == CANDIDATE_STANDING_DEMOTED, send_calls=False
        )
