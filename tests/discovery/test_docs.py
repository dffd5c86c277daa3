"""The examples in docs/learning.md and docs/run-outcomes.md."""

import json
import re
from pathlib import Path

import yaml
from click.testing import CliRunner

from steproute_services.cli import main
from tests.harness import wait_until
from tests.harness.discovery import StepClient, run_simulated_mesh

MANUAL = (Path(__file__).parents[2] / "docs" / "learning.md").read_text()


def find_examples(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)


async def test_configuration_call_outcome_and_command_examples_work(tmp_path):
    request, outcomes, *_ = map(json.loads, find_examples("json"))
    async with run_simulated_mesh(tmp_path, {"acme": yaml.safe_load("".join(find_examples("yaml")))}) as running:
        assert (await running.http.post("/v1/chat/completions", json=request)).json()["routing"]["basis"] == "anchor"
        assert (await running.http.post("/v1/outcomes", json=outcomes)).json() == {"accepted": 1}

        async def is_step_listed():
            return "classify" in (await running.run_cli("agents", "support-bot")).stdout

        await wait_until(is_step_listed)
        for line in find_examples("sh")[0].replace("MODEL", "sim-mid").splitlines():
            result = await running.run_cli(*line.partition("#")[0].split()[1:])
            assert result.returncode == 0, (line, result.stderr)
        assert re.fullmatch(r"support-bot has \$1[45]\.\d{4} of credit\.\n", result.stdout)


def test_replay_file_examples_work(tmp_path):
    *_, row, models = find_examples("json")
    (tmp_path / "results.jsonl").write_text(row)
    (tmp_path / "results.models.json").write_text(models)
    result = CliRunner().invoke(main, ["eval", "discovery", str(tmp_path / "results.jsonl"), "--trials", "1", "--json"])
    metrics = json.loads(result.output)
    assert (round(metrics["oracle_saving"], 6), metrics["served_match"]) == (0.9, 1)
    assert set(re.findall(r"(?m)^\| `(\w+_\w+)` \|", MANUAL.partition("## Replaying")[2])) <= metrics.keys()


async def test_run_outcome_examples_work(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "run-outcomes.md").read_text()
    outcome, workspace = map(yaml.safe_load, re.findall(r"```\w+\n(.*?)```", manual, re.DOTALL))
    async with run_simulated_mesh(tmp_path, {"acme": workspace}) as running:
        step = StepClient(running, "acme", model="auto", agent="support-bot")
        await step.send_call(run=outcome["run_id"])
        await step.post_json("outcomes", outcome)
        await step.wait_for_ingestion()
        assert "Run outcomes (20% control)" in (await running.run_cli("agents", "support-bot")).stdout
