"""Runs the programs and commands of docs/tutorial.md, in order, against the demo."""

import asyncio
import os
import re
import shlex
import sys
from pathlib import Path

from tests.harness import wait_until
from tests.harness.meshes import STEPROUTE_COMMAND

TUTORIAL = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()


def read_code_blocks(language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", TUTORIAL)


def assert_contains_sample(output, sample):
    assert set(sample.splitlines()) - {"..."} <= set(output.splitlines()), output


async def run_command(command, directory, env):
    program, *arguments = shlex.split(command)
    executable = {"python": [sys.executable], "steproute": STEPROUTE_COMMAND}[program]
    process = await asyncio.create_subprocess_exec(
        *executable, *arguments, cwd=directory, env=env, stdout=asyncio.subprocess.PIPE
    )
    stdout, _ = await process.communicate()
    assert process.returncode == 0, command
    return stdout.decode()


async def test_tutorial_ends_with_a_confirmed_saving(tmp_path):
    options = ["--demo", "--in-process", "--http-port", "0", "--grpc-port", "0"]
    demo = await asyncio.create_subprocess_exec(
        *STEPROUTE_COMMAND, "up", *options, cwd=tmp_path, stdout=asyncio.subprocess.PIPE
    )
    try:
        demo_output = (await demo.stdout.readuntil(b"agents show support-bot\n")).decode()
        assert "Steproute is ready" in demo_output
        url = re.search(r"(http://\S+)/#key=", demo_output)[1]
        assignments = shlex.split(re.search(r"export (STEPROUTE_KEY=.*)", demo_output)[1])
        env = os.environ | dict(assignment.split("=", 1) for assignment in assignments) | {"no_proxy": "*"}
        file_names = re.findall(r"as `(\w+\.py)`:", TUTORIAL)
        for file_name, source in zip(file_names, read_code_blocks("python"), strict=True):
            (tmp_path / file_name).write_text(source.replace("http://127.0.0.1:8080", url))
        first_call_command, agent_command, report_command, usage_command = read_code_blocks("sh")
        agent_sample, report_sample = read_code_blocks("text")

        first_call_output = await run_command(first_call_command, tmp_path, env)
        assert re.search(r"(?m)^sim-nano .*'baseline': 'sim-flagship'", first_call_output)
        assert_contains_sample(await run_command(agent_command, tmp_path, env), agent_sample)

        async def read_complete_report():
            report = await run_command(report_command, tmp_path, env)
            assert_contains_sample(report, report_sample)
            return report

        assert re.search(r"sim-nano +confirmed", await wait_until(read_complete_report))
        usage = await run_command(usage_command, tmp_path, env)
        assert float(re.search(r"(?m)^total +400 .* \$(\S+)$", usage)[1]) > 0, "net saving"
    finally:
        if demo.returncode is None:
            demo.terminate()
        await demo.wait()
