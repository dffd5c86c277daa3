"""The Python scopes, with no router."""

import asyncio
import contextvars
import inspect
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.sdk.trace import TracerProvider

from steproute_client import Position, carry, current, headers, run, step
from steproute_services.router.http.annotations import ANNOTATION_BY_HEADER


def get_step_path():
    return current().parent, current().step_id


def test_steps_nest_and_exit_on_an_exception():
    with run("job", agent="bot", user=17), step("outer", kind="planner", min_score=0.9):
        with pytest.raises(KeyError), step("inner") as inner:
            raise KeyError
        assert inner == Position("job", "bot", "17", "inner", "outer")
        assert current() == Position("job", "bot", "17", "outer", kind="planner", min_score=0.9)
        with run("other"):
            assert current() == Position("other", "bot", "17")
    assert current() == Position()


def test_each_call_of_a_decorated_function_is_a_new_run_unless_there_is_a_trace():
    job = run()(lambda: current().run_id)
    assert len({job(), job(), ""}) == 3
    with TracerProvider().get_tracer("test").start_as_current_span("request") as span:
        assert job() == step("bare")(current)().run_id == f"{span.get_span_context().trace_id:032x}"


def test_a_step_outside_any_run_opens_one_for_its_children():
    with step("outer") as outer, step("inner") as inner:
        assert inner.run_id == outer.run_id != ""


async def test_a_coroutine_function_behind_a_plain_decorator_runs_in_the_scope():
    async def call_model():
        return get_step_path()

    with step("outer"):
        assert await step("inner")(lambda: call_model())() == ("outer", "inner")
        assert get_step_path() == ("", "outer")


def test_recursive_step_keeps_its_parent():
    @step("search")
    def search(depth):
        return [get_step_path(), *search(depth - 1), get_step_path()] if depth else []

    with step("root"):
        assert set(search(3)) == {("root", "search")}


async def test_tasks_that_share_one_scope_object_keep_their_own_parents():
    shared, barrier = step("leaf"), asyncio.Barrier(10)

    async def run_branch(name):
        with step(name):
            async with shared:
                await barrier.wait()
                inner_path = get_step_path()
            return inner_path, get_step_path()

    names = [f"branch-{number}" for number in range(10)]
    assert await asyncio.gather(*map(run_branch, names)) == [((name, "leaf"), ("", name)) for name in names]


def test_carry_propagates_the_scope_to_a_thread_and_restores_it():
    with ThreadPoolExecutor(1) as pool:
        with step("outer"):
            carried = carry(step("inner")(get_step_path))
        assert pool.submit(carried).result() == ("outer", "inner")
        assert pool.submit(current).result() == Position()


def test_a_generator_has_its_scope_and_its_consumer_does_not():
    observed = []

    @step("write")
    def generate_chapter():
        with step("chapter"):
            try:
                observed.append((yield get_step_path()))
                yield get_step_path()
            except KeyError:
                yield get_step_path()
            finally:
                observed.append(get_step_path())
        return "end"

    assert inspect.isgeneratorfunction(generate_chapter)
    generator = generate_chapter()
    assert (next(generator), current()) == (("write", "chapter"), Position())
    with step("consumer"):
        assert generator.send("sent") == generator.throw(KeyError()) == ("write", "chapter")
        assert get_step_path() == ("", "consumer")
        with pytest.raises(StopIteration, match="end"):
            next(generator)
    abandoned_generator = generate_chapter()
    next(abandoned_generator)
    abandoned_generator.close()
    assert (observed, current()) == (["sent", ("write", "chapter"), ("write", "chapter")], Position())


async def test_an_async_generator_keeps_its_scope_across_tasks():
    observed = []

    @step("write")
    async def generate_chapter():
        with step("chapter"):
            try:
                observed.append((yield get_step_path()))
                await asyncio.sleep(0)
                yield get_step_path()
            except KeyError:
                yield get_step_path()
            finally:
                await asyncio.sleep(0)
                observed.append(get_step_path())

    assert inspect.isasyncgenfunction(generate_chapter)
    generator = generate_chapter()
    assert (await anext(generator), current()) == (("write", "chapter"), Position())
    assert (
        await asyncio.ensure_future(generator.asend("sent"))
        == await generator.athrow(KeyError())
        == ("write", "chapter")
    )
    await generator.aclose()
    assert (observed, current()) == (["sent", ("write", "chapter")], Position())


def test_closing_a_generator_in_another_context_keeps_the_current_scope():
    def generate_chapter():
        with step("write"):
            yield

    contextvars.copy_context().run(next, generator := generate_chapter())
    with step("closer"):
        generator.close()
        assert get_step_path() == ("", "closer")


def test_ingress_recognizes_every_scope_header():
    with (
        run("r", agent="a", user="u"),
        step("p"),
        step("s", kind="critic", mode="off", min_score=0.5, reviews="c", compare=["team", "items.sku"]),
    ):
        assert {ANNOTATION_BY_HEADER[name]: value for name, value in headers().items()} == {
            "run.id": "r",
            "agent": "a",
            "user": "u",
            "step.id": "s",
            "step.parent": "p",
            "step.kind": "critic",
            "step.mode": "off",
            "step.min_score": "0.5",
            "step.reviews": "c",
            "step.compare": "team,items.sku",
        }
    assert headers() == {}


@given(st.text(min_size=1, max_size=40) | st.sampled_from(["a\r\nx-api-key: b", " a", "UTF-8''%41", "100%"]))
def test_any_text_stays_one_header_value(user):
    with run(user=user):
        value = headers()["x-steproute-user"]
    assert value.isascii()
    assert value.isprintable()
    assert value == value.strip()
    assert (unquote(value[7:]) if value.startswith("UTF-8''") else value) == user


@pytest.mark.parametrize(
    ("create_scope", "expected_message"),
    [
        (lambda: step(""), "needs an id"),
        (lambda: step(get_step_path), r"write @run\(\)"),
        (lambda: run(get_step_path), r"write @run\(\)"),
        (lambda: step("x", kind="summarizer"), "one of planner, .*summariser"),
        (lambda: step("x", min_score=float("nan")), "from 0 to 1"),
        (lambda: step("x", compare="team"), "a list of field names"),
        (lambda: run(user="u" * 257), "user is longer than 256"),
    ],
)
def test_invalid_argument_raises_when_the_scope_is_created(create_scope, expected_message):
    with pytest.raises((ValueError, TypeError), match=expected_message):
        create_scope()
