"""Budgets and rate limits through the servicer, on SQLite and as two replicas on PostgreSQL."""

import asyncio
import os
import sqlite3
from contextlib import closing

import psycopg
import pytest

from steproute.events.v1.events_pb2 import CALL_STATUS_ANSWERED, CALL_STATUS_STARTED
from steproute_services.mesh.settings import Settings
from tests.harness.ledger import LedgerHarness

CENT = 10**7
MONTHLY = {"name": "monthly", "limit_usd": 1}


@pytest.fixture(params=["sqlite", "postgres"])
async def harness(request, tmp_path):
    database = request.getfixturevalue("postgres") if request.param == "postgres" else ""
    yield (harness := LedgerHarness(Settings(data_dir=tmp_path, service_token="token", database=database)))
    await harness.stop()


async def test_200_parallel_calls_cannot_overspend_by_a_nano_dollar(harness):
    await harness.start(MONTHLY)
    amount = 2 * CENT + 1

    async def reserve_and_settle(index):
        await asyncio.sleep(index % 20 / 1000)
        if await harness.reserve(f"call-{index}", amount) != amount:
            return False
        await harness.settle(f"call-{index}", amount)
        return True

    assert sum(await asyncio.gather(*map(reserve_and_settle, range(200)))) == 49
    assert await harness.get_monthly_usage() == (49 * amount, 0)
    remaining = 100 * CENT - 49 * amount
    assert await harness.reserve("over", remaining + 1) == "BUDGET_EXCEEDED"
    assert await harness.reserve("exact", remaining) == remaining


async def test_all_scopes_are_reserved_or_none(harness):
    scopes = ("team", "key", "agent", "run")
    await harness.start(
        MONTHLY, *({"name": scope, "scope": scope, "limit_usd": 0.1 if scope == "run" else 1} for scope in scopes)
    )

    assert await harness.reserve("first", 6 * CENT, run_id="job\0'1") == 6 * CENT
    assert await harness.reserve("second", 6 * CENT, run_id="job\0'1") == "BUDGET_EXCEEDED"

    assert "'run' of run" in str(harness.error)
    assert list((await harness.get_usage()).values()) == [(0, 6 * CENT)] * 5
    assert await harness.reserve("third", 6 * CENT, run_id="job-2") == 6 * CENT


async def test_a_call_is_reserved_once_and_settled_once(harness):
    await harness.start(MONTHLY, requests_per_minute=2)

    assert await asyncio.gather(*(harness.reserve("call", 60 * CENT) for _ in range(6))) == [60 * CENT] * 6
    assert await harness.get_monthly_usage() == (0, 60 * CENT)
    await asyncio.gather(harness.settle("call", CENT), harness.log_call("call", CALL_STATUS_ANSWERED, CENT))
    await harness.log_call("call", CALL_STATUS_STARTED, 5 * CENT)
    await harness.settle("call", 9 * CENT)
    await harness.reserve("call", 60 * CENT)

    assert await harness.get_monthly_usage() == (CENT, 0)


async def test_a_reservation_after_its_settlement_reserves_nothing(harness):
    await harness.start(MONTHLY)

    await harness.settle("late", 0)
    await harness.reserve("late", CENT)

    assert await harness.get_monthly_usage() == (0, 0)


async def test_a_dead_routers_calls_are_settled_from_their_records(harness):
    await harness.start(MONTHLY)
    for call_id in ("never-sent", "abandoned", "answered"):
        await harness.reserve(call_id, 30 * CENT, time_left_ms=60_000)
    await harness.stop()
    await harness.start(MONTHLY)

    await harness.log_call("abandoned", CALL_STATUS_STARTED, 2 * CENT)
    await harness.log_call("answered", CALL_STATUS_ANSWERED, 5 * CENT)
    harness.now += 60
    await harness.ledger.remove_expired()
    assert await harness.get_monthly_usage() == (5 * CENT, 60 * CENT)

    harness.now += 40
    await harness.ledger.remove_expired()
    assert await harness.get_monthly_usage() == (7 * CENT, 0)

    for _ in range(2):
        await harness.log_call("abandoned", CALL_STATUS_ANSWERED, 3 * CENT)
    assert await harness.get_monthly_usage() == (8 * CENT, 0)


async def test_periods_and_workspaces_have_separate_accounts(harness):
    await harness.start(MONTHLY)
    await harness.reserve("january", 100 * CENT, time_left_ms=3_600_000)
    assert await harness.reserve("elsewhere", CENT, workspace="other") == CENT

    harness.now += 3600
    await harness.settle("january", 100 * CENT)

    assert await harness.get_monthly_usage() == (0, 0)
    assert await harness.reserve("february", 100 * CENT) == 100 * CENT


async def test_an_unknown_price_is_rejected_and_a_free_call_is_not(harness):
    await harness.start({"name": "nothing", "limit_usd": 0})

    assert await harness.reserve("unknown", None) == "BUDGET_EXCEEDED"
    assert await harness.reserve("free", 0) == 0


async def test_fallbacks_leave_half_of_a_budget_to_first_choices(harness):
    await harness.start(MONTHLY)

    reserved = [await harness.reserve(f"call-{index}", CENT, with_fallbacks_nano_usd=30 * CENT) for index in range(3)]

    assert reserved == [30 * CENT, 20 * CENT, CENT]


async def test_an_open_ended_call_reserves_its_minimum_plus_a_quarter_of_the_surplus(harness):
    await harness.start(MONTHLY)

    reserved = [await harness.reserve(f"call-{index}", 900 * CENT, min_nano_usd=20 * CENT) for index in range(4)]

    assert reserved == [40 * CENT, 30 * CENT, 22.5 * CENT, "BUDGET_EXCEEDED"]


async def test_a_rate_limit_is_per_key_and_refills_evenly(harness):
    await harness.start(requests_per_minute=7)

    results = await asyncio.gather(*(harness.reserve(f"call-{index}", None) for index in range(30)))

    assert (results.count(0), results.count("RATE_LIMITED")) == (7, 23)
    assert harness.error.failure.retry_after_ms == 8572
    assert await harness.reserve("other-key", None, key="batch") == 0
    assert await harness.reserve("probe", None, exploration=True) == 0
    harness.now += 8.572
    assert [await harness.reserve(f"later-{index}", None) for index in range(2)] == [0, "RATE_LIMITED"]


@pytest.mark.parametrize("scope", ["workspace", "team", "key", "agent", "run"])
async def test_exploration_takes_at_most_a_tenth_of_a_budget(harness, scope):
    await harness.start(MONTHLY | {"scope": scope})

    async def reserve_exploration(call_id, amount):
        return await harness.reserve(call_id, amount, run_id="run", exploration=True)

    results = await asyncio.gather(*(reserve_exploration(f"probe-{index}", CENT) for index in range(30)))
    assert (results.count(CENT), results.count("BUDGET_EXCEEDED")) == (10, 20)
    await harness.settle(f"probe-{results.index(CENT)}", CENT // 2)
    assert await reserve_exploration("too-large", CENT // 2 + 1) == "BUDGET_EXCEEDED"
    assert await reserve_exploration("remainder", CENT // 2) == CENT // 2
    assert [sum(amounts) for amounts in (await harness.get_usage()).values()] == [10 * CENT]
    assert await harness.reserve("real-call", 90 * CENT, run_id="run") == 90 * CENT


async def test_calls_are_rejected_while_postgresql_is_unavailable(postgres, tmp_path):
    harness, name = (
        LedgerHarness(Settings(data_dir=tmp_path, service_token="token", database=postgres)),
        postgres.rpartition("/")[2],
    )
    await harness.start(MONTHLY)
    with psycopg.connect(os.environ["STEPROUTE_TEST_POSTGRES"], autocommit=True) as server:
        server.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        server.execute("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s", [name])
        during_outage = await harness.reserve("first", CENT)
        server.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")

    after_outage = await harness.reserve("second", CENT)
    await harness.stop()

    assert (during_outage, after_outage) == ("UNAVAILABLE", CENT)


async def test_rows_are_stored_under_the_released_column_names(tmp_path):
    harness = LedgerHarness(Settings(data_dir=tmp_path, service_token="token"))
    await harness.start(MONTHLY, requests_per_minute=60)
    await harness.reserve("settled", 9 * CENT)
    await harness.settle("settled", 3 * CENT)
    await harness.reserve("open", 5 * CENT, expiry_cost_nano_usd=CENT)
    await harness.stop()
    now, account = int(harness.now), '["acme","monthly",1,"2027-01"]""'

    with closing(sqlite3.connect(tmp_path / "policy.db")) as database:
        reservations = database.execute(
            "SELECT name, account_lines, held, cost, expires FROM policy_reservations WHERE state = 'open'"
        ).fetchall()
        accounts = database.execute("SELECT name, spent, held, expires FROM policy_accounts").fetchall()
        token_buckets = database.execute("SELECT name, full_at_ns, expires FROM policy_paces").fetchall()

    assert reservations == [("open", account, 5 * CENT, CENT, now + 30)]
    assert accounts == [(account, 3 * CENT, 5 * CENT, now + 35 * 86_400)]
    assert token_buckets == [("acme/app", (now + 2) * 10**9, now + 3)]
