"""What reading the log costs discovery for each call, and what a flood of distinct step ids does to its memory.

python -m tests.benchmarks.learning_cost
"""

import asyncio
import resource
import tempfile
import time
from functools import partial
from pathlib import Path

from steproute.common.v1.routing_pb2 import BASIS_SCORE
from steproute.events.v1.events_pb2 import CALL_STATUS_ANSWERED, CALL_STATUS_STARTED, EventBatch
from steproute_services.common.ids import generate_id
from steproute_services.discovery.ingestion.batch import build_batches
from steproute_services.discovery.ingestion.evidence import apply_batch
from steproute_services.discovery.persistence.store import DiscoveryStore
from steproute_services.mesh.node import Node
from steproute_services.mesh.settings import Settings
from tests.harness.config import compile_document
from tests.harness.discovery import build_config

BATCH_SIZE = 500
CASES = (
    ("a pin", 50_000, "sim-nano", "sim-nano", False),
    ("served by the flagship", 50_000, "auto", "sim-flagship", False),
    ("a gated step", 50_000, "auto", "sim-nano", False),
    ("a new step id on every call", 1_000_000, "auto", "sim-nano", True),
)


def make_batch(requested, model, distinct):
    batch = EventBatch()
    for _ in range(BATCH_SIZE):
        call_id = generate_id("call")
        for status in (CALL_STATUS_STARTED, CALL_STATUS_ANSWERED):
            record = batch.events.add(id=call_id, workspace="acme").call
            record.status, record.agent, record.upstream_model = status, "bot", model
            record.requested_model = record.resolved_as = requested
            routing = record.routing
            routing.model, routing.basis, routing.run_id = model, BASIS_SCORE, f"run_{call_id[5:]}"
            routing.step_id = call_id if distinct else model
    return batch.SerializeToString()


async def main():
    with tempfile.TemporaryDirectory() as directory:
        node = Node(Settings(Path(directory), "token"))
        workspace = {"keys": [{"name": "unused", "secret_env": "UNSET"}]}
        node.snapshots.publish(compile_document(build_config("http://127.0.0.1:1", {"acme": workspace})))
        async with node.resources:
            store = await DiscoveryStore.open(node)
            for name, calls, *shape in CASES:
                cpu_seconds = 0
                for _ in range(calls // BATCH_SIZE):
                    packed, started = make_batch(*shape), time.process_time()
                    for batch in build_batches(list(EventBatch.FromString(packed).events)).values():
                        await store.run_transaction("acme", partial(apply_batch, batch))
                    cpu_seconds += time.process_time() - started
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
                print(f"{name}: {cpu_seconds / calls * 1e6:.1f} µs of CPU a call over {calls:,} calls; peak {peak} MB")


if __name__ == "__main__":
    asyncio.run(main())
