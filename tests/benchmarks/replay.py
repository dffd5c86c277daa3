"""Recorded agent calls through the whole mesh and Kafka: `python -m tests.benchmarks.replay FILE`.

FILE is as for `tests.benchmarks.trajectories`. Half the calls go by the official `openai` client, and half by `Route`.
"""

import asyncio
import gzip
import json
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from decimal import Decimal
from pathlib import Path

import openai

from steproute.router.v1.router_pb2_grpc import RouterServiceStub
from steproute_services.wire.chat.ingress_request import ChatIngress
from tests.benchmarks.gateways import competitors, harness
from tests.harness import start_mesh, wait_until
from tests.harness.servers import create_kafka_config


async def main(runs, directory, address):
    config = {"workspaces": [competitors.make_workspace("plain", address, budgets=False) | {"keys": [{"name": "app"}]}]}
    bodies = [
        {"model": "auto", "messages": run["messages"][:end], "tools": run["tools"]}
        for run in runs
        for end, message in enumerate(run["messages"])
        if message["role"] == "assistant"
    ]
    receipts, times = {}, defaultdict(list)
    async with start_mesh(config, directory, processes=True, kafka=create_kafka_config()) as started:
        client, router = (
            openai.AsyncOpenAI(base_url=f"{started.http_url}/v1", api_key=started.key),
            started.create_stub(RouterServiceStub),
        )
        for number, body in enumerate(bodies):
            request, start_time = ChatIngress(json.loads(json.dumps(body)), {}).request, time.perf_counter()
            if number % 2:
                routing = (await router.Route(request)).routing
                receipts[routing.call_id] = Decimal(routing.cost_nano_usd).scaleb(-9)
            else:
                response = await client.chat.completions.create(**body)
                receipts[response.id] = Decimal(str(response.routing["cost_usd"]))
            times["Route" if number % 2 else "openai"].append(time.perf_counter() - start_time)

        async def fetch_totals():
            (row,) = await started.run_sql("SELECT count() AS calls, toString(sum(cost_usd)) AS cost FROM calls")
            return row["calls"] >= len(receipts) and row

        row = await wait_until(fetch_totals)
    print(f"{len(receipts):,} of {len(bodies):,} calls were answered, for ${sum(receipts.values())}.")
    print(f"`calls` has {row['calls']:,} rows, for ${row['cost']}.")
    for name, durations in times.items():
        print(f"{name}: median {statistics.median(durations) * 1000:.1f} ms, with the client's own time.")


with (
    gzip.open(sys.argv[1]) as lines,
    tempfile.TemporaryDirectory() as home,
    harness.run_upstream(Path(home)) as upstream,
):
    asyncio.run(main([json.loads(line) for line in lines], Path(home), upstream))
