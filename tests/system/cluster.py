"""The Kubernetes manifests as plain processes: each pod's own arguments and variables, on its own loopback address."""

import asyncio
import os
import re
import secrets
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

import grpc
import yaml
from grpc_health.v1 import health_pb2, health_pb2_grpc

from steproute_services.supervisor.ports import reserve_port
from tests.harness import wait_until
from tests.harness.meshes import STEPROUTE_COMMAND

DEPLOY = Path(__file__).parents[2] / "deploy"
REPLICAS = 2


def load_manifests():
    return [
        item for file in sorted(DEPLOY.glob("kubernetes/*.yaml")) for item in yaml.safe_load(file.read_text())["items"]
    ]


def read_image_variables():
    return dict(re.findall(r"(STEPROUTE_\w+)=(\S+)", (DEPLOY / "Dockerfile").read_text()))


class Pod:
    def __init__(self, service, address, arguments, variables, log):
        self.service, self.address, self.variables, self.log = service, address, variables, log
        self._arguments = arguments
        self.process = None

    async def start(self):
        with self.log.open("ab") as log:
            self.process = await asyncio.create_subprocess_exec(
                *STEPROUTE_COMMAND, *self._arguments, env=os.environ | self.variables, stdout=log, stderr=log
            )
        await wait_until(self._probe, timeout=180)

    async def stop(self):
        if self.process and self.process.returncode is None:
            self.process.send_signal(signal.SIGTERM)
            await self.process.wait()

    async def _probe(self):
        if self.process.returncode is not None:
            raise RuntimeError(f"{self.service} ended:\n{self.log.read_text()}")
        target = f"{self.address}:{self.variables['STEPROUTE_HEALTH_PORT']}"
        async with grpc.aio.insecure_channel(target, [("grpc.enable_http_proxy", 0)]) as channel:
            try:
                response = await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=2)
            except grpc.RpcError:
                return False
        return response.status == response.SERVING


def build_pods(directory, kafka, database):
    """Yield the manifests' pods, replacing only what a cluster supplies: addresses, mount points and stores."""
    secrets_directory = directory / "secrets"
    subprocess.run([DEPLOY / "make-secrets", secrets_directory], check=True)
    items = load_manifests()
    settings = next(item["data"] for item in items if item["kind"] == "ConfigMap")
    templates = [item["spec"]["template"] for item in items if item["kind"] in ("Deployment", "StatefulSet")]
    subnet = f"127.{secrets.randbelow(200) + 20}"
    addresses = {
        template["metadata"]["labels"]["service"]: [f"{subnet}.{index}.{replica + 1}" for replica in range(REPLICAS)]
        for index, template in enumerate(templates)
    }
    sources = {
        ("configMapRef", "steproute"): settings
        | {"STEPROUTE_KAFKA": kafka.hosts, "STEPROUTE_KAFKA_TOPIC_PREFIX": kafka.topic_prefix},
        ("secretRef", "steproute"): {
            "STEPROUTE_SERVICE_TOKEN": (secrets_directory / "service-token").read_text(),
            "STEPROUTE_DATABASE": database,
        },
        ("secretRef", "steproute-sealing"): {"STEPROUTE_SEALING_KEY": (secrets_directory / "sealing-key").read_text()},
        ("secretRef", "steproute-providers"): {},
    }
    with ExitStack() as exit_stack:
        ports = {name: str(reserve_port(exit_stack, subnet + ".0.1")) for name in settings if name.endswith("_PORT")}

    def resolve_peer(peer):
        assert peer[2] == settings["STEPROUTE_GRPC_PORT"]
        assert any(item["kind"] == "Service" and item["metadata"]["name"] == f"steproute-{peer[1]}" for item in items)
        return f",{peer[1]}=".join(f"{address}:{ports['STEPROUTE_GRPC_PORT']}" for address in addresses[peer[1]])

    for template in templates:
        service, (container,) = template["metadata"]["labels"]["service"], template["spec"]["containers"]
        assert str(container["readinessProbe"]["grpc"]["port"]) == settings["STEPROUTE_HEALTH_PORT"]
        variables = read_image_variables()
        for source in container["envFrom"]:
            ((kind, reference),) = source.items()
            variables |= sources[kind, reference["name"]]
        variables = {name: re.sub("^/tls", str(secrets_directory), value) for name, value in variables.items()} | ports
        variables["STEPROUTE_PEER"] = re.sub(r"dns:///steproute-(\w+):(\d+)", resolve_peer, variables["STEPROUTE_PEER"])
        arguments = [argument.replace("$(SERVICE)", service) for argument in container["args"]]
        # With no ClickHouse server to share, a second analytics would hold half of the records.
        for address in addresses[service][: 1 if service == "analytics" else REPLICAS]:
            pod_variables = {"STEPROUTE_HOST": address, "STEPROUTE_DATA_DIR": str(directory / address)}
            yield Pod(service, address, arguments, variables | pod_variables, directory / f"{service}-{address}.log")
