"""How long converting a large report to JSON blocks the event loop: python -m tests.benchmarks.console"""

import asyncio
import json
import time

import uvloop
from google.protobuf.json_format import MessageToDict

from steproute.analytics.v1.analytics_pb2 import GetRunResponse
from steproute_services.router.console.transcoding import serialize_message

ROUNDS = 10


def build_largest_run():
    report = GetRunResponse()
    step = report.steps.add(step_id="read")
    for number in range(2000):
        call = step.calls.add(call_id=f"call_{number:032}", run_id="job", model="small", cost_nano_usd=number)
        call.time.FromSeconds(1_800_000_000 + number)
        call.tokens.answer = call.tokens.uncached_input = number
    return report


def convert_blocking(report):
    return json.dumps(MessageToDict(report, always_print_fields_with_no_presence=True))


async def convert_on_loop(report):
    convert_blocking(report)


async def convert_in_thread(report):
    await asyncio.to_thread(convert_blocking, report)


async def measure_loop_delays(convert, report):
    """Return the sorted CPU milliseconds between event loop iterations while `convert` runs."""
    delays = []
    for _ in range(ROUNDS):
        task = asyncio.create_task(convert(report))
        while not task.done():
            before = time.process_time()
            await asyncio.sleep(0)
            delays.append((time.process_time() - before) * 1000)
    return sorted(delays)


def compute_weighted_percentile(delays, share):
    """Weight each delay by its length, as a request is more likely to arrive during a long one."""
    remaining = sum(delays) * share
    return next(delay for delay in delays if (remaining := remaining - delay) <= 0)


async def main():
    report = build_largest_run()
    for convert in (convert_on_loop, convert_in_thread, serialize_message):
        delays = await measure_loop_delays(convert, report)
        median, p95 = (compute_weighted_percentile(delays, share) for share in (0.5, 0.95))
        print(f"{convert.__name__:18} median {median:6.2f} ms   p95 {p95:6.2f} ms")


if __name__ == "__main__":
    uvloop.run(main())
