import asyncio
import sys

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, ModelRetry, PromptedOutput, Tool
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from steproute_client.integrations import outcomes
from steproute_client.integrations.pydantic_ai import Steproute
from tests.harness import wait_until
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


@pytest.fixture
def create_agent(gateway):
    model = OpenAIChatModel("auto", provider=OpenAIProvider(base_url=f"{gateway.http_url}/v1", api_key=gateway.key))
    capabilities = [Steproute(model)]
    return lambda name, **options: Agent(model, name=name, capabilities=capabilities, **options)


def wrap_as_tool(agent):
    async def run_agent() -> str:
        return (await agent.run("Work.")).output

    return Tool(run_agent, name=agent.name)


async def test_concurrent_runs_are_separate_trees(gateway, create_agent):
    search = create_agent("search", tools=[wrap_as_tool(create_agent("quote"))])
    agent = create_agent("plan", tools=[wrap_as_tool(search), wrap_as_tool(create_agent("check"))])

    async def run_streamed(prompt):
        async with agent.run_stream(prompt) as result:
            await result.get_output()

    await asyncio.gather(*((run_streamed if index % 2 else agent.run)("Work.") for index in range(RUN_COUNT)))
    await assert_trees(gateway, DELEGATION_TREE)


async def test_a_validation_failure_and_its_retry_are_reported(gateway, create_agent):
    result = await create_agent("extract", output_type=PromptedOutput(Order)).run("JSON, invalid")
    call_ids = await assert_outcomes(gateway, "extract", [{"json_valid": False, "retried": True}, {"json_valid": True}])
    assert result.response.provider_response_id == call_ids[1]


async def test_tool_results_are_reported(gateway, create_agent):
    def raise_error() -> str:
        raise ModelRetry("tool error")

    await create_agent("failing", tools=[raise_error]).run("Work.")
    await create_agent("working", tools=[Tool(lambda: "Found.", name="look_up")]).run("Work.")
    await assert_outcomes(gateway, "failing", [{"tool_executed": False, "retried": True}, {}])
    await assert_outcomes(gateway, "working", [{"tool_executed": True}, {}])


async def test_a_rejected_report_is_only_a_warning(gateway, create_agent, monkeypatch, caplog):
    reporter = outcomes._get_reporter(f"{gateway.http_url}/v1/outcomes", "Bearer revoked")
    monkeypatch.setattr(outcomes, "_get_reporter", lambda *_: reporter)
    assert (await create_agent("rejected", output_type=PromptedOutput(Order)).run("JSON")).output == Order(number=7)
    await wait_until(lambda: "/v1/outcomes returned 401" in caplog.text)


async def test_documented_recipe_runs(gateway):
    output = await run_program(gateway, sys.executable, "-c", read_recipe(gateway, "Pydantic AI"))
    assert output.split() == await assert_outcomes(gateway, "writer", [{}])
