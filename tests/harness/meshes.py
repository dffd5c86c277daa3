"""A complete mesh for one test."""

import asyncio
import copy
import functools
import json
import os
import signal
import subprocess
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from unittest import mock

import httpx
import yaml

from steproute_services.mesh.channels import RemoteChannel, build_auth_metadata
from steproute_services.mesh.lifecycle import run_services
from steproute_services.mesh.settings import SERVICES, Settings
from steproute_services.supervisor.data_dir import DataDir, MeshInfo
from steproute_services.supervisor.ports import reserve_port
from tests.harness.polling import wait_until

STEPROUTE_COMMAND = (sys.executable, "-m", "steproute_services")


class Mesh:
    def __init__(self, directory: Path, config):
        self.data_dir = directory / "data"
        self.config_file = directory / "steproute.yaml"
        self.log_file = directory / "up.log"
        self.keys = {}
        """Each key's secret, as `workspace/name`; the first workspace's also by name alone."""
        self.environment = {}
        self.node = None
        """The services' `Node`, in this process only."""
        self.process = None
        """`steproute up`, with real processes only."""
        self.config = self._add_key_secrets(copy.deepcopy(config))
        self.config_file.write_text(yaml.safe_dump(self.config, sort_keys=False))
        self._resources = AsyncExitStack()

    @property
    def key(self):
        """The first workspace's first key."""
        return next(iter(self.keys.values()))

    @functools.cached_property
    def http(self):
        """An `httpx.AsyncClient` for the router, with `key`."""
        client = httpx.AsyncClient(
            base_url=self.http_url, headers=dict(build_auth_metadata(self.key)), timeout=60, trust_env=False
        )
        self._resources.push_async_callback(client.aclose)
        return client

    def create_stub(self, stub_type, key=None):
        """Return an async stub for the router's port that authenticates with `key` and raises `SteprouteError`."""
        channel = _AuthenticatedChannel(RemoteChannel("router", self.grpc_address, ""), key or self.key)
        self._resources.push_async_callback(channel.remote.close)
        return stub_type(channel)

    async def post_chat(self, text, model="auto", key=None, **annotations):
        """Send `text` as one user message to the chat completions endpoint, and return the HTTP response."""
        body = {"model": model, "messages": [{"role": "user", "content": text}], "steproute": annotations}
        return await self.http.post(
            "/v1/chat/completions", json=body, headers=dict(build_auth_metadata(key or self.key))
        )

    async def run_sql(self, query):
        """Return the rows of `steproute sql --json`. Records arrive shortly after their calls, so poll."""
        result = await self.run_cli("sql", query, "--json")
        assert result.returncode == 0, result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()]

    async def run_cli(self, *arguments, stdin=""):
        """Run `steproute` as this mesh's operator."""
        environment = {**self.environment, "STEPROUTE_DATA_DIR": str(self.data_dir)}
        return await run_steproute(*arguments, env=environment, stdin=stdin)

    def get_pid(self, service):
        return DataDir(self.data_dir).read_mesh_info().pids[service]

    def _add_key_secrets(self, config):
        for index, workspace in enumerate(config.get("workspaces", ())):
            for key in workspace.setdefault("keys", [{"name": "test", "role": "operator"}]):
                if "secret_env" not in key:
                    key["secret_env"] = variable = f"TEST_KEY_{len(self.environment)}"
                    secret = self.environment[variable] = f"sr-test-{len(self.environment):032}"
                    self.keys[f"{workspace['name']}/{key['name']}"] = secret
                    if index == 0:
                        self.keys[key["name"]] = secret
        return config


class _AuthenticatedChannel:
    def __init__(self, remote, key):
        self.remote = remote
        self._metadata = build_auth_metadata(key)

    def unary_unary(self, path, **codec):
        return functools.partial(self.remote.unary_unary(path, **codec), metadata=self._metadata)

    def unary_stream(self, path, **codec):
        return functools.partial(self.remote.unary_stream(path, **codec), metadata=self._metadata)


@asynccontextmanager
async def start_mesh(config, tmp_path, *, processes=False, kafka=None, database="", clickhouse="", env=None):
    """Run all services with the configuration dict `config`, in this loop or, if `processes`, under `steproute up`.

    A key with no `secret_env` gets a secret, and a workspace with no keys gets an operator's. `kafka` and `database`
    take the `kafka` and `postgres` fixtures. The same `tmp_path` again restarts on the same data.
    """
    tmp_path.mkdir(parents=True, exist_ok=True)
    test_mesh = Mesh(tmp_path, config)
    test_mesh.environment |= env or {}
    backends = {"database": database, "clickhouse": clickhouse}
    if kafka:
        backends |= {"kafka": kafka.hosts, "kafka_topic_prefix": kafka.topic_prefix}
    async with test_mesh._resources:
        mesh_info = await (_start_processes if processes else _start_in_process)(test_mesh, backends)
        test_mesh.http_url, test_mesh.grpc_address = mesh_info.http_url, mesh_info.grpc_address
        test_mesh.service_token = mesh_info.service_token
        yield test_mesh


async def _start_in_process(test_mesh, backends):
    resources, directory = test_mesh._resources, DataDir(test_mesh.data_dir)
    resources.enter_context(directory.acquire_lock())
    for name, value in test_mesh.environment.items():
        resources.enter_context(mock.patch.dict(os.environ, {name: value}))
    settings = Settings(
        data_dir=directory.path,
        service_token=directory.get_or_create_secret("service-token"),
        sealing_key=directory.get_or_create_secret("sealing-key"),
        grpc_port=reserve_port(resources),
        http_port=reserve_port(resources),
        config=test_mesh.config_file,
        **backends,
    )
    test_mesh.node = await resources.enter_async_context(run_services(settings, SERVICES))
    http_url, grpc_address = f"http://127.0.0.1:{settings.http_port}", f"127.0.0.1:{settings.grpc_port}"
    directory.write_mesh_info(mesh_info := MeshInfo(http_url, grpc_address, settings.service_token, os.getpid()))
    return mesh_info


async def _start_processes(test_mesh, backends):
    options = {
        "data_dir": test_mesh.data_dir,
        "config": test_mesh.config_file,
        "http_port": 0,
        "grpc_port": 0,
        **backends,
    }
    variables = {f"STEPROUTE_{name.upper()}": str(value) for name, value in options.items() if value != ""}
    with test_mesh.log_file.open("ab") as log:
        process = test_mesh.process = await asyncio.create_subprocess_exec(
            *STEPROUTE_COMMAND, "up", env=os.environ | variables | test_mesh.environment, stdout=log, stderr=log
        )
    test_mesh._resources.push_async_callback(_stop_process, process)

    def read_info_if_ready():
        if process.returncode is not None:
            raise RuntimeError(f"`steproute up` ended with {process.returncode}:\n{test_mesh.log_file.read_text()}")
        mesh_info = DataDir(test_mesh.data_dir).read_mesh_info()
        return mesh_info if mesh_info and mesh_info.pid == process.pid else None

    return await wait_until(read_info_if_ready, timeout=150)


async def _stop_process(process):
    if process.returncode is None:
        process.send_signal(signal.SIGTERM)
    try:
        await asyncio.wait_for(process.wait(), 90)
    finally:
        if process.returncode is None:
            process.kill()


async def run_steproute(*arguments, env=None, stdin="", cwd=None):
    """Run the `steproute` command in a subprocess, and return its `CompletedProcess` with text output."""
    return await asyncio.to_thread(
        subprocess.run,
        [*STEPROUTE_COMMAND, *map(str, arguments)],
        env=os.environ | (env or {}),
        input=stdin,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=150,
    )
