"""The OpenAI Agents SDK: each agent is a step, whose parent is the agent that handed off to it or ran it as a tool."""

import asyncio
from typing import Any

from agents import (
    Agent,
    FunctionTool,
    ModelBehaviorError,
    ModelResponse,
    RunHooks,
    RunResult,
    RunResultStreaming,
    ToolTimeoutError,
    UserError,
    default_tool_error_function,
    set_default_openai_client,
)
from agents.run import AgentRunner, set_default_agent_runner
from agents.tool import resolve_function_tool_failure_error_function
from openai import AsyncOpenAI

from steproute_client.integrations.outcomes import Call
from steproute_client.integrations.spans import (
    Span,
    activate_span,
    ensure_run,
    enter_step,
    get_position,
    instrument_client,
)


def instrument(client: AsyncOpenAI) -> AsyncOpenAI:
    """Makes `client`, whose `base_url` is Steproute's, the default of all agents, and marks their runs. Returns it."""
    instrument_client(client)
    set_default_openai_client(client, use_for_tracing=False)  # the trace exporter would send the key to OpenAI
    set_default_agent_runner(_Runner())
    return client


class _Runner(AgentRunner):
    """Unlike a trace processor, a runner also works with tracing disabled. `run_sync` calls `run`."""

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        hooks = options["hooks"] = _Hooks(starting_agent, options.get("hooks"))
        with activate_span(hooks.span):
            try:
                return await super().run(starting_agent, input, **options)
            except Exception as error:
                hooks.report_error(error)
                raise

    def run_streamed(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResultStreaming:
        hooks = options["hooks"] = _Hooks(starting_agent, options.get("hooks"))
        with activate_span(hooks.span):
            result = super().run_streamed(starting_agent, input, **options)

        def report_task_error(task: asyncio.Task[Any]) -> None:
            if not task.cancelled():
                hooks.report_error(task.exception())

        if result.run_loop_task:
            result.run_loop_task.add_done_callback(report_task_error)
        return result


class _Hooks(RunHooks[Any]):
    """Keeps one run's span at the current agent, reports outcomes, and forwards each event to the program's hooks."""

    def __init__(self, agent: Agent[Any], program_hooks: RunHooks[Any] | None) -> None:
        self._program_hooks = program_hooks or RunHooks[Any]()
        self.span = Span(enter_step(ensure_run(get_position()), agent.name))
        self._positions = {agent.name: self.span.position}
        self._call: Call | None = None  # `span.last_call` can be a call that a tool made itself
        self._has_tool_calls = False
        self._running_tool_count = 0

    def report_error(self, error: BaseException | None) -> None:
        if isinstance(error, ModelBehaviorError):
            self._report(**{"tool_executed" if self._has_tool_calls else "json_valid": False})
        elif isinstance(error, UserError | ToolTimeoutError) and self._running_tool_count:
            self._report(tool_executed=False)

    async def on_llm_start(self, context: Any, agent: Agent[Any], *arguments: Any) -> None:
        # After a handoff back to an earlier agent, that agent keeps its parent.
        self.span.position = self._positions.setdefault(agent.name, enter_step(self.span.position, agent.name))
        self._call = self.span.last_call = None
        await self._program_hooks.on_llm_start(context, agent, *arguments)

    async def on_llm_end(self, context: Any, agent: Agent[Any], response: ModelResponse) -> None:
        self._call = self.span.last_call
        self._has_tool_calls = any(item.type == "function_call" for item in response.output)
        await self._program_hooks.on_llm_end(context, agent, response)

    async def on_agent_start(self, context: Any, agent: Agent[Any]) -> None:
        await self._program_hooks.on_agent_start(context, agent)

    async def on_agent_end(self, context: Any, agent: Agent[Any], output: Any) -> None:
        if agent.output_type not in (None, str) and not self._has_tool_calls:
            self._report(json_valid=True)
        await self._program_hooks.on_agent_end(context, agent, output)

    async def on_handoff(self, context: Any, from_agent: Agent[Any], to_agent: Agent[Any]) -> None:
        await self._program_hooks.on_handoff(context, from_agent, to_agent)

    async def on_tool_start(self, context: Any, agent: Agent[Any], tool: Any) -> None:
        self._running_tool_count += 1
        await self._program_hooks.on_tool_start(context, agent, tool)

    async def on_tool_end(self, context: Any, agent: Agent[Any], tool: Any, result: object) -> None:
        self._running_tool_count -= 1
        # The output of a custom `failure_error_function` cannot be distinguished from a result.
        if isinstance(tool, FunctionTool) and resolve_function_tool_failure_error_function(tool) in (
            None,
            default_tool_error_function,
        ):
            error_message = default_tool_error_function(context, Exception())
            self._report(tool_executed=not (isinstance(result, str) and result == error_message))
        await self._program_hooks.on_tool_end(context, agent, tool, result)

    def _report(self, **signals: bool) -> None:
        if self._call:
            self._call.report(**signals)
