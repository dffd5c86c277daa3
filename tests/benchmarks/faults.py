"""The long run of faults under load: `python -m tests.benchmarks.faults`. It starts its own Kafka and PostgreSQL."""

import asyncio
import os
import subprocess
import tempfile
import time
from pathlib import Path

from tests.harness.servers import KafkaConfig
from tests.providers.permissive import run_permissive_provider
from tests.system.chaos import Chaos, start_database_proxy

KILLS = 100
OUTAGE_SECONDS = 60


def control_server(name, verb):
    """Run `.ci/<name> <verb>`, and return the address that it prints."""
    return subprocess.run([f".ci/{name}", verb], check=True, stdout=subprocess.PIPE, text=True).stdout.partition("=")[2]


async def main(directory):
    kafka, postgres = (
        KafkaConfig(control_server("kafka", "start").strip(), "faults"),
        control_server("postgres", "start").strip(),
    )
    broker = int((directory / "kafka/pid").read_text())
    async with (
        run_permissive_provider() as provider,
        start_database_proxy(postgres) as (database, database_proxy),
        Chaos(provider, directory / "mesh", kafka, database, seed=time.time_ns()).run_under_load() as chaos,
    ):
        faults = {
            f"{KILLS} kills": lambda: chaos.kill_random_services(KILLS),
            "everything killed": chaos.kill_and_restart_mesh,
            "Kafka frozen": lambda: chaos.pause_process(broker, OUTAGE_SECONDS),
            "PostgreSQL disconnected": lambda: database_proxy.disconnect(OUTAGE_SECONDS),
            "analytics frozen": lambda: chaos.pause_process(chaos.mesh.get_pid("analytics"), OUTAGE_SECONDS),
        }
        for name, fault in faults.items():
            delivered, errors = len(chaos.delivered), chaos.error_counts.copy()
            await fault()
            print(f"{name}: {len(chaos.delivered) - delivered} responses; errors {dict(chaos.error_counts - errors)}")
            await chaos.wait_for_recovery()
    print(
        f"Each of {len(chaos.delivered):,} responses has one record; "
        f"each of {len(chaos.acknowledged):,} outcomes counts once."
    )
    print(f"No budget was overspent, of {sum(agent.startswith('thrifty') for agent in provider.request_counts)}.")


with tempfile.TemporaryDirectory() as home:
    os.environ["STEPROUTE_TEST_SERVERS"] = home
    try:
        asyncio.run(main(Path(home)))
    finally:
        control_server("kafka", "stop")
        control_server("postgres", "stop")
