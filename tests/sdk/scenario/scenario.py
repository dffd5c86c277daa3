"""The shared scenario with the blocking client, and threads. test_languages.py describes it."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from opentelemetry import trace

import steproute_client as steproute
from steproute_client import messages


def run_scenario(client, cases):
    span = trace.NonRecordingSpan(trace.SpanContext(int(os.environ["TRACE"], 16), 1, is_remote=False))
    with (
        trace.use_span(span),
        steproute.run(agent=os.environ["AGENT"], user="José"),
        steproute.step("plan", kind="planner"),
    ):
        response = client.route("Say hello.")
        print(f"plan|{len(response.text)}|||{response.routing.call_id}")
        client.report(response.routing.call_id, verdict="accepted")
        client.report(run_id=steproute.current().run_id, verdict="edited")
        with steproute.step("write"):
            print(send_call(client, "write", "auto", "stream", 10, 30_000))
            client.report(json_valid=False)
        client.route("Say hello.", annotations=messages.Annotations(step=messages.Step(id="own")))
        with ThreadPoolExecutor(len(cases)) as pool:
            print(*pool.map(steproute.carry(lambda case: run_child_step(client, *case.split(","))), cases), sep="\n")


def run_child_step(client, name, model, mode, size, timeout_ms):
    with steproute.step(name):
        return send_call(client, name, model, mode, int(size), int(timeout_ms))


def send_call(client, name, model, mode, size, timeout_ms):
    text = ""
    try:
        if mode == "unary":
            text = client.route("x" * size, model, timeout=timeout_ms / 1000).text
        else:
            with closing(client.stream("x" * size, model, timeout=timeout_ms / 1000)) as stream:
                for response in stream:
                    text += "".join(delta.part.text for delta in response.deltas)
                    if mode == "cancel":
                        break
    except steproute.SteprouteError as error:
        return f"{name}|{len(text)}|{error.reason}|{str(error.retryable).lower()}|{error.call_id}"
    return f"{name}|{len(text)}|||"


def call_until_stopped(client, model, stop_file):
    while not Path(stop_file).exists():
        for mode in ("unary", "stream"):
            print(send_call(client, mode, model, mode, 10, 30_000), flush=True)


ca = os.environ.get("CA")
with steproute.Client(tls=steproute.Tls(Path(ca).read_bytes(), "steproute") if ca else None) as client:
    call_until_stopped(client, *sys.argv[2:]) if sys.argv[1] == "loop" else run_scenario(client, sys.argv[2:])
