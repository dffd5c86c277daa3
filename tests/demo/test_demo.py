import asyncio
import re
import shlex
import signal

import httpx

from tests.harness import run_steproute, wait_until
from tests.harness.meshes import STEPROUTE_COMMAND


async def test_demo_prints_every_stage_and_its_suggested_commands_work(tmp_path):
    data = tmp_path / "data"
    options = ["--demo", "--in-process", "--data-dir", str(data), "--http-port", "0", "--grpc-port", "0"]
    demo = await asyncio.create_subprocess_exec(*STEPROUTE_COMMAND, "up", *options, stdout=asyncio.subprocess.PIPE)
    try:
        output = (await demo.stdout.readuntil(b"agents show support-bot\n")).decode()
        assert "simulated" in output.splitlines()[0]
        _, first, settled, _, others, regressed, cascaded = re.split(r"\n\d\. ", output)
        tables = [
            dict(re.findall(r"(?m)^(\w+) +\w+ +(sim-\w+) +\$0\.\d+", part)) for part in (first, settled, regressed)
        ]
        assert list(tables[0].values()) == ["sim-flagship"] * 4
        assert list(tables[1].values()) == ["sim-nano", "sim-mini", "sim-flagship", "sim-guest"]
        assert tables[2] == tables[1] | {"triage": "sim-mini"}
        assert "fell back" in others
        cascade_calls = re.findall(r"(?m)^(agreed|escalated) +sim-\w+ +\$0\.\d+ +yes", cascaded)
        assert sorted(cascade_calls) == ["agreed"] * 3 + ["escalated"] * 2, cascaded

        url, key = re.search(r"(http://127\.0\.0\.1:\d+)/#key=(\S+)", output).groups()
        async with httpx.AsyncClient(trust_env=False) as client:
            assert (await client.get(f"{url}/v1/models", headers={"x-api-key": key})).is_success
        exported, route, show = (shlex.split(line)[1:] for line in output.splitlines()[-3:])
        env = dict(pair.split("=", 1) for pair in exported)
        assert "simulated answer" in (await run_steproute(*route, env=env)).stdout
        assert re.search(r"sim-nano +demoted", (await run_steproute(*show, env=env)).stdout)
        assert "research-bot" in (await run_steproute("agents", env=env)).stdout

        async def has_recorded_all_call_kinds():
            query = "SELECT uniq(team) >= 3 AND uniq(status) >= 3 AND countIf(cohort = 'holdout') > 0 AS yes FROM calls"
            return re.search("1|true", (await run_steproute("sql", query, "--json", env=env)).stdout)

        await wait_until(has_recorded_all_call_kinds)
    finally:
        if demo.returncode is None:
            demo.send_signal(signal.SIGTERM)
        await demo.wait()
    assert demo.returncode == 0


async def test_demo_rejects_a_nonempty_directory_without_changing_it(tmp_path):
    (existing_file := tmp_path / "admin.db").write_text("mine")
    result = await run_steproute("up", "--demo", "--data-dir", tmp_path)
    assert (result.returncode, existing_file.read_text()) == (1, "mine")
    assert "is not empty" in result.stderr
