"""Pydantic AI: each agent is a step, and an agent that a tool runs is a child of the tool's agent."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic_ai import AgentRunResult, ModelResponse, RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, SkipToolExecution, SkipToolValidation
from pydantic_ai.messages import RetryFeedbackPart, ToolReturnPart
from pydantic_ai.models import Model, ModelRequestContext

from steproute_client.integrations.spans import (
    Span,
    activate_span,
    ensure_run,
    enter_step,
    get_active_span,
    get_position,
    instrument_client,
)

_CONTROL_FLOW_EXCEPTIONS = (ApprovalRequired, CallDeferred, SkipToolExecution, SkipToolValidation)


class Steproute(AbstractCapability[Any]):
    """A capability that any number of agents can share. `model` is an OpenAI or Anthropic model served by Steproute."""

    def __init__(self, model: Model) -> None:
        instrument_client(getattr(model, "client", model))

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> AgentRunResult[Any]:
        name = ctx.agent.name if ctx.agent else None
        with activate_span(Span(enter_step(ensure_run(get_position(), ctx.run_id), name))):
            result: AgentRunResult[Any] = await handler()
            return result

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: Any
    ) -> ModelResponse:
        new_parts = [part for message in request_context.messages[-1:] for part in message.parts]
        if (span := get_active_span()) and any(map(_is_retry_request, new_parts)):
            span.report(retried=True)
        response: ModelResponse = await handler(request_context)
        return response

    async def wrap_tool_validate(self, ctx: RunContext[Any], *, args: Any, handler: Any, **_: Any) -> Any:
        with _report_result("tool_executed", report_success=False):
            return await handler(args)

    async def wrap_tool_execute(self, ctx: RunContext[Any], *, args: Any, handler: Any, **_: Any) -> Any:
        with _report_result("tool_executed"):
            return await handler(args)

    async def wrap_output_validate(self, ctx: RunContext[Any], *, output: Any, handler: Any, **_: Any) -> Any:
        if ctx.partial_output:
            return await handler(output)
        with _report_result("json_valid"):
            return await handler(output)


def _is_retry_request(part: object) -> bool:
    return isinstance(part, RetryFeedbackPart) or (isinstance(part, ToolReturnPart) and part.outcome == "retried")


@contextmanager
def _report_result(signal: str, *, report_success: bool = True) -> Iterator[None]:
    """Reports `signal` for the active span's latest call: false if the block raises, otherwise true."""
    span = get_active_span()
    call = span.last_call if span else None
    try:
        yield
    except Exception as error:
        if call and not isinstance(error, _CONTROL_FLOW_EXCEPTIONS):
            call.report(**{signal: False})
        raise
    if call and report_success:
        call.report(**{signal: True})
