"""LangChain and LangGraph: a top-level invocation is a run, and its nodes and named chains are steps.

LangChain logs and suppresses a callback handler's exceptions, so none reaches the program.
"""

import functools
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.tracers.context import register_configure_hook
from pydantic import ValidationError

from steproute_client.integrations.outcomes import Call
from steproute_client.integrations.spans import (
    ACTIVE_SPAN,
    Span,
    ensure_run,
    enter_step,
    get_position,
    instrument_client,
)
from steproute_client.scopes import Position

CALL_ID_KEY = "steproute_call_id"
_CLIENT_ATTRIBUTES = ("root_client", "root_async_client", "_client", "_async_client")
_UNNAMED_GRAPH = "LangGraph"
_JSON_PARSER_PREFIXES = ("Json", "Pydantic")


def instrument[Model: BaseChatModel](model: Model) -> Model:
    """Makes a `ChatOpenAI` or `ChatAnthropic`, whose `base_url` is Steproute's, mark its calls. Returns it."""
    clients = [client for name in _CLIENT_ATTRIBUTES if (client := getattr(model, name, None))]
    if not clients:
        raise TypeError(f"{type(model).__name__} is not a ChatOpenAI or ChatAnthropic model.")
    for client in clients:
        instrument_client(client)
    _register_handler()
    return model


@functools.cache
def _register_handler() -> None:
    register_configure_hook(ContextVar("steproute_handler", default=_CallbackHandler()), inheritable=True)  # noqa: B039


@dataclass(eq=False)
class _RunnableSpan(Span):
    """One invocation of a chain, node, tool or model. `last_call` is the latest among its descendants."""

    parent: _RunnableSpan | None = None
    task_id: str = ""
    """The LangGraph task that contains it."""
    tool_name: str = ""
    """The tool that contains it, which is the step of the model calls that the tool makes itself."""
    signal: str = ""
    """The signal that its success or failure determines, for `input_call`."""
    input_call: Call | None = None
    calls_by_tool_call_id: dict[str, Call] = field(default_factory=dict)
    calls_by_failed_task_id: dict[str, Call] = field(default_factory=dict)
    is_call_id_streamed: bool = False

    def iter_ancestors(self) -> Iterator[_RunnableSpan]:
        span = self
        while span.parent:
            yield (span := span.parent)

    def report_result(self, is_successful: bool) -> None:
        if self.input_call:
            self.input_call.report(**{self.signal: is_successful})


class _CallbackHandler(BaseCallbackHandler):
    run_inline = True  # so that the request sees the `ACTIVE_SPAN` that `on_chat_model_start` sets

    def __init__(self) -> None:
        self._spans: dict[UUID, _RunnableSpan] = {}

    def on_chain_start(self, serialized: Any, inputs: Any, **event: Any) -> None:
        name, metadata = event.get("name") or "", event.get("metadata") or {}
        span = self._start_span(event)
        task_id = metadata.get("langgraph_checkpoint_ns", "")
        if task_id != span.task_id:
            span.task_id, span.tool_name = task_id, ""
            span.position = _enter_node(span.position, metadata)
            if span.parent and (failed_call := span.parent.calls_by_failed_task_id.pop(task_id, None)):
                failed_call.report(retried=True)
        elif name and not (task_id or name.startswith("Runnable")):
            span.position, span.tool_name = enter_step(span.position, name), ""
        if name.startswith(_JSON_PARSER_PREFIXES) and name.endswith("Parser"):
            span.signal = "json_valid"
            span.input_call = next((outer.last_call for outer in span.iter_ancestors() if outer.last_call), None)

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **_: Any) -> None:
        if span := self._spans.pop(run_id, None):
            span.report_result(True)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if (span := self._spans.pop(run_id, None)) and _is_failure(error):
            if isinstance(error, ValueError):  # a streaming parser also receives the model's connection errors
                span.report_result(False)
            if span.parent and span.last_call and span.task_id != span.parent.task_id:
                span.parent.calls_by_failed_task_id[span.task_id] = span.last_call

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, **event: Any) -> None:
        span, tool_call_id = self._start_span(event), event.get("tool_call_id", "")
        span.tool_name, span.signal = serialized.get("name", ""), "tool_executed"
        calls = (outer.calls_by_tool_call_id.get(tool_call_id) for outer in span.iter_ancestors())
        span.input_call = next(filter(None, calls), None)

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        if span := self._spans.pop(run_id, None):
            span.report_result(not (isinstance(output, ToolMessage) and output.status == "error"))

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if (span := self._spans.pop(run_id, None)) and _is_failure(error):
            span.report_result(False)

    def on_retriever_start(self, serialized: Any, query: str, **event: Any) -> None:
        self._start_span(event)

    def on_retriever_end(self, documents: Any, *, run_id: UUID, **_: Any) -> None:
        self._spans.pop(run_id, None)

    def on_retriever_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._spans.pop(run_id, None)

    def on_chat_model_start(self, serialized: Any, messages: Any, **event: Any) -> None:
        span = self._start_span(event)
        span.position = enter_step(span.position, event.get("name") or span.tool_name)
        ACTIVE_SPAN.set(span)

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, run_id: UUID, **_: Any) -> None:
        span = self._spans.get(run_id)
        # Adding chunks concatenates their metadata strings, so only one chunk may carry the id.
        if span and span.last_call and isinstance(chunk, ChatGeneration) and not span.is_call_id_streamed:
            chunk.message.response_metadata[CALL_ID_KEY] = span.last_call.id
            span.is_call_id_streamed = True

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        span = self._end_model_span(run_id)
        if not (span and (call := span.last_call)):
            return
        for generation in response.generations[0]:
            if isinstance(generation, ChatGeneration) and isinstance(message := generation.message, AIMessage):
                message.response_metadata[CALL_ID_KEY] = call.id
                for outer in span.iter_ancestors():
                    outer.calls_by_tool_call_id |= {item["id"]: call for item in message.tool_calls if item["id"]}
                if message.invalid_tool_calls:
                    call.report(tool_executed=False)
                if message.additional_kwargs.get("parsed") is not None:
                    call.report(json_valid=True)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if (span := self._end_model_span(run_id)) and isinstance(error, ValidationError):
            span.report(json_valid=False)

    def _start_span(self, event: dict[str, Any]) -> _RunnableSpan:
        parent = self._spans.get(event.get("parent_run_id"))  # type: ignore[arg-type]
        if parent:
            span = _RunnableSpan(
                parent.resolve_position(), parent=parent, task_id=parent.task_id, tool_name=parent.tool_name
            )
            if any(tag.startswith("retry:attempt:") for tag in event.get("tags") or ()):
                parent.report(retried=True)
        else:
            span = _RunnableSpan(ensure_run(get_position(), str(event["run_id"])))
        self._spans[event["run_id"]] = span
        return span

    def _end_model_span(self, run_id: UUID) -> _RunnableSpan | None:
        if span := self._spans.pop(run_id, None):
            span.is_open = False
            for outer in span.iter_ancestors():
                outer.last_call = span.last_call
        return span


def _enter_node(outer: Position, metadata: dict[str, Any]) -> Position:
    """Returns a node's position. All prebuilt agents have the same node names, so those nodes take the agent's name."""
    node = metadata.get("langgraph_node", "")
    if metadata.get("ls_integration") != "langchain_create_agent":
        is_prebuilt_node = node == "tools" or (node == "agent" and outer.parent)
        return outer if is_prebuilt_node else enter_step(outer, node)
    position = enter_step(outer, metadata.get("lc_agent_name"))
    return position._replace(step_id="", parent="") if position.step_id == _UNNAMED_GRAPH else position


def _is_failure(error: BaseException) -> bool:
    """Returns false for cancellation, and for the exceptions that implement LangGraph's interrupts and commands."""
    return isinstance(error, Exception) and all(base.__name__ != "GraphBubbleUp" for base in type(error).__mro__)
