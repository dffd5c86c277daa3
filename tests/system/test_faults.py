"""The short form of `tests.benchmarks.faults`."""

import pytest

from steproute_services.mesh.settings import SERVICES
from tests.system.chaos import Chaos, start_database_proxy

pytestmark = pytest.mark.timeout(400)


async def test_nothing_is_lost_on_one_machine(provider, tmp_path):
    async with Chaos(provider, tmp_path, kafka=None, database="", seed=1).run_under_load() as chaos:
        await chaos.wait_for_recovery()
        for service in ("router", "policy", "analytics"):
            await chaos.kill(service)
        await chaos.kill_and_restart_mesh()


async def test_nothing_is_lost_with_kafka_and_postgresql(provider, tmp_path, kafka, postgres):
    async with (
        start_database_proxy(postgres) as (database, proxy),
        Chaos(provider, tmp_path, kafka, database, seed=2).run_under_load() as chaos,
    ):
        await chaos.wait_for_recovery()
        await chaos.kill_random_services(len(SERVICES))
        await chaos.wait_for_recovery()
        before = len(chaos.delivered), chaos.error_counts["unavailable"]
        await proxy.disconnect(3)
        assert len(chaos.delivered) > before[0], "calls without a budget succeed"
        assert chaos.error_counts["unavailable"] > before[1], "calls with a budget are rejected"
        await chaos.kill_and_restart_mesh()
