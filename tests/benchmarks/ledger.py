"""CPU time to reserve and settle one call under three budgets and a rate limit: `python -m tests.benchmarks.ledger`."""

import asyncio
import tempfile
import time
from pathlib import Path

from steproute_services.mesh.settings import Settings
from tests.harness.ledger import LedgerHarness

CALLS = 3200


async def measure_microseconds(in_flight):
    with tempfile.TemporaryDirectory() as directory:
        harness = LedgerHarness(Settings(data_dir=Path(directory), service_token="token"))
        scopes = ("workspace", "team", "run")
        await harness.start(
            *({"name": scope, "scope": scope, "limit_usd": 1000} for scope in scopes), requests_per_minute=10**6
        )

        async def run_caller(number):
            for call in range(CALLS // in_flight):
                assert await harness.reserve(f"{number}-{call}", 1000, run_id=str(number)) == 1000
                await harness.settle(f"{number}-{call}", 100)

        started = time.process_time()
        await asyncio.gather(*map(run_caller, range(in_flight)))
        cpu_seconds = time.process_time() - started
        await harness.stop()
    return cpu_seconds / CALLS * 1e6


if __name__ == "__main__":
    for in_flight in (1, 32):
        print(f"SQLite, {in_flight} in flight: {asyncio.run(measure_microseconds(in_flight)):.0f} µs")
