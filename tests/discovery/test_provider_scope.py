"""Probes, baselines and judges reach only the providers that a call may reach, and its `notes` name them."""

import pytest
import pytest_asyncio

from tests.harness import wait_until
from tests.harness.discovery import StepClient, run_simulated_mesh

pytestmark = pytest.mark.asyncio(loop_scope="module")

NOTE_PREFIX = "prompt may be copied for a quality test to: "
ALIASES = {"south": {"standard": ["sim-mini"], "premium": ["sim-mid"]}, "best-south": {"standard": ["sim-mid"]}}
WORKSPACES = {
    "acme": {"aliases": ALIASES, "discovery": {"platform": True}},
    "restricted": {"policies": [{"name": "north-only", "deny_providers": ["south"]}]},
}


@pytest_asyncio.fixture(loop_scope="module")
async def running(tmp_path):
    async with run_simulated_mesh(tmp_path, WORKSPACES) as running:
        yield running


def list_test_providers(routing):
    return [note.removeprefix(NOTE_PREFIX) for note in routing["notes"] if note.startswith(NOTE_PREFIX)]


async def call_until_judged(running, step):
    """The distinct provider lists in the calls' notes."""
    provider_lists = set()
    # Equal completions would need no judge.
    running.models.fixed_completions = {"sim-nano": "One completion.", "sim-mini": "Another completion."}

    async def send_call():
        provider_lists.update(list_test_providers(await step.send_call()))
        return any(request.is_judge_request for request in running.models.requests)

    await wait_until(send_call)
    return provider_lists


@pytest.mark.parametrize("annotations", [{}, {"mode": "discover"}], ids=["gate", "discovery"])
async def test_tests_stay_in_the_alias_and_anchor_on_its_best_model(running, annotations):
    step = StepClient(running, "acme", model="cap:south", **annotations)
    assert await call_until_judged(running, step) == {"south"}
    assert (await step.get_report()).anchor == "sim-mid"
    assert {request.model for request in running.models.requests} <= {"sim-mini", "sim-mid"}


async def test_alias_with_no_better_model_is_never_copied(running):
    step = StepClient(running, "acme", model="cap:best-south")
    calls = await step.send_calls(35)
    await step.wait_for_ingestion()
    calls += await step.send_calls(35)
    assert not any(map(list_test_providers, calls))
    assert not any(request.is_judge_request or request.model == "sim-flagship" for request in running.models.requests)


@pytest.mark.parametrize(
    ("workspace", "model", "expected"),
    [
        ("acme", "auto", "north, south"),
        ("acme", "discover", "east (platform), north, south"),
        ("restricted", "auto", "north"),
    ],
)
async def test_note_lists_the_allowed_providers(running, workspace, model, expected):
    assert await call_until_judged(running, StepClient(running, workspace, model=model)) == {expected}


async def test_pin_has_no_note(running):
    assert list_test_providers(await StepClient(running, "acme", model="sim-mini").send_call()) == []
