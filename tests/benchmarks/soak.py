"""Many slow streams at once, then memory over many calls: `python -m tests.benchmarks.soak [CALLS]`."""

import asyncio
import json
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks.gateways import competitors, harness
from tests.harness import start_mesh
from tests.providers.permissive import run_permissive_provider

STREAMS = 5000


async def open_stream(started, text):
    host, port = started.http_url.removeprefix("http://").split(":")
    reader, writer = await asyncio.open_connection(host, port)
    body = json.dumps({"model": "auto", "stream": True, "messages": [{"role": "user", "content": text}]})
    head = f"POST /v1/chat/completions HTTP/1.1\r\nhost: {host}\r\nconnection: close\r\nx-api-key: {started.key}\r\n"
    writer.write(f"{head}content-length: {len(body)}\r\n\r\n{body}".encode())
    assert b" 200 " in (status := await reader.readline()), status
    return reader, writer


async def measure_median_ms(started):
    times = []
    for number in range(200):
        start_time = time.perf_counter()
        (await started.post_chat(f"Call {number}")).raise_for_status()
        times.append(time.perf_counter() - start_time)
    return statistics.median(times) * 1000


async def measure_with_open_streams(directory):
    async with (
        run_permissive_provider() as provider,
        start_mesh(provider.build_config(), directory, processes=True) as started,
    ):
        median_ms = await measure_median_ms(started)
        print(f"Alone, a call takes {median_ms:.1f} ms, with {harness.measure_memory_mb(started.process):.0f} MB.")
        provider.resume_streams.clear()
        streams = []
        while len(streams) < STREAMS:
            streams += await asyncio.gather(*(open_stream(started, "Slowly") for _ in range(250)))
        _, stalled = await open_stream(started, "flood")
        await asyncio.sleep(20)
        print(
            f"Beside {provider.open_streams - 1:,} open streams and a stalled reader, it takes "
            f"{await measure_median_ms(started):.1f} ms, with {harness.measure_memory_mb(started.process):.0f} MB."
        )
        stalled.close()
        provider.resume_streams.set()
        completed_count = sum([b"[DONE]" in await reader.read() for reader, _ in streams])
        print(f"{completed_count:,} of them completed.")


def repeat_calls(directory, calls):
    with (
        harness.run_upstream(directory) as address,
        competitors.run_steproute(address, directory, in_process=False) as gateway,
    ):
        answered = 0
        while answered < calls:
            run = harness.run_load(gateway.endpoints["plain"], harness.SHAPES[0], connections=32, seconds=60)
            answered += run["requests"] - run["failed"]
            print(f"{answered:>9,} calls: {harness.measure_memory_mb(gateway.process):.0f} MB", flush=True)
        print(f"ClickHouse has {gateway.count_recorded_calls():,}.")


resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit := resource.getrlimit(resource.RLIMIT_NOFILE)[1], hard_limit))
with tempfile.TemporaryDirectory() as home:
    asyncio.run(measure_with_open_streams(Path(home)))
    repeat_calls(Path(home), int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
