"""Assertions on the runs and outcomes that an agent left in the mesh."""

import asyncio
import os
import re

from steproute.analytics.v1.analytics_pb2 import GetRunRequest, ListCallsRequest, ListRunsRequest
from steproute.analytics.v1.analytics_pb2_grpc import AnalyticsServiceStub
from steproute.analytics.v1.reports_pb2 import Filter
from tests.harness import wait_until
from tests.sdk.consumers import ROOT

RUN_COUNT = 20
DELEGATION_TREE = {"plan": ("", 2), "search": ("plan", 2), "quote": ("search", 1), "check": ("plan", 1)}
"""`plan` runs `search` and `check` as parallel tools, and `search` runs `quote`."""


async def assert_trees(gateway, expected_tree, run_count=RUN_COUNT, agent="default"):
    """Assert that `run_count` runs have the last step of `expected_tree`, and each its (parent, call count) by step."""
    analytics = gateway.create_stub(AnalyticsServiceStub)
    runs = (await analytics.ListRuns(ListRunsRequest(filter=Filter(where={"step_id": list(expected_tree)[-1]})))).runs
    assert [(run.agent, run.declared, run.errors) for run in runs] == [(agent, True, 0)] * run_count
    for run in runs:
        steps = (await analytics.GetRun(GetRunRequest(run_id=run.run_id))).steps
        assert {step.step_id: (step.parent_step_id, len(step.calls)) for step in steps} == expected_tree


async def assert_outcomes(gateway, step_id, expected_signals):
    """Wait until the calls of `step_id`, oldest first, have `expected_signals`. Return their ids."""
    analytics = gateway.create_stub(AnalyticsServiceStub)

    async def check_outcomes():
        calls = (await analytics.ListCalls(ListCallsRequest(filter=Filter(where={"step_id": step_id})))).calls[::-1]
        assert [
            {field.name: value for field, value in call.outcome.ListFields() if field.name != "good"} for call in calls
        ] == expected_signals
        return [call.call_id for call in calls]

    return await wait_until(check_outcomes)


def read_recipe(gateway, section):
    """Return the first program under the heading `section` of docs/frameworks.md, with `gateway`'s URL."""
    text = (ROOT / "docs/frameworks.md").read_text().split(f"\n## {section}\n")[1]
    recipe = re.search(r"^```(?:python|typescript)\n(.*?)^```", text, re.M | re.S)[1]
    return recipe.replace("http://127.0.0.1:8080", gateway.http_url)


async def run_program(gateway, *command):
    """Run `command` with `gateway`'s URL and key, and return its output. It must print no warning."""
    variables = {"STEPROUTE_URL": gateway.http_url, "STEPROUTE_KEY": gateway.key, "PYTHONPATH": f"{ROOT}/sdk/python"}
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*command, env=os.environ | variables, stdout=pipe, stderr=pipe)
    stdout, stderr = await process.communicate()
    assert (process.returncode, stderr.decode()) == (0, "")
    return stdout.decode()
