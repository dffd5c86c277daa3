"""Latency of each RPC, the chat ingress and the command line: `python -m tests.benchmarks.interfaces`."""

import base64
import http.client
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import grpc

from steproute.router.v1.router_pb2 import ReportOutcomeRequest
from steproute_services.supervisor.data_dir import DataDir
from steproute_services.wire.chat.ingress_request import ChatIngress
from tests.benchmarks.gateways import competitors, harness

SECONDS = 2
WORKSPACES = 1000
WORDS = Path(json.__file__).with_name("decoder.py").read_text().split()


def make_user_message(content):
    return {"role": "user", "content": content}


def generate_text(size):
    return " ".join(random.choices(WORDS, k=size // 5))[:size]


def make_tool(number):
    fields = {f"field_{index}": {"type": "string", "description": generate_text(60)} for index in range(5)}
    schema = {"type": "object", "properties": fields}
    return {
        "type": "function",
        "function": {"name": f"tool_{number}", "description": generate_text(200), "parameters": schema},
    }


IMAGE = {
    "type": "image_url",
    "image_url": {"url": f"data:image/png;base64,{base64.b64encode(os.urandom(10**7)).decode()}"},
}
INPUTS = {
    "2 KB": {"messages": [make_user_message(generate_text(2000))]},
    "125 KB": {"messages": [make_user_message(generate_text(2000)) for _ in range(61)]},
    "100 tools": {
        "messages": [make_user_message(generate_text(2000))],
        "tools": [make_tool(number) for number in range(100)],
    },
    "10 MB image": {"messages": [make_user_message([{"type": "text", "text": "What is this?"}, IMAGE])]},
}


def measure_call(call, process):
    """Return the median latency of `call`, and the gateway's CPU time per call, formatted in milliseconds."""
    call()
    times, cpu = [], harness.measure_cpu_seconds(process)
    while sum(times) < SECONDS:
        start_time = time.perf_counter()
        call()
        times.append(time.perf_counter() - start_time)
    return (
        f"{statistics.median(times) * 1e3:.2f} ({(harness.measure_cpu_seconds(process) - cpu) / len(times) * 1e3:.2f})"
    )


def measure_rpcs(gateway, mesh):
    channel = grpc.insecure_channel(mesh.grpc_address)
    connection = http.client.HTTPConnection(mesh.http_url.removeprefix("http://"))

    def bind_rpc(name, payload):
        streams = name == "RouteStream"
        method = (channel.unary_stream if streams else channel.unary_unary)(
            f"/steproute.router.v1.RouterService/{name}"
        )
        key = tuple(gateway.endpoints["stream" if streams else "plain"].headers.items())
        return lambda: list(method(payload, metadata=key)) if streams else method(payload, metadata=key)

    def post_chat(body):
        connection.request("POST", "/v1/chat/completions", body, gateway.endpoints["plain"].headers)
        response = connection.getresponse()
        assert (response.read(), response.status)[1] == 200

    print("| | Chat ingress | Route | RouteStream | Decide |\n|---|---|---|---|---|")
    for name, fields in INPUTS.items():
        body = json.dumps(fields | {"model": "auto"}).encode()
        payload = ChatIngress(json.loads(body), {}).request.SerializeToString()
        calls = [
            lambda body=body: post_chat(body),
            *(bind_rpc(item, payload) for item in ("Route", "RouteStream", "Decide")),
        ]
        print(f"| {name} | {' | '.join(measure_call(call, gateway.process) for call in calls)} |")
    for count in (1, 1000):
        report = ReportOutcomeRequest(outcomes=[{"call_id": f"call_{item}", "retried": False} for item in range(count)])
        report_outcomes = bind_rpc("ReportOutcome", report.SerializeToString())
        print(f"ReportOutcome of {count}: {measure_call(report_outcomes, gateway.process)}")


def time_command(*arguments, env=None):
    start_time = time.perf_counter()
    executable = Path(sys.executable).with_name("steproute")
    subprocess.run([executable, *arguments], env=os.environ | (env or {}), check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start_time


def measure_many_workspaces(gateway, upstream, data_dir):
    names = ["plain", *(f"w{number}" for number in range(WORKSPACES - 1))]
    template = competitors.make_workspace("plain", upstream, budgets=False)
    workspaces = [
        template | {"name": name, "keys": [{"name": "app", "secret_env": f"{name.upper()}_KEY"}]} for name in names
    ]
    (file := data_dir.with_name("many.yaml")).write_text(json.dumps({"workspaces": workspaces}))
    secrets = {f"{name.upper()}_KEY": f"sr-benchmark-{name}" for name in names}
    seconds = time_command("apply", file, "--data-dir", data_dir, env=secrets)
    after = harness.run_load(gateway.endpoints["plain"], harness.SHAPES[0], connections=1, seconds=SECONDS)
    print(f"apply, {WORKSPACES:,} workspaces: {seconds:.2f} s; then a 2 KB call takes {after['median_ms']:.2f} ms")
    print(f"Memory then: {harness.measure_memory_mb(gateway.process):.0f} MB")


os.sched_setaffinity(0, {harness.LOAD_CORE})
print(f"--help: {statistics.median(time_command('--help') for _ in range(9)) * 1e3:.0f} ms")
for in_process in (False, True):
    with (
        tempfile.TemporaryDirectory() as home,
        harness.run_upstream(Path(home)) as address,
        competitors.run_steproute(address, Path(home), in_process=in_process) as started,
    ):
        (data,) = Path(home).glob("data-*")
        print(f"\n{'In one process' if in_process else 'As a mesh'}: median ms (CPU ms)")
        measure_rpcs(started, DataDir(data).read_mesh_info())
        measure_many_workspaces(started, address, data)
