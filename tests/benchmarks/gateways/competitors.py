"""Starts each gateway on the same upstream. Competitors are installed into separate environments."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tests.benchmarks.gateways.harness import GATEWAY_CORE, Endpoint, find_free_port, run_server

INSTALL_DIRECTORY = Path(".cache/peers").resolve()
KINDS = ("plain", "stream")


class Gateway(NamedTuple):
    process: subprocess.Popen
    endpoints: dict[str, Endpoint]
    count_recorded_calls: Callable[[], int] | None = None


def install_competitor(name):
    home, uv = INSTALL_DIRECTORY / name, Path(sys.executable).with_name("uv")
    if name not in ("portkey", "tensorzero", "litellm") or (home / "installed").exists():
        return
    home.mkdir(parents=True, exist_ok=True)
    if name == "portkey":
        subprocess.run(
            ["npm", "install", "--ignore-scripts", "--prefix", home, "@portkey-ai/gateway@1.15.2"], check=True
        )
    else:
        package = {"tensorzero": "tensorzero==2026.6.0", "litellm": "litellm[proxy]==1.108.36"}[name]
        subprocess.run([uv, "venv", "--quiet", "--clear", "--python", sys.executable, home], check=True)
        subprocess.run([uv, "pip", "install", "--quiet", "--python", home / "bin/python", package], check=True)
    (home / "installed").touch()


def _build_chat_url(port, prefix=""):
    return f"http://127.0.0.1:{port}{prefix}/v1/chat/completions"


@contextmanager
def run_portkey(upstream_url, directory):
    port, home = find_free_port(), INSTALL_DIRECTORY / "portkey/node_modules/@portkey-ai/gateway"
    command = ["node", "build/start-server.js", f"--port={port}", "--headless"]
    headers = {"authorization": "Bearer none", "x-portkey-provider": "openai"}
    with run_server(command, GATEWAY_CORE, port, directory, {"NODE_ENV": "production"}, home) as process:
        hosts = {kind: {"x-portkey-custom-host": f"{upstream_url}/{kind}/v1"} for kind in KINDS}
        yield Gateway(
            process, {kind: Endpoint(_build_chat_url(port), "fixed", headers | hosts[kind]) for kind in KINDS}
        )


@contextmanager
def run_tensorzero(upstream_url, directory):
    port, config = find_free_port(), directory / "tensorzero.toml"
    models = "".join(
        f'[models.{kind}]\nrouting = ["fixed"]\n[models.{kind}.providers.fixed]\ntype = "openai"\n'
        f'model_name = "fixed"\napi_base = "{upstream_url}/{kind}/v1"\napi_key_location = "none"\n'
        for kind in KINDS
    )
    config.write_text(
        f"[gateway]\nobservability.enabled = false\ndisable_pseudonymous_usage_analytics = true\n{models}"
    )
    address = directory / "tensorzero.url"
    script = (
        "import pathlib, signal, sys; from tensorzero.tensorzero import _start_http_gateway as start\n"
        "gateway = start(config_file=sys.argv[1], clickhouse_url=None, postgres_url=None, valkey_url=None,"
        " async_setup=False)\n"
        "pathlib.Path(sys.argv[2]).write_text(gateway.base_url)\n"
        "import socket; ready = socket.create_server(('127.0.0.1', int(sys.argv[3]))); signal.pause()"
    )
    command = [INSTALL_DIRECTORY / "tensorzero/bin/python", "-c", script, config, address, port]
    with run_server(command, GATEWAY_CORE, port, directory) as process:
        url = f"{address.read_text().rstrip('/')}/chat/completions"
        yield Gateway(process, {kind: Endpoint(url, f"tensorzero::model_name::{kind}", {}) for kind in KINDS})


@contextmanager
def run_litellm(upstream_url, directory):
    port, config = find_free_port(), directory / "litellm.yaml"
    routes = {
        kind: {"model": "openai/fixed", "api_base": f"{upstream_url}/{kind}/v1", "api_key": "none"} for kind in KINDS
    }
    models = [{"model_name": kind, "litellm_params": route} for kind, route in routes.items()]
    settings = {"litellm_settings": {"telemetry": False}, "general_settings": {"master_key": "sk-benchmark-only-key"}}
    config.write_text(json.dumps({"model_list": models} | settings))
    command = [INSTALL_DIRECTORY / "litellm/bin/litellm", "--config", config, "--host", "127.0.0.1", "--port", port]
    with run_server(command, GATEWAY_CORE, port, directory, {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}) as process:
        headers = {"authorization": "Bearer sk-benchmark-only-key"}
        yield Gateway(process, {kind: Endpoint(_build_chat_url(port), kind, headers) for kind in KINDS})


def make_workspace(kind, upstream_url, budgets):
    prices = {"simple": (0.1, 0.4), "medium": (2, 10), "complex": (5, 25)}
    return {
        "name": kind,
        "keys": [{"name": "app", "secret_env": f"{kind.upper()}_KEY", "team": "support"}],
        "providers": [{"name": "fixed", "kind": "openai-compatible", "base_url": f"{upstream_url}/{kind}/v1"}],
        "models": [
            {"name": tier, "provider": "fixed", "tier": tier, "context_window": 200_000, "max_output_tokens": 8000}
            | {"usd_per_mtok": {"input": price[0], "output": price[1]}}
            for tier, price in prices.items()
        ],
        "policies": [
            {"name": "cheap-summaries", "when": {"task_type": "summarization"}, "prefer": "cost"},
            {"name": "in-house", "when": {"team": "support"}, "allow_providers": ["fixed"]},
        ],
        "budgets": [{"name": "monthly", "limit_usd": 1_000_000}] if budgets else [],
    }


@contextmanager
def run_steproute(upstream_url, directory, *, in_process, budgets=False):
    port, config = find_free_port(), directory / "steproute.yaml"
    config.write_text(json.dumps({"workspaces": [make_workspace(kind, upstream_url, budgets) for kind in KINDS]}))
    env = {f"{kind.upper()}_KEY": f"sr-benchmark-{kind}" for kind in KINDS}
    cli, data = [sys.executable, "-m", "steproute_services"], ["--data-dir", directory / f"data-{port}"]
    command = [*cli, "up", "--config", config, "--http-port", port, "--grpc-port", 0, *data]

    def count_recorded_calls():
        query = [*cli, "sql", "SELECT count() AS calls FROM calls WHERE status = 'answered'", "--json", *data]
        return int(json.loads(subprocess.run(query, capture_output=True, check=True).stdout)["calls"])

    with run_server(command + ["--in-process"] * in_process, GATEWAY_CORE, port, directory, env) as process:
        while not (data[1] / "mesh.json").exists():
            time.sleep(0.1)
        keys = {kind: {"authorization": f"Bearer sr-benchmark-{kind}"} for kind in KINDS}
        yield Gateway(
            process, {kind: Endpoint(_build_chat_url(port), "auto", keys[kind]) for kind in KINDS}, count_recorded_calls
        )


GATEWAYS = {
    "litellm": run_litellm,
    "portkey": run_portkey,
    "tensorzero": run_tensorzero,
    "mesh": partial(run_steproute, in_process=False),
    "in-process": partial(run_steproute, in_process=True),
    "mesh+budget": partial(run_steproute, in_process=False, budgets=True),
    "in-process+budget": partial(run_steproute, in_process=True, budgets=True),
}
