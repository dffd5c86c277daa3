import asyncio
import sys
from contextlib import nullcontext

import pytest
from agents import Agent, ModelBehaviorError, RunConfig, RunHooks, Runner, function_tool
from agents.models.openai_provider import OpenAIProvider
from agents.run import set_default_agent_runner
from openai import AsyncOpenAI
from pydantic import BaseModel

from steproute_client.integrations.openai_agents import instrument
from tests.sdk.frameworks.checks import (
    DELEGATION_TREE,
    RUN_COUNT,
    assert_outcomes,
    assert_trees,
    read_recipe,
    run_program,
)

pytestmark = pytest.mark.asyncio(loop_scope="module")


class Order(BaseModel):
    number: int


@pytest.fixture(autouse=True)
def client(gateway):
    yield instrument(AsyncOpenAI(base_url=f"{gateway.http_url}/v1", api_key=gateway.key))
    set_default_agent_runner(None)


def create_agent(name, *subagents, tools=(), **options):
    subagent_tools = [agent.as_tool(agent.name, "Delegates.") for agent in subagents]
    return Agent(name, model="auto", tools=[*tools, *subagent_tools], **options)


async def run_streamed(agent, prompt):
    async for _ in Runner.run_streamed(agent, prompt).stream_events():
        pass


async def test_concurrent_runs_are_separate_trees(gateway):
    agent = create_agent("plan", create_agent("search", create_agent("quote")), create_agent("check"))
    await asyncio.gather(*((run_streamed if index % 2 else Runner.run)(agent, "Work.") for index in range(RUN_COUNT)))
    await assert_trees(gateway, DELEGATION_TREE)


async def test_a_handoff_is_a_child_and_the_programs_hooks_still_run(gateway, client):
    class RecordingHooks(RunHooks):
        async def on_llm_end(self, context, agent, response):
            call_ids.append(response.request_id)

    call_ids = []
    agent = create_agent("triage", handoffs=[create_agent("billing")])
    chat_config = RunConfig(model_provider=OpenAIProvider(openai_client=client, use_responses=False))
    await Runner.run(agent, "Work.", hooks=RecordingHooks(), run_config=chat_config)
    await assert_trees(gateway, {"triage": ("", 1), "billing": ("triage", 1)}, 1)
    assert call_ids[1:] == await assert_outcomes(gateway, "billing", [{}])


@pytest.mark.parametrize("is_successful", [True, False])
async def test_tool_results_are_reported(gateway, is_successful):
    @function_tool
    def look_up() -> str:
        if not is_successful:
            raise RuntimeError("tool error")
        return "Found."

    await Runner.run(create_agent(f"tool-{is_successful}", tools=[look_up]), "Work.")
    await assert_outcomes(gateway, f"tool-{is_successful}", [{"tool_executed": is_successful}, {}])


@pytest.mark.parametrize("run_agent", [Runner.run, run_streamed])
async def test_output_validation_is_reported(gateway, run_agent):
    agent = create_agent(run_agent.__name__, output_type=Order)
    for prompt, expectation in (("JSON", nullcontext()), ("JSON, invalid", pytest.raises(ModelBehaviorError))):
        with expectation:
            await run_agent(agent, prompt)
    await assert_outcomes(gateway, agent.name, [{"json_valid": True}, {"json_valid": False}])


async def test_documented_recipe_runs(gateway):
    output = await run_program(gateway, sys.executable, "-c", read_recipe(gateway, "OpenAI Agents SDK"))
    assert output.split() == await assert_outcomes(gateway, "writer", [{}])
    await assert_trees(gateway, {"support-bot": ("", 1), "writer": ("support-bot", 1)}, 1)
