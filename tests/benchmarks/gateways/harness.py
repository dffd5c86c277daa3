"""Runs the gateway on one core, and wrk and an nginx with fixed responses on another."""

import json
import os
import random
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

GATEWAY_CORE, LOAD_CORE = sorted(os.sched_getaffinity(0))[:2]
CHUNKS = 100
ENVELOPE = {"id": "chatcmpl-1", "created": 1, "model": "fixed"}
USAGE = {"prompt_tokens": 500, "completion_tokens": 100, "total_tokens": 600}


class Shape(NamedTuple):
    name: str
    messages: int
    stream: bool = False


SHAPES = (Shape("small", 1), Shape("large", 61), Shape("stream", 1, stream=True))


class Endpoint(NamedTuple):
    url: str
    model: str
    headers: dict


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def run_server(command, core, port, directory, env=None, cwd=None):
    """Start `command` pinned to `core`, and yield the process once it listens on `port`."""
    with (directory / f"{port}.log").open("w") as log:
        process = subprocess.Popen(
            ["taskset", "-c", str(core), *map(str, command)],
            env=os.environ | (env or {}),
            cwd=cwd or directory,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        while not _is_listening(port):
            if process.poll() is not None:
                raise SystemExit(f"{command[0]} did not start:\n{Path(log.name).read_text()[-2000:]}")
            time.sleep(0.1)
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
        process.wait()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def run_upstream(directory):
    """Start nginx and yield its URL. `/plain/v1` returns a complete response, and `/stream/v1` a stream."""
    message = {"role": "assistant", "content": "word " * CHUNKS}
    completion = ENVELOPE | {"object": "chat.completion", "usage": USAGE}
    completion["choices"] = [{"index": 0, "message": message, "finish_reason": "stop"}]
    chunks = [{"choices": [{"index": 0, "delta": {"content": "word "}, "finish_reason": None}]}] * CHUNKS
    chunks += [{"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}, {"choices": [], "usage": USAGE}]
    events = [json.dumps(ENVELOPE | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
    stream = "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])
    # One of nginx's strings holds 4 KB.
    parts = [stream[start : start + 3000] for start in range(0, len(stream), 3000)]
    port = find_free_port()
    (directory / "nginx.conf").write_text(f"""
        daemon off; master_process off; user root; pid nginx.pid; events {{ worker_connections 8192; }}
        http {{
          access_log off; client_max_body_size 64m; keepalive_requests 100000000;
          {" ".join(f"{kind}_temp_path tmp;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))}
          server {{
            listen 127.0.0.1:{port};
            location /plain/ {{ default_type application/json; return 200 '{json.dumps(completion)}'; }}
            location /stream/ {{
              default_type text/event-stream;
              {" ".join(f"set $part{index} '{part}';" for index, part in enumerate(parts))}
              return 200 "{"".join(f"$part{index}" for index in range(len(parts)))}";
            }}
          }}
        }}""")
    with run_server(["nginx", "-p", directory, "-c", "nginx.conf", "-e", "stderr"], LOAD_CORE, port, directory):
        yield f"http://127.0.0.1:{port}"


def run_load(endpoint, shape, connections, seconds):
    """Run wrk against `endpoint`, and return its request counts and latency percentiles."""
    command = ["taskset", "-c", str(LOAD_CORE), "wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s"]
    for name, value in endpoint.headers.items():
        command += ["-H", f"{name}: {value}"]
    command += ["-s", str(Path(__file__).with_name("load.lua")), endpoint.url, "--", endpoint.model]
    command += [str(shape.messages), "stream" if shape.stream else "plain", str(random.randrange(2**31))]
    return json.loads(subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()[-1])


def list_process_tree(process):
    parent = psutil.Process(process.pid)
    return [parent, *parent.children(recursive=True)]


def measure_memory_mb(process, metric="pss"):
    """Sum `metric` over the process tree. `pss` counts a shared page once; `rss` counts it in every process."""
    return sum(getattr(member.memory_full_info(), metric) for member in list_process_tree(process)) / 1e6


def measure_cpu_seconds(process):
    return sum(sum(member.cpu_times()[:2]) for member in list_process_tree(process))
