"""Runs and steps, declared and inferred, from the call to `GetRun`."""

import asyncio

import pytest
import pytest_asyncio
from hypothesis import given
from hypothesis import strategies as st

from steproute.analytics.v1.analytics_pb2 import GetRunRequest
from steproute.analytics.v1.analytics_pb2_grpc import AnalyticsServiceStub
from steproute.common.v1.conversation_pb2 import ROLE_SYSTEM, ROLE_USER, Message, Prompt
from steproute_services.common.errors import SteprouteError
from steproute_services.router.identity import compute_fingerprint
from tests.harness import wait_until
from tests.harness.discovery import run_simulated_mesh

module_loop = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def running(tmp_path_factory):
    async with run_simulated_mesh(
        tmp_path_factory.mktemp("runs"), {"acme": {"quality_gate": {"enabled": False}}}
    ) as running:
        yield running


async def send_chat(running, *turns, system="You help.", headers=None, **annotations):
    """Return the response's routing block, with its `text`. Turns alternate, starting with the user's."""
    messages = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(turns)]
    body = {"model": "auto", "messages": [{"role": "system", "content": system}, *messages], "steproute": annotations}
    response = await running.http.post("/v1/chat/completions", json=body, headers=headers)
    assert response.status_code == 200, response.text
    return response.json()["routing"] | {"text": response.json()["choices"][0]["message"]["content"]}


async def get_step_tree(running, run_id, calls):
    analytics = running.create_stub(AnalyticsServiceStub)

    async def get_complete_run():
        try:
            response = await analytics.GetRun(GetRunRequest(run_id=run_id))
        except SteprouteError:
            return None
        return response if response.run.calls == calls else None

    return [
        (step.step_id, step.parent_step_id, step.depth, len(step.calls))
        for step in (await wait_until(get_complete_run)).steps
    ]


@module_loop
async def test_ten_parallel_calls_of_a_step_are_siblings(running):
    run = {"id": "fan-out"}
    await send_chat(running, "Plan.", run=run, step={"id": "plan"})
    await asyncio.gather(
        *(send_chat(running, f"Read {n}.", run=run, step={"id": "read", "parent": "plan"}) for n in range(10))
    )
    assert await get_step_tree(running, "fan-out", 11) == [("plan", "", 0, 1), ("read", "plan", 1, 10)]


@module_loop
async def test_parent_cycle_is_served_and_returned_as_a_tree(running):
    for step, parent in (("a", "b"), ("b", "c"), ("c", "a"), ("own", "own")):
        await send_chat(running, "Go.", run={"id": "cycle"}, step={"id": step, "parent": parent})
    steps = await get_step_tree(running, "cycle", 4)
    depths = {step: depth for step, _, depth, _ in steps}
    assert len(steps) == len(depths) == 4
    assert all(depth == (depths[parent] + 1 if parent else 0) for _, parent, depth, _ in steps)


@module_loop
async def test_a_declared_run_survives_compaction_and_arrival_order_makes_no_edge(running):
    await send_chat(running, "A long story.", run={"id": "compacted"})
    await send_chat(
        running, "In short: a story.", "Go on.", "The end.", system="You summarise.", run={"id": "compacted"}
    )
    assert [(parent, depth) for _, parent, depth, _ in await get_step_tree(running, "compacted", 2)] == [
        ("", 0),
        ("", 0),
    ]


@module_loop
async def test_trace_id_becomes_the_id_of_an_undeclared_run(running):
    trace = "4bf92f3577b34da6a3ce929d0e0e4736"
    headers = {"traceparent": f"00-{trace}-00f067aa0ba902b7-01"}
    assert (await send_chat(running, "One.", headers=headers))["run_id"] == trace
    assert (await send_chat(running, "Two.", headers=headers, run={"id": "mine"}))["run_id"] == "mine"
    assert (await send_chat(running, "Three.", headers={"traceparent": "nonsense"}))["run_id"].startswith("run_")


@module_loop
async def test_later_turns_join_the_run_of_their_first_turn(running):
    first, other = await send_chat(running, "Book a flight."), await send_chat(running, "Cancel my hotel room.")
    second = await send_chat(running, "Book a flight.", first["text"], "To Oslo.")
    third = await send_chat(running, "Book a flight.", first["text"], "To Oslo.", second["text"], "On Friday.")
    again = await send_chat(running, "Book a flight.")
    assert first["run_id"] == second["run_id"] == third["run_id"]
    assert len({first["run_id"], other["run_id"], again["run_id"]}) == 3
    assert await get_step_tree(running, first["run_id"], 3) == [(first["step_id"], "", 0, 3)]


@module_loop
async def test_runs_with_the_same_first_prompt_are_distinguished_by_their_first_completions(running):
    first_calls = []
    for text in ("Hello to you.", "Good morning."):
        running.models.fixed_completions = dict.fromkeys(running.models.skills, text)
        first_calls.append(await send_chat(running, "Hi!"))
    running.models.restore_defaults()
    for first_call in first_calls:
        assert (await send_chat(running, "Hi!", first_call["text"], "Help me."))["run_id"] == first_call["run_id"]


@module_loop
async def test_identical_repeated_job_is_a_new_run(running):
    for _ in range(2):
        first = await send_chat(running, "Run the nightly check.")
        second = await send_chat(running, "Run the nightly check.", "Rewritten by the client.", "Go on.")
        third = await send_chat(
            running, "Run the nightly check.", "Rewritten by the client.", "Go on.", "Done.", "Thanks."
        )
        assert first["run_id"] == second["run_id"] == third["run_id"]


def infer_step_id(system):
    messages = [Message(role=ROLE_SYSTEM, text=system), Message(role=ROLE_USER, text="Hi")]
    return compute_fingerprint(Prompt(messages=messages), [ROLE_SYSTEM, ROLE_USER])


@given(st.datetimes(), st.uuids(), st.integers(), st.emails())
def test_dates_numbers_and_ids_do_not_change_an_inferred_step(when, uuid, number, email):
    template = "Today is {}, or {}. Session {}. You have {} credits. Serve {} well."
    expected = infer_step_id(template.format("Monday, May 5 2025 09:00 AM", "2025-05-05", "ab12", 3, "a@example.com"))
    assert (
        infer_step_id(template.format(f"{when:%A, %B %d %Y %I:%M %p}", when.isoformat(), uuid, number, email))
        == expected
    )
    assert infer_step_id(template.replace("Serve", "Grade")) != expected
