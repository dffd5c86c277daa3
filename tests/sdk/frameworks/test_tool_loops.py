"""Each framework, given only a base URL and a key, finishes a tool loop on each provider format."""

import json
from itertools import product

import agents
import pydantic_ai
import pytest
import pytest_asyncio
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from tests.harness.tool_loop import (
    FILE_CONTENTS,
    FINAL_TEXT,
    FORMATS,
    PROMPT,
    TURN_COUNT,
    build_completion,
    start_tool_loop_mesh,
)
from tests.providers import FunctionCall
from tests.sdk.frameworks.checks import run_program

pytestmark = pytest.mark.asyncio(loop_scope="module")

INSTRUCTIONS = "Be brief."


def read_file(name: str, limit: int | None = None) -> str:
    """Return the content of a file."""
    return FILE_CONTENTS[name]


async def run_langchain(mesh, model_name, api, streamed):
    if api == "messages":
        model = ChatAnthropic(model=model_name, base_url=mesh.http_url, api_key=mesh.key)
    else:
        options = {"use_responses_api": True} if api == "responses" else {}
        model = ChatOpenAI(model=model_name, base_url=f"{mesh.http_url}/v1", api_key=mesh.key, **options)
    agent = create_agent(model, [read_file], system_prompt=INSTRUCTIONS)
    modes = ["values", "messages"] if streamed else ["values"]
    states = [item async for mode, item in agent.astream({"messages": PROMPT}, stream_mode=modes) if mode == "values"]
    return states[-1]["messages"][-1].text


async def run_openai_agents(mesh, model_name, api, streamed):
    provider = agents.OpenAIProvider(base_url=f"{mesh.http_url}/v1", api_key=mesh.key, use_responses=api == "responses")
    tools = [agents.function_tool(read_file)]
    agent = agents.Agent("reader", instructions=INSTRUCTIONS, model=provider.get_model(model_name), tools=tools)
    if not streamed:
        return (await agents.Runner.run(agent, PROMPT)).final_output
    result = agents.Runner.run_streamed(agent, PROMPT)
    async for _ in result.stream_events():
        pass
    return result.final_output


async def run_pydantic_ai(mesh, model_name, api, streamed):
    if api == "messages":
        model = AnthropicModel(model_name, provider=AnthropicProvider(base_url=mesh.http_url, api_key=mesh.key))
    else:
        model_type = OpenAIResponsesModel if api == "responses" else OpenAIChatModel
        model = model_type(model_name, provider=OpenAIProvider(base_url=f"{mesh.http_url}/v1", api_key=mesh.key))

    async def consume_events(context, events):
        async for _ in events:
            pass

    agent = pydantic_ai.Agent(model, instructions=INSTRUCTIONS, tools=[read_file])
    return (await agent.run(PROMPT, event_stream_handler=consume_events if streamed else None)).output


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def mesh(tmp_path_factory):
    async with start_tool_loop_mesh(tmp_path_factory.mktemp("mesh")) as started:
        yield started


@pytest.fixture(params=FORMATS)
def model_name(request, mesh):
    server = mesh.servers[request.param]
    server.reset()
    server.respond = lambda sent: build_completion(sent, lambda name: FunctionCall("read_file", {"name": name}))
    yield request.param
    assert not server.rejections


@pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize(
    ("run_agent", "api"),
    [
        *product((run_langchain, run_pydantic_ai), ("chat", "responses", "messages")),
        *product((run_openai_agents,), ("chat", "responses")),
    ],
)
async def test_python_framework_finishes(mesh, model_name, run_agent, api, streamed):
    assert await run_agent(mesh, model_name, api, streamed) == FINAL_TEXT
    assert [request.streamed for request in mesh.servers[model_name].requests] == [streamed] * TURN_COUNT


@pytest.mark.timeout(600)
async def test_vercel_ai_sdk_finishes(mesh, model_name, ai_sdk_directory):
    output = await run_program(mesh, "node", ai_sdk_directory / "tool_loop.ts", PROMPT, model_name)
    assert json.loads(output) == [FINAL_TEXT] * 6
    assert len(mesh.servers[model_name].requests) == 6 * TURN_COUNT
