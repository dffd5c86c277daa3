"""Ingestion of call and outcome events, in any order and on any replica."""

import asyncio
import itertools
import random
from contextlib import AsyncExitStack
from functools import partial

import pytest
import pytest_asyncio
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st

from steproute.common.v1.outcome_pb2 import VERDICT_ACCEPTED, VERDICT_EDITED, VERDICT_REJECTED, Outcome
from steproute.discovery.v1 import discovery_pb2 as rpc
from steproute.discovery.v1 import report_pb2 as pb
from steproute.events.v1.events_pb2 import CALL_STATUS_ANSWERED, Event
from steproute_services.common.errors import SteprouteError
from steproute_services.discovery import operations
from steproute_services.discovery.exploration.spending import RoundBudget
from steproute_services.discovery.ingestion.batch import build_batches
from steproute_services.discovery.ingestion.evidence import apply_batch
from steproute_services.discovery.persistence import store as store_module
from steproute_services.discovery.persistence import unit_of_work as unit_of_work_module
from steproute_services.discovery.persistence.credit import reserve_credit
from steproute_services.discovery.persistence.store import DiscoveryStore
from steproute_services.discovery.persistence.tables import CALLS, OUTCOMES
from steproute_services.discovery.persistence.unit_of_work import MAX_AGENTS, MAX_STEPS_PER_AGENT
from steproute_services.mesh.node import Node
from steproute_services.mesh.settings import Settings
from tests.harness import servers, wait_until
from tests.harness.config import compile_document
from tests.harness.discovery import build_config

pytestmark = pytest.mark.asyncio(loop_scope="module")

numbers = itertools.count()
WORKSPACES = ("acme", "other", "crowd", "spending")
SNAPSHOT = compile_document(
    build_config(
        "http://127.0.0.1:1",
        {name: {"keys": [{"name": "test", "secret_env": name.upper()}]} for name in WORKSPACES},
        workspace_credit_cap_usd=12,
    )
)


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=["sqlite", "postgresql"])
async def replicas(request, tmp_path_factory):
    """Two stores on one database."""
    async with AsyncExitStack() as stack:
        url = stack.enter_context(servers.create_database()) if request.param == "postgresql" else ""
        stores = []
        for _ in range(2 if url else 1):
            node = Node(Settings(tmp_path_factory.mktemp("store"), "token", database=url))
            await stack.enter_async_context(node.resources)
            node.snapshots.publish(SNAPSHOT)
            stores.append(await DiscoveryStore.open(node))
        yield stores[0], stores[-1]


def build_call_event(agent, step="step", run=None, workspace="acme", discover=False, version="v1"):
    event = Event(id=f"call_{next(numbers):09}", workspace=workspace)
    record = event.call
    record.status, record.agent, record.discover, record.upstream_model = CALL_STATUS_ANSWERED, agent, discover, version
    record.requested_model = record.resolved_as = "auto"
    record.routing.model, record.routing.step_id, record.routing.run_id = "sim-nano", step, run or f"run-{event.id}"
    record.routing.receipt.saving_nano_usd = 7
    return event


def build_outcome_event(call_event, verdict=VERDICT_ACCEPTED, *, by_run=False, workspace="acme"):
    routing = call_event.call.routing
    names = {"run_id": routing.run_id, "step_id": routing.step_id} if by_run else {"call_id": call_event.id}
    return Event(workspace=workspace, outcome=Outcome(verdict=verdict, **names))


async def deliver_events(store, *events):
    for workspace, batch in build_batches(events).items():
        await store.run_transaction(workspace, partial(apply_batch, batch))


async def get_agent_report(store, agent, workspace="acme"):
    return await store.run_transaction(
        workspace, partial(operations.get_agent_report, rpc.GetAgentReportRequest(agent=agent))
    )


async def get_counts(store, agent):
    step = (await get_agent_report(store, agent)).steps[0]
    return step.calls, step.candidates[0].good_outcomes, step.candidates[0].outcomes


@given(st.randoms(use_true_random=False))
async def test_any_order_and_repetition_across_replicas_counts_each_call_and_outcome_once(replicas, random):
    agent = f"shuffled-{next(numbers)}"
    calls = [build_call_event(agent) for _ in range(5)]
    events = [
        *calls,
        build_outcome_event(calls[0]),
        build_outcome_event(calls[0], by_run=True),
        build_outcome_event(calls[1], by_run=True),
        build_outcome_event(calls[2]),
        build_outcome_event(calls[2], VERDICT_REJECTED, by_run=True),
        build_outcome_event(calls[3], VERDICT_EDITED),
        build_outcome_event(calls[4], workspace="other"),
        build_outcome_event(build_call_event(agent)),
        Event(workspace="acme", outcome=Outcome(call_id="\0", retried=True)),
    ]
    events += random.sample(events, 6)
    random.shuffle(events)
    cuts = [0, *sorted(random.sample(range(len(events)), 3)), len(events)]
    batches = [events[start:end] for start, end in itertools.pairwise(cuts)]
    await asyncio.gather(*(deliver_events(store, *batch) for store, batch in zip(itertools.cycle(replicas), batches)))
    assert await get_counts(replicas[0], agent) == (5, 2, 4)
    assert (await get_agent_report(replicas[1], agent)).savings.realised_nano_usd == 35


async def test_one_outcome_for_a_step_of_many_calls_is_one_observation(replicas):
    siblings = [build_call_event("looper", run="loop") for _ in range(60)]
    await deliver_events(replicas[0], *siblings, build_outcome_event(siblings[0], by_run=True))
    await deliver_events(
        replicas[1], build_call_event("looper", run="loop"), build_outcome_event(siblings[0], by_run=True)
    )
    assert await get_counts(replicas[0], "looper") == (61, 1, 1)


async def test_new_version_restarts_confirmation_and_ignores_late_outcomes_of_the_old_one(replicas):
    store, calls = replicas[0], [build_call_event("versions") for _ in range(120)]
    await deliver_events(store, *calls, *map(build_outcome_event, calls[:60]))
    assert await get_counts(store, "versions") == (120, 60, 60)
    await deliver_events(store, build_call_event("versions", version="v2"))
    await deliver_events(store, *map(build_outcome_event, calls[60:]))
    candidate = (await get_agent_report(store, "versions")).steps[0].candidates[0]
    assert (candidate.standing, candidate.outcomes) == (pb.CANDIDATE_STANDING_UNCONFIRMED, 0)


async def test_lowest_score_of_a_call_counts_and_any_bad_signal_makes_it_zero(replicas):
    calls = [build_call_event("scored") for _ in range(3)]
    signals = [{"score": 0.9}, {"score": 0.9, "success": False}, {"success": True}]
    outcomes = [Outcome(call_id=call.id, **fields) for call, fields in zip(calls, signals, strict=True)]
    await deliver_events(replicas[0], *calls, *(Event(workspace="acme", outcome=outcome) for outcome in outcomes))
    await deliver_events(replicas[1], Event(workspace="acme", outcome=Outcome(call_id=calls[2].id, score=0.6)))
    scores = await replicas[0].run_transaction(
        "acme",
        lambda unit_of_work: unit_of_work.find_learner("scored", "step").step.candidates["sim-nano"].outcomes.scores,
    )
    assert (scores.count, scores.total) == (3, 1.5)


@pytest.mark.parametrize("is_batched", [True, False])
async def test_rare_failures_do_not_exclude_a_model_however_they_are_reported(replicas, is_batched):
    agent = f"rare-{is_batched}"
    calls = [build_call_event(agent) for _ in range(1000)]
    await deliver_events(replicas[0], *calls, build_outcome_event(calls[1]))
    failures = [build_outcome_event(call, VERDICT_REJECTED) for call in calls[::50]]
    for batch in itertools.batched(failures, 20 if is_batched else 1, strict=True):
        await deliver_events(replicas[0], *batch)
    candidate = (await get_agent_report(replicas[0], agent)).steps[0].candidates[0]
    assert (candidate.standing, candidate.outcomes) == (pb.CANDIDATE_STANDING_UNCONFIRMED, 21)


async def test_decision_made_on_one_replica_is_streamed_by_the_other(replicas):
    failed = {}

    async def watch_failed_models():
        async for update in replicas[1].decision_stream.watch_decisions():
            failed.update({decision.agent: decision.guidance.failed_models for decision in update.decisions})

    watch_task = asyncio.create_task(watch_failed_models())
    calls = [build_call_event("watched") for _ in range(8)]
    await deliver_events(replicas[0], *calls, *(build_outcome_event(event, VERDICT_REJECTED) for event in calls))
    await wait_until(lambda: failed.get("watched") == ["sim-nano"])
    watch_task.cancel()


async def test_agents_steps_and_grants_are_bounded_and_idle_steps_are_purged(replicas, monkeypatch):
    build_discovery_call = partial(build_call_event, workspace="crowd", discover=True)
    monkeypatch.setattr(unit_of_work_module, "ONE_OFF_RETENTION_DAYS", -1)
    await deliver_events(replicas[0], *(build_discovery_call("many", "regular") for _ in range(5)))
    batches = [[build_discovery_call("many", f"step-{next(numbers)}") for _ in range(1000)] for _ in replicas]
    await asyncio.gather(*(deliver_events(store, *batch) for store, batch in zip(replicas, batches, strict=True)))
    await deliver_events(replicas[1], *(build_discovery_call(f"agent-{number}") for number in range(MAX_AGENTS + 20)))
    agents = await replicas[0].run_transaction("crowd", operations.list_agents)
    assert (len(agents), agents[-1].step_count) == (MAX_AGENTS, MAX_STEPS_PER_AGENT)
    assert sorted(agent.credit_left_nano_usd / 1e9 for agent in agents)[-4:] == [0, 2, 5, 5]

    stream = replicas[1].decision_stream.watch_decisions()
    await anext(stream)
    await replicas[0].purge_expired()
    async for _ in stream:  # The stream ends, so that routers drop the purged steps.
        pass
    assert [step.step_id for step in (await get_agent_report(replicas[0], "many", "crowd")).steps] == ["regular"]
    assert len(await replicas[0].run_transaction("crowd", operations.list_agents)) == 3


async def test_oldest_calls_and_outcomes_are_purged(replicas, monkeypatch):
    monkeypatch.setattr(store_module, "MAX_STORED_CALLS", 3)
    monkeypatch.setattr(store_module, "MAX_STORED_OUTCOMES", 3)
    for event in [build_call_event("forgetful", workspace="other") for _ in range(8)]:
        await deliver_events(replicas[0], event, build_outcome_event(event, workspace="other"))
    await replicas[0].purge_expired()
    for table in (CALLS, OUTCOMES):
        count = sa.select(sa.func.count()).select_from(table).filter_by(workspace="other")
        assert (
            await replicas[0].run_transaction(
                "other", lambda unit_of_work, count=count: unit_of_work.connection.scalar(count)
            )
            == 3
        )


async def test_top_up_is_idempotent_and_rejects_invalid_requests(replicas):
    await deliver_events(replicas[0], build_call_event("funded", workspace="other", discover=True))

    def top_up_credit(store, **fields):
        request = rpc.TopUpCreditRequest(**{"agent": "funded", "amount_nano_usd": 3 * 10**9, **fields})
        return store.run_transaction("other", partial(operations.top_up_credit, request))

    assert await asyncio.gather(*(top_up_credit(store, request_id="once") for store in replicas)) == [8 * 10**9] * 2
    for fields in ({"amount_nano_usd": 0}, {"amount_nano_usd": 2**62}, {"agent": "nobody"}, {"request_id": "\0"}):
        with pytest.raises(SteprouteError):
            await top_up_credit(replicas[0], **fields)


@pytest.mark.parametrize(("is_initial", "agent_count"), [(True, 12), (False, 1)])
async def test_parallel_rounds_on_replicas_never_exceed_a_limit(replicas, is_initial, agent_count):
    """Initial tests share the workspace's $5; later ones get a fifth of the $20 that the step has saved."""
    agents = [f"agent-{is_initial}-{index}" for index in range(agent_count)]
    events = [build_call_event(agent, workspace="spending") for agent in agents]
    for event in events:
        event.call.routing.receipt.saving_nano_usd = 20 * 10**9
    await deliver_events(replicas[0], *events)
    generator = random.Random(3)

    async def run_round():
        agent, store = generator.choice(agents), generator.choice(replicas)
        worst_case = generator.randrange(10**7, 10**8)
        cost = generator.randrange(worst_case // 2, worst_case)

        def open_budget(unit_of_work):
            return RoundBudget(
                unit_of_work,
                unit_of_work.find_learner(agent, "step"),
                unit_of_work.get_account(agent),
                False,
                False,
                is_initial,
            )

        reservations = await store.run_transaction(
            "spending",
            lambda unit_of_work: open_budget(unit_of_work).reserve_amounts([(worst_case, False)], required=True),
        )
        if reservations and cost % 10:  # One round in ten is killed before it settles, and is billed in full.
            await store.run_transaction(
                "spending", lambda unit_of_work: open_budget(unit_of_work).settle_reservation(reservations[0], cost)
            )
            return cost
        return worst_case if reservations else 0

    total = sum([sum(await asyncio.gather(*(run_round() for _ in range(20)))) for _ in range(10)])
    limit = (5 if is_initial else 4) * 10**9
    assert limit - 10**8 < total <= limit


async def test_a_larger_credit_reservation_for_one_call_deducts_the_increase(replicas):
    await deliver_events(replicas[0], event := build_call_event("grower", workspace="other", discover=True))

    def reserve_dollars(dollars):
        request = rpc.ReserveCreditRequest(agent="grower", call_id=event.id, worst_case_nano_usd=dollars * 10**9)
        return replicas[0].run_transaction("other", partial(reserve_credit, request))

    assert [await reserve_dollars(dollars) for dollars in (1, 3, 3, 6)] == [True, True, True, False]
    assert (await get_agent_report(replicas[0], "grower", "other")).credit_left_nano_usd == 2 * 10**9
    await deliver_events(replicas[0], event)
    assert (await get_agent_report(replicas[0], "grower", "other")).credit_left_nano_usd == 5 * 10**9


async def test_a_credit_reservation_is_made_once_and_settled_once(replicas):
    await deliver_events(replicas[0], build_call_event("borrower", workspace="spending", discover=True))
    events = [build_call_event("borrower", workspace="spending", discover=True) for _ in range(8)]

    def reserve_call_credit(store, event):
        request = rpc.ReserveCreditRequest(agent="borrower", call_id=event.id, worst_case_nano_usd=10**9)
        return store.run_transaction("spending", partial(reserve_credit, request))

    results = await asyncio.gather(
        *(reserve_call_credit(replicas[index % 2], event) for index, event in enumerate(events))
    )
    assert results.count(True) == 5
    event = events[results.index(True)]
    assert await reserve_call_credit(replicas[1], event)
    event.call.platform, event.call.routing.cost_nano_usd = True, 10**8
    for store in replicas:
        await deliver_events(store, event)
    assert (await get_agent_report(replicas[0], "borrower", "spending")).credit_left_nano_usd == 9 * 10**8
