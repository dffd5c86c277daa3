"""Inferred steps and coding agents' sessions, through the mesh."""

import pytest
import pytest_asyncio

from steproute.common.v1.conversation_pb2 import ROLE_SYSTEM, ROLE_USER, Message, Prompt
from steproute_services.discovery.persistence import unit_of_work
from steproute_services.router.identity import compute_fingerprint
from tests.harness import wait_until
from tests.harness.discovery import EASY, StepClient, run_simulated_mesh

pytestmark = pytest.mark.asyncio(loop_scope="module")
SESSION_ID = "0b5c7a52-6f0e-4c43-9d55-0d1b1f6f3a10"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def running(tmp_path_factory):
    async with run_simulated_mesh(tmp_path_factory.mktemp("steps"), {"acme": {}}) as running:
        yield running


async def send_prompt(client, user, system=None, **step):
    messages = [{"role": "system", "content": system}] * bool(system) + [{"role": "user", "content": user}]
    body = {"model": "discover", "messages": messages, "steproute": {"agent": client.agent, "step": step}}
    return (await client.post_json("chat/completions", body))["routing"]


async def test_settled_model_serves_only_its_own_template_and_tier(running):
    client = StepClient(running, "acme")
    running.models.fixed_completions = dict.fromkeys(running.models.skills, "Hello.")

    async def is_settled():
        return (await send_prompt(client, "Hi!", "You greet guests of Ann."))["model"] != "sim-flagship"

    await wait_until(is_settled)
    assert (await send_prompt(client, "Hello!", "You greet guests of Bo Lind."))["model"] != "sim-flagship"
    higher_tier = await send_prompt(client, "Prove that there is no largest prime.", "You greet guests of Ann.")
    assert (higher_tier["model"], higher_tier["step_id"].rpartition(".")[2]) == ("sim-flagship", "medium")
    assert (await send_prompt(client, "Hi!"))["model"] == "sim-flagship"
    running.models.restore_defaults()


async def test_one_off_prompts_displace_neither_templates_nor_declared_steps(running, monkeypatch):
    monkeypatch.setattr(unit_of_work, "MAX_STEPS_PER_AGENT", 2)
    client = StepClient(running, "acme")
    for text in ("apples", "pears", "plums", "figs"):
        await send_prompt(client, text)
    template_step_id = (await send_prompt(client, "Hi!", "You greet guests."))["step_id"]
    await client.wait_for_report(lambda report: report.calls)
    step_ids = {step.step_id for step in (await client.get_agent_report()).steps}
    assert len(step_ids) == 4
    assert {template_step_id, EASY.step_id} < step_ids


async def test_step_learned_under_fp1_keeps_serving_its_tier(running):
    client, system = StepClient(running, "acme"), "You greet visitors."
    prompt = Prompt(messages=[Message(role=ROLE_SYSTEM, text=system)])
    legacy_id = compute_fingerprint(prompt, [ROLE_SYSTEM, ROLE_USER])
    await send_prompt(client, "Hi!", system, id=legacy_id)

    async def uses_legacy_id():
        return (await send_prompt(client, "Hi!", system))["step_id"] == legacy_id

    await wait_until(uses_legacy_id)
    assert (await send_prompt(client, "Prove that there is no largest prime.", system))["step_id"] != legacy_id


@pytest.mark.parametrize(
    ("headers", "fields", "expected_prefix"),
    [
        ({"X-Claude-Code-Session-Id": SESSION_ID}, {}, SESSION_ID),
        ({}, {"metadata": {"user_id": f'{{"device_id":"ab","session_id":"{SESSION_ID}"}}'}}, SESSION_ID),
        ({}, {"metadata": {"user_id": f"user_ab_account__session_{SESSION_ID}"}}, SESSION_ID),
        ({"x-opencode-session-id": SESSION_ID}, {}, SESSION_ID),
        ({"originator": "codex_exec", "session-id": SESSION_ID}, {}, SESSION_ID),
        ({"X-Claude-Code-Session-Id": SESSION_ID, "x-steproute-run-id": "mine"}, {}, "mine"),
        ({"session-id": SESSION_ID}, {}, "run_"),
        ({"X-Claude-Code-Session-Id": "x" * 300}, {}, "run_"),
    ],
)
async def test_coding_agents_session_id_is_its_run_id(running, headers, fields, expected_prefix):
    body = {"model": "sim-nano", "max_tokens": 50, "messages": [{"role": "user", "content": "Hi!"}], **fields}
    response = await running.http.post("/v1/messages", json=body, headers=headers)
    assert response.json()["routing"]["run_id"].startswith(expected_prefix)
