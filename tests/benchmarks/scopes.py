"""What the Python scopes add to a call: `PYTHONPATH=sdk/python python -m tests.benchmarks.scopes`.

Each figure is the CPU time of the work inside a step, less that of the same work with no scope: the best of 15 rounds.
"""

import time
import timeit

import httpx2
import openai

import steproute_client as steproute
from steproute_client.messages import Annotations
from steproute_client.requests import fill_annotations

CALLS = 2000


def measure_microseconds(work):
    return min(timeit.repeat(work, timer=time.process_time, number=CALLS, repeat=15)) / CALLS * 1e6


def main():
    sent = []
    http = httpx2.Client(
        transport=httpx2.MockTransport(lambda request: sent.append(request) or httpx2.Response(200, json={}))
    )
    client = openai.OpenAI(base_url="http://router.test/v1", api_key="key", http_client=http)
    client.chat.completions.create(model="auto", messages=[{"role": "user", "content": "Hi"}])
    steproute.instrument(client)
    [request], [hook] = sent, http.event_hooks["request"]
    original_headers = request.headers

    def reset_headers():
        request.headers = original_headers.copy()

    def annotate_headers():
        reset_headers()
        hook(request)

    def create_step():
        return steproute.step("extract_order", kind="extractor")

    def run_in_block(work):
        with create_step():
            work()

    kinds = {
        "no call": (lambda: None, lambda: None),
        "gRPC": (Annotations, lambda: fill_annotations(Annotations(), None)),
        "openai": (reset_headers, annotate_headers),
    }
    with steproute.run(agent="support-bot", user="u-17"), steproute.step("triage"):
        for name, (baseline, annotated) in kinds.items():
            base = measure_microseconds(baseline)
            decorated = measure_microseconds(create_step()(annotated)) - base
            block = measure_microseconds(lambda annotated=annotated: run_in_block(annotated)) - base
            print(f"{name:8} decorator {decorated:5.1f} µs   with-block {block:5.1f} µs")


if __name__ == "__main__":
    main()
