"""Spans: a framework's operations as runs and steps, and the HTTP hooks that connect model calls to them."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from opentelemetry.trace import get_current_span

from steproute_client.instrumentation import add_header_hook
from steproute_client.integrations.outcomes import Call
from steproute_client.reporter import log
from steproute_client.scopes import MAX_ID_CHARACTERS, Position, current, run


@dataclass(eq=False)
class Span:
    """One operation of a framework, such as an agent's run or a graph's node."""

    position: Position
    scope: Position = field(default_factory=current)
    """The program's own scope when the span started."""
    last_call: Call | None = None
    is_open: bool = True

    def resolve_position(self) -> Position:
        """Returns the position of work that starts now. A scope that the program opened inside the span applies."""
        scope, position = current(), self.position
        if scope == self.scope or not scope.run_id:
            return position
        if not scope.step_id or (self.scope.run_id and scope.run_id != self.scope.run_id):
            return scope
        parent = position.step_id if scope.parent == self.scope.step_id else scope.parent
        return scope._replace(run_id=position.run_id, agent=scope.agent or position.agent, parent=parent)

    def report(self, **signals: bool) -> None:
        """Reports `signals` for the span's latest call, if it has one."""
        if self.last_call:
            self.last_call.report(**signals)


ACTIVE_SPAN = ContextVar[Span | None]("steproute_span", default=None)


def get_active_span() -> Span | None:
    span = ACTIVE_SPAN.get()
    return span if span and span.is_open else None


def get_position() -> Position:
    span = get_active_span()
    return span.resolve_position() if span else current()


def ensure_run(position: Position, run_id: str | None = None) -> Position:
    """Returns `position` if it has a run. Otherwise starts one, with the trace's id, `run_id` or a random id.

    The agent stays unset, because a value would override the key's agent, and so its policies and budgets.
    """
    if position.run_id:
        return position
    if get_current_span().get_span_context().trace_id or len(run_id or "") > MAX_ID_CHARACTERS:
        run_id = None  # `run` raises for an id that is too long, and a truncated one could merge two runs
    with run(run_id) as new_position:
        return new_position


def enter_step(outer: Position, name: str | None) -> Position:
    """Returns the position of the step `name` inside `outer`. No name, or the same name, adds no step."""
    step_id = (name or "")[:MAX_ID_CHARACTERS]
    if step_id in ("", outer.step_id):
        return outer
    return Position(outer.run_id, outer.agent, outer.user, step_id, outer.step_id)


@contextmanager
def activate_span(span: Span) -> Iterator[None]:
    previous_span = ACTIVE_SPAN.get()
    ACTIVE_SPAN.set(span)
    try:
        yield
    finally:
        ACTIVE_SPAN.set(previous_span)  # `reset` raises if a cancelled run is finalized in another context


def instrument_client(client: Any) -> None:
    """Makes an `openai` or `anthropic` client send the active span's position, and record its calls in that span."""
    http_client = add_header_hook(client, get_position)
    hook = _record_call_async if inspect.iscoroutinefunction(http_client.send) else _record_call
    if hook not in http_client.event_hooks["response"]:
        http_client.event_hooks["response"].append(hook)


def _record_call(response: Any) -> None:
    try:
        if (span := get_active_span()) and not response.request.url.path.endswith(("/embeddings", "/count_tokens")):
            span.last_call = Call.from_response(response)
    except Exception:
        log.warning("The call id was not recorded.", exc_info=True)


async def _record_call_async(response: Any) -> None:
    _record_call(response)
