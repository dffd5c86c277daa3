"""Run and step scopes. They live in a context variable, so each task and thread has its own."""

import functools
import inspect
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple, cast

from opentelemetry.trace import get_current_span

from steproute_client_gen.common.v1.annotations_pb2 import StepMode
from steproute_client_gen.common.v1.labels_pb2 import StepClass

Kind = Literal["planner", "coder", "critic", "tool-arg-formatter", "summariser", "extractor"]
Mode = Literal["discover", "off"]

MAX_ID_CHARACTERS = 256


def map_enum_names(enum: Any, prefix: str) -> dict[str, Any]:
    """Maps each value's HTTP and YAML name, which lacks `prefix`, to its number. Omits the unspecified value."""
    return {name.removeprefix(prefix).lower().replace("_", "-"): number for name, number in enum.items() if number}


KINDS = map_enum_names(StepClass, "STEP_CLASS_")
MODES = map_enum_names(StepMode, "STEP_MODE_")


class Position(NamedTuple):
    """The run and step annotations of the current scope. Outside a scope, all fields are empty."""

    run_id: str = ""
    agent: str = ""
    user: str = ""
    step_id: str = ""
    parent: str = ""
    kind: str = ""
    mode: str = ""
    min_score: float = 0.0
    reviews: str = ""
    compare: tuple[str, ...] = ()


class _Frame(NamedTuple):
    position: Position
    scope: Scope | None
    outer: _Frame | None


_FRAME = ContextVar("steproute_scope", default=_Frame(Position(), None, None))  # noqa: B039 (immutable)


def current() -> Position:
    return _FRAME.get().position


def run(id: str | int | None = None, *, agent: str = "", user: str | int = "") -> Scope:
    """Returns a scope for one job. Without `id`, each entry uses the current trace id, or a new one."""
    id, agent, user = _validate_id("id", id), _validate_id("agent", agent), _validate_id("user", user)
    return Scope(lambda outer: Position(id or _generate_run_id(), agent or outer.agent, user or outer.user))


def step(
    id: str,
    *,
    kind: Kind | None = None,
    mode: Mode | None = None,
    min_score: float = 0.0,
    reviews: str = "",
    compare: Sequence[str] = (),
) -> Scope:
    """Returns a scope for a call site, whose parent is the enclosing step. Outside a run, it starts one."""
    if not _validate_id("id", id):
        raise ValueError("A step needs an id.")
    if not 0 <= min_score <= 1:
        raise ValueError(f"min_score must be from 0 to 1, not {min_score}.")
    options = (
        validate_choice("kind", kind, KINDS),
        validate_choice("mode", mode, MODES),
        min_score,
        _validate_id("reviews", reviews),
        _validate_compare_fields(compare),
    )

    def compute_position(outer: Position) -> Position:
        parent = outer.parent if outer.step_id == id else outer.step_id  # a recursive step keeps its parent
        return Position(outer.run_id or _generate_run_id(), outer.agent, outer.user, str(id), parent, *options)

    return Scope(compute_position)


def carry[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Wraps `function` to run in the current scope on any thread. asyncio tasks inherit the scope without it."""
    position = current()
    return Scope(lambda _: position)(function)


class Scope:
    """A context manager, sync or async, and a decorator. It keeps no state, so it can be shared and entered again."""

    __slots__ = ("_compute_position",)

    def __init__(self, compute_position: Callable[[Position], Position]) -> None:
        self._compute_position = compute_position

    def __enter__(self) -> Position:
        frame = self._create_frame()
        _FRAME.set(frame)
        return frame.position

    def __exit__(self, *_: object) -> None:
        # A generator can be closed late or by another task, whose own scope must then stay as it is.
        frame = _FRAME.get()
        while frame.outer is not None:
            if frame.scope is self:
                _FRAME.set(frame.outer)
                return
            frame = frame.outer

    async def __aenter__(self) -> Position:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()

    def __call__[F: Callable[..., Any]](self, function: F) -> F:
        """Wraps `function` to run in this scope. A generator's body runs in it, and its consumer does not."""
        wrapper: Callable[..., Any]
        if inspect.isasyncgenfunction(function):
            wrapper = self._wrap_async_generator(function)
        elif inspect.isgeneratorfunction(function):
            wrapper = self._wrap_generator(function)
        elif inspect.iscoroutinefunction(function):

            async def wrapper(*args: Any, **kwargs: Any) -> Any:
                with self:
                    return await function(*args, **kwargs)
        else:

            def wrapper(*args: Any, **kwargs: Any) -> Any:
                with self as position:
                    result = function(*args, **kwargs)
                # A plain decorator can hide a coroutine function, whose body has yet to run.
                return _await_in_scope(position, result) if inspect.iscoroutine(result) else result

        return cast(F, functools.wraps(function)(wrapper))

    def _create_frame(self) -> _Frame:
        outer = _FRAME.get()
        return _Frame(self._compute_position(outer.position), self, outer)

    def _wrap_generator(self, function: Callable[..., Generator[Any, Any, Any]]) -> Callable[..., Any]:
        def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            generator, generator_scope = function(*args, **kwargs), _FrameSwap(self._create_frame())
            resume: Callable[[Any], Any] = generator.send
            resume_value: Any = None
            while True:
                try:
                    with generator_scope:
                        item = resume(resume_value)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, resume_value = generator.send, (yield item)
                except BaseException as thrown:
                    resume, resume_value = generator.throw, thrown

        return wrapper

    def _wrap_async_generator(self, function: Callable[..., AsyncGenerator[Any, Any]]) -> Callable[..., Any]:
        async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
            generator, generator_scope = function(*args, **kwargs), _FrameSwap(self._create_frame())
            resume: Callable[[Any], Any] = generator.asend
            resume_value: Any = None
            while True:
                try:
                    with generator_scope:
                        item = await resume(resume_value)
                except StopAsyncIteration:
                    return
                try:
                    resume, resume_value = generator.asend, (yield item)
                except GeneratorExit:
                    with generator_scope:
                        await generator.aclose()
                    raise
                except BaseException as thrown:
                    resume, resume_value = generator.athrow, thrown

        return wrapper


async def _await_in_scope[T](position: Position, coroutine: Awaitable[T]) -> T:
    with Scope(lambda _: position):
        return await coroutine


class _FrameSwap:
    """Swaps a generator's scope with its consumer's, and back."""

    def __init__(self, frame: _Frame) -> None:
        self._saved_frame = frame

    def _swap(self, *_: object) -> None:
        previous_frame = _FRAME.get()
        _FRAME.set(self._saved_frame)
        self._saved_frame = previous_frame

    __enter__ = __exit__ = _swap


def validate_choice(name: str, value: str | None, choices: Mapping[str, object]) -> str:
    if value and value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
    return value or ""


def _validate_id(name: str, value: object) -> str:
    if callable(value):
        raise TypeError("A scope is called before it decorates: write @run() or @step('name').")
    text = "" if value is None else str(value)
    if len(text) > MAX_ID_CHARACTERS:
        raise ValueError(f"{name} is longer than {MAX_ID_CHARACTERS} characters.")
    return text


def _validate_compare_fields(fields: Sequence[str]) -> tuple[str, ...]:
    # The header separates fields with commas.
    if isinstance(fields, str) or any("," in field for field in fields):
        raise ValueError(f"compare must be a list of field names without commas, not {fields!r}.")
    return tuple(_validate_id("A field in compare", field) for field in fields)


def _generate_run_id() -> str:
    trace_id = get_current_span().get_span_context().trace_id
    return f"{trace_id:032x}" if trace_id else os.urandom(16).hex()
