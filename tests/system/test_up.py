"""Starting and stopping the mesh."""

import asyncio
import json
import re
import signal
import socket
import ssl
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import grpc
import httpx
import openai
import psutil
import pytest
import trustme
import yaml
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from steproute.router.v1.router_pb2 import RouteRequest
from steproute.router.v1.router_pb2_grpc import RouterServiceStub
from steproute_services.mesh.settings import SERVICES
from steproute_services.supervisor.data_dir import DataDir
from tests.harness import run_steproute, start_mesh, wait_until
from tests.harness.meshes import STEPROUTE_COMMAND
from tests.providers import Completion
from tests.providers import run_provider as strict_provider
from tests.providers.permissive import COST_NANO_USD
from tests.system.launcher import launch_steproute

HELLO = {"model": "auto", "messages": [{"role": "user", "content": "Hello"}]}


def list_live_processes(processes):
    return [process for process in processes if process.is_running() and process.status() != psutil.STATUS_ZOMBIE]


def write_config_file(provider, directory):
    path = directory / "steproute.yaml"
    path.write_text(yaml.safe_dump(provider.build_config(keys=[{"name": "app", "secret_env": "APP_KEY"}])))
    return path


async def test_http_and_grpc_calls_reach_clickhouse_through_kafka_exactly_once(provider, tmp_path, kafka):
    async with start_mesh(provider.build_config(), tmp_path, processes=True, kafka=kafka) as test_mesh:
        router, request = (
            test_mesh.create_stub(RouterServiceStub),
            RouteRequest(prompt={"messages": [{"role": 2, "text": "Hi"}]}),
        )
        async with openai.AsyncOpenAI(base_url=f"{test_mesh.http_url}/v1", api_key=test_mesh.key) as client:
            chats = await asyncio.gather(*(client.chat.completions.create(**HELLO) for _ in range(20)))
        routes = await asyncio.gather(*(router.Route(request) for _ in range(20)))
        reported_costs = {item.id: Decimal(str(item.routing["cost_usd"])) * 10**9 for item in chats}
        reported_costs |= {item.routing.call_id: item.routing.cost_nano_usd for item in routes}

        async def is_every_call_recorded():
            rows = await test_mesh.run_sql("SELECT call_id, toInt64(cost_usd * 1000000000) AS cost FROM calls")
            return sorted((row["call_id"], int(row["cost"])) for row in rows) == sorted(reported_costs.items())

        await wait_until(is_every_call_recorded, timeout=60)
    assert list(reported_costs.values()) == [COST_NANO_USD] * 40


async def test_each_service_is_a_process_with_health_and_reflection_and_none_outlives_up(provider, tmp_path):
    async with start_mesh(provider.build_config(), tmp_path, processes=True) as test_mesh:
        running = DataDir(test_mesh.data_dir).read_mesh_info()
        for service in SERVICES:
            name = f"steproute.{service}.v1.{service.capitalize()}Service"
            with grpc.insecure_channel(running.addresses[service]) as channel:
                health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=name))
                reflection = ProtoReflectionDescriptorDatabase(channel)
                assert health.status == health.SERVING
                assert name in reflection.get_services()
                assert reflection.FindFileContainingSymbol(name).package == f"steproute.{service}.v1"
        children = psutil.Process(test_mesh.process.pid).children()
        assert len({*running.pids.values()}) == len(children) == 9

        test_mesh.process.kill()
        await wait_until(lambda: not list_live_processes(children), timeout=10)


async def test_ctrl_c_lets_an_open_stream_end_and_records_it(provider, tmp_path):
    async with start_mesh(provider.build_config(), tmp_path, processes=True) as test_mesh:
        children = psutil.Process(test_mesh.process.pid).children()
        provider.resume_streams.clear()
        async with test_mesh.http.stream("POST", "/v1/chat/completions", json=HELLO | {"stream": True}) as response:
            test_mesh.process.send_signal(signal.SIGINT)
            await asyncio.sleep(1)
            provider.resume_streams.set()
            assert (await response.aread()).endswith(b"data: [DONE]\n\n")

        assert await test_mesh.process.wait() == 0
        assert not list_live_processes(children)
        assert await test_mesh.run_sql("SELECT status FROM calls") == [{"status": "answered"}]
        assert "Traceback" not in test_mesh.log_file.read_text()


async def test_with_only_a_providers_variable_up_creates_a_key_once_and_routes(tmp_path):
    async with strict_provider("anthropic", key="sk-ant-test") as anthropic:
        anthropic.respond = lambda request: Completion("Good day")
        address = anthropic.build_config("anthropic")["base_url"].removesuffix("/v1")
        env = {"ANTHROPIC_API_KEY": "sk-ant-test", "ANTHROPIC_BASE_URL": address}
        async with launch_steproute(tmp_path, "--in-process", env=env) as first:
            tiers = re.findall(r"yes +(\w+)", (await first.run_cli("models", "list")).stdout)
            assert first.first_key not in first.log.read_text()
        (tmp_path / "data/first-key").unlink()
        async with launch_steproute(tmp_path, "--in-process", env=env) as second:
            routed = json.loads((await second.run_cli("route", "Hello", "--json", "--key", first.first_key)).stdout)

    assert tiers == ["simple", "medium", "complex"]
    assert second.first_key is None
    assert (routed["text"], routed["routing"]["provider"]) == ("Good day", "anthropic")
    assert routed["routing"]["cost_usd"] > 0


async def test_certificate_enables_tls_on_both_ports(provider, tmp_path):
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    for name, pem in (("ca", authority.cert_pem), ("cert", issued.cert_chain_pems[0]), ("key", issued.private_key_pem)):
        pem.write_to_path(tmp_path / name)
    options = (
        "--config",
        write_config_file(provider, tmp_path),
        "--tls-cert",
        "cert",
        "--tls-key",
        "key",
        "--in-process",
    )

    async with launch_steproute(tmp_path, *options, env={"APP_KEY": "sr-app"}) as test_mesh:
        async with httpx.AsyncClient(verify=ssl.create_default_context(cafile=tmp_path / "ca")) as http:
            response = await http.post(
                f"{test_mesh.http_url}/v1/chat/completions", json=HELLO, headers={"x-api-key": "sr-app"}
            )
        route = ("route", "Hello", "--key", "sr-app", "--tls-ca", tmp_path / "ca", "--address")
        secure, plain = [
            await run_steproute(*route, item) for item in (test_mesh.grpc_address, test_mesh.grpc_address[6:])
        ]
        misnamed = await run_steproute(*route, test_mesh.grpc_address, "--tls-name", "another")
        untrusted = await run_steproute(*route[:4], "--address", test_mesh.grpc_address)

        assert (test_mesh.http_url[:6], response.status_code) == ("https:", 200)
        assert (secure.returncode, plain.returncode) == (0, 1), secure.stderr
        assert "after tls:// if it has TLS" in plain.stderr
        assert "is for a different name" in misnamed.stderr
        assert "no trusted authority" in untrusted.stderr
        assert (await test_mesh.run_cli("keys", "list")).returncode == 0
        assert "Handshake" not in test_mesh.log.read_text()


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (
            "up --http-port {taken} --grpc-port 0",
            "Port {taken} on 127.0.0.1 is in use. Choose another with --http-port",
        ),
        ("up --http-port 0 --grpc-port 0 --config {bad}", "bad.yaml:1: workspace: there is no such setting; did you"),
        ("up --tls-cert {bad} --tls-key {bad}", "are not a PEM certificate"),
        ("keys list --tls-ca {bad}", "bad.yaml is not a PEM certificate"),
        ("serve policy --host 0.0.0.0", "needs --tls-cert"),
        ("serve router --peer admin=admin.invalid:1", "needs --tls-ca"),
        ("route Hello --key sr-app", "Is `steproute up` running?"),
    ],
)
async def test_startup_error_is_printed_without_a_traceback(tmp_path, closed_port, arguments, expected_message):
    (tmp_path / "bad.yaml").write_text("workspace: []\n")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        names = {"taken": taken.getsockname()[1], "bad": tmp_path / "bad.yaml"}
        result = await run_steproute(
            *arguments.format(**names).split(), cwd=tmp_path, env={"STEPROUTE_ADDRESS": f"127.0.0.1:{closed_port}"}
        )

    assert result.returncode == 1
    assert expected_message.format(**names) in result.stderr
    assert "Traceback" not in result.stderr


async def test_service_token_mismatch_is_logged(provider, tmp_path):
    async with start_mesh(provider.build_config(), tmp_path) as test_mesh:
        serve = (
            "serve",
            "policy",
            "--grpc-port",
            "0",
            "--peer",
            f"admin={test_mesh.grpc_address}",
            "--data-dir",
            "own",
        )
        process = await asyncio.create_subprocess_exec(*STEPROUTE_COMMAND, *serve, cwd=tmp_path, stderr=subprocess.PIPE)
        try:
            await asyncio.wait_for(process.stderr.readuntil(b"the same STEPROUTE_SERVICE_TOKEN"), 60)
        finally:
            process.kill()
            await process.wait()


@pytest.fixture
def installed_command(tmp_path):
    """The `steproute` command of a wheel, in an environment that has only what the wheel declares."""
    root, uv, python = Path(__file__).parents[2], Path(sys.executable).with_name("uv"), tmp_path / "env/bin/python"
    subprocess.run([uv, "build", "--quiet", "--out-dir", tmp_path, root], check=True)
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, tmp_path / "env"], check=True)
    install = [uv, "pip", "install", "--quiet", "--python", python, "--constraint", root / "constraints.txt"]
    subprocess.run([*install, *tmp_path.glob("*.whl")], check=True)
    return python.with_name("steproute")


async def test_a_wheel_routes_outside_the_checkout(provider, tmp_path, installed_command):
    options = ("--in-process", "--config", write_config_file(provider, tmp_path))
    async with (
        launch_steproute(tmp_path, *options, env={"APP_KEY": "sr-app"}, command=[installed_command]) as test_mesh,
        httpx.AsyncClient(base_url=test_mesh.http_url, headers={"x-api-key": "sr-app"}) as http,
    ):
        assert (await http.post("/v1/chat/completions", json=HELLO)).status_code == 200
        assert "<html" in (await http.get("/")).text
        assert (await test_mesh.run_cli("sql", "SELECT model FROM calls", "--json")).stdout == '{"model":"only"}\n'
