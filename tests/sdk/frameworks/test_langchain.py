import asyncio
import operator
import sys
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_core.output_parsers import PydanticOutputParser
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph
from langgraph.types import RetryPolicy
from pydantic import BaseModel, ValidationError

import steproute_client as steproute
from tests.sdk.frameworks.checks import RUN_COUNT, assert_outcomes, assert_trees, read_recipe, run_program

pytestmark = pytest.mark.asyncio(loop_scope="module")


class State(TypedDict):
    notes: Annotated[list, operator.add]


class Order(BaseModel):
    number: int


@pytest.fixture
def model(gateway):
    return steproute.instrument(ChatOpenAI(model="auto", base_url=f"{gateway.http_url}/v1", api_key=gateway.key))


def list_step_ids(graph_name):
    return [f"{graph_name}-{node_name}" for node_name in ("plan", "search", "check", "write")]


def build_graph(name, node):
    graph = StateGraph(State)
    plan, search, check, write = list_step_ids(name)
    for step_id in (plan, search, check, write):
        graph.add_node(step_id, node)
    for source, target in ((START, plan), (plan, search), (plan, check), ([search, check], write)):
        graph.add_edge(source, target)
    return graph.compile(name=name)


@pytest.mark.parametrize("mode", ["async", "threads", "stream", "anthropic"])
async def test_concurrent_graph_runs_are_separate_trees(gateway, model, mode):
    if mode == "anthropic":
        anthropic_model = ChatAnthropic(model="auto", base_url=gateway.http_url, api_key=gateway.key, max_tokens=100)
        model = steproute.instrument(anthropic_model)

    async def call_model(state):
        return {"notes": [await model.ainvoke("Work.")]}

    async def stream_graph(state):
        return [chunk async for chunk in graph.astream(state, stream_mode="messages")]

    graph = build_graph(mode, (lambda state: {"notes": [model.invoke("Work.")]}) if mode == "threads" else call_model)
    start_run = {"threads": lambda state: asyncio.to_thread(graph.invoke, state), "stream": stream_graph}
    await asyncio.gather(*(start_run.get(mode, graph.ainvoke)({"notes": []}) for _ in range(RUN_COUNT)))
    await assert_trees(gateway, {mode: ("", 0)} | dict.fromkeys(list_step_ids(mode), (mode, 1)))


async def test_prebuilt_agents_take_their_names_and_report_tool_results(gateway, model):
    @tool
    async def raise_error():
        """Always raises."""
        raise RuntimeError("tool error")

    @tool
    async def run_worker():
        """Runs another agent, and calls the model itself."""
        with pytest.raises(RuntimeError, match="tool error"):
            await create_agent(model, [raise_error], name="worker").ainvoke({"messages": "Work."})
        return (await model.ainvoke("Work.")).text

    await create_agent(model, [run_worker], name="lead").ainvoke({"messages": "Work."})
    await assert_trees(gateway, {"lead": ("", 2), "worker": ("lead", 1), "run_worker": ("lead", 1)}, 1)
    await assert_outcomes(gateway, "lead", [{"tool_executed": True}, {}])
    await assert_outcomes(gateway, "worker", [{"tool_executed": False}])


async def test_subgraphs_with_the_same_node_name_are_separate_steps(gateway, model):
    subgraph = StateGraph(State).add_node("agent", lambda state: {"notes": [model.invoke("Work.")]})
    graph, compiled_subgraph = StateGraph(State), subgraph.add_edge(START, "agent").compile()
    for name in ("buyer", "seller"):
        graph.add_node(name, compiled_subgraph).add_edge(START, name)
    await graph.compile(name="market").ainvoke({})
    await assert_trees(gateway, {"market": ("", 0), "buyer": ("market", 1), "seller": ("market", 1)}, 1)


async def test_parser_failures_and_retries_are_reported(gateway, model):
    chain = model | PydanticOutputParser(pydantic_object=Order)
    retrying_chain = chain.with_retry(stop_after_attempt=2, wait_exponential_jitter=False)
    with pytest.raises(ValueError, match="Failed to parse"):
        await retrying_chain.ainvoke("JSON, invalid", {"run_name": "parse"})
    await assert_outcomes(gateway, "parse", [{"json_valid": False, "retried": True}, {"json_valid": False}])

    prompts = iter(["JSON, invalid", "JSON"])

    async def extract_order(state):
        return {"notes": [await model.with_structured_output(Order).ainvoke(next(prompts))]}

    policy = RetryPolicy(initial_interval=0, jitter=False, retry_on=ValidationError)
    await (
        StateGraph(State)
        .add_node(extract_order, retry_policy=policy)
        .add_edge(START, "extract_order")
        .compile()
        .ainvoke({})
    )
    await assert_outcomes(gateway, "extract_order", [{"json_valid": False, "retried": True}, {"json_valid": True}])


async def test_messages_and_streams_expose_the_call_id(gateway, model):
    named_model = model.with_config(run_name="greet")
    message = await named_model.ainvoke("Hello")
    first_chunk, *chunks = [chunk async for chunk in named_model.astream("Hello")]
    call_ids = [item.response_metadata["steproute_call_id"] for item in (message, sum(chunks, first_chunk))]
    assert call_ids == await assert_outcomes(gateway, "greet", [{}, {}])


async def test_manual_scopes_combine_with_the_graph(gateway, model):
    async def write_draft(state):
        await model.ainvoke("Work.")
        with steproute.step("review", kind="critic"):
            await model.ainvoke("Work.")

    graph = StateGraph(State).add_node(write_draft).add_edge(START, "write_draft").compile(name="editor")
    with steproute.run("job-1", agent="manual"):
        await graph.ainvoke({})
        await graph.ainvoke({})
    await assert_trees(
        gateway, {"editor": ("", 0), "write_draft": ("editor", 2), "review": ("write_draft", 2)}, 1, agent="manual"
    )


async def test_documented_recipe_runs(gateway):
    output = await run_program(gateway, sys.executable, "-c", read_recipe(gateway, "LangChain and LangGraph"))
    assert output.split() == await assert_outcomes(gateway, "reply", [{}])
