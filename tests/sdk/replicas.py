"""Two routers with TLS in front of a mesh, behind one name."""

import asyncio
import os
import socket
import ssl
import struct
from contextlib import asynccontextmanager

import httpx
import trustme
from prometheus_client.parser import text_string_to_metric_families

from steproute_services.mesh.settings import SERVICES
from tests.harness.meshes import STEPROUTE_COMMAND

NAME = "routers.test"
CERTIFICATE_NAME = "steproute"
HOSTS = ("127.0.0.1", "127.0.0.2")


class RouterReplicas:
    def __init__(self, mesh, directory):
        self._mesh, self._directory, self._processes = mesh, directory, {}
        with socket.create_server((HOSTS[0], 0)) as grpc, socket.create_server((HOSTS[0], 0)) as http:
            self.port, self._http_port = grpc.getsockname()[1], http.getsockname()[1]
        authority = trustme.CA()
        self.ca, self._identity, self.hosts_file = directory / "ca.pem", directory / "router.pem", directory / "hosts"
        authority.cert_pem.write_to_path(self.ca)
        authority.issue_cert(CERTIFICATE_NAME).private_key_and_cert_chain_pem.write_to_path(self._identity)
        self.hosts_file.write_text("".join(f"{host} {NAME}\n" for host in HOSTS))
        self.dns_port = 0

    async def start(self, host):
        options = {
            "host": host,
            "grpc-port": self.port,
            "http-port": self._http_port,
            "data-dir": self._directory / host,
            "tls-cert": self._identity,
            "tls-key": self._identity,
            "peer": ",".join(f"{service}={self._mesh.grpc_address}" for service in SERVICES if service != "router"),
        }
        self._processes[host] = await asyncio.create_subprocess_exec(
            *(*STEPROUTE_COMMAND, "serve", "router", *(f"--{name}={value}" for name, value in options.items())),
            env=os.environ | {"STEPROUTE_SERVICE_TOKEN": self._mesh.service_token},
        )

    async def stop(self, host):
        process = self._processes.pop(host)
        if process.returncode is None:
            process.terminate()
        await process.wait()

    async def stop_all(self):
        await asyncio.gather(*map(self.stop, list(self._processes)))

    async def fetch_served_models(self, host):
        """Return the models that the router at `host` has served since it started, or None if it is not listening."""
        assert self._processes[host].returncode is None
        async with httpx.AsyncClient(verify=ssl.create_default_context(cafile=self.ca), trust_env=False) as http:
            try:
                response = await http.get(
                    f"https://{host}:{self._http_port}/metrics",
                    headers={"x-api-key": self._mesh.key},
                    extensions={"sni_hostname": CERTIFICATE_NAME},
                )
            except httpx.TransportError:
                return None
        families = text_string_to_metric_families(response.raise_for_status().text)
        return {sample.labels.get("model") for family in families for sample in family.samples}


class DnsServer(asyncio.DatagramProtocol):
    """A DNS server that resolves every A query to `HOSTS`, and returns no records for other types."""

    def connection_made(self, transport):
        self._transport = transport

    def datagram_received(self, query, client_address):
        question = query[12 : query.index(b"\0", 12) + 5]
        hosts = HOSTS if question.endswith(b"\0\1\0\1") else ()
        header = query[:2] + struct.pack(">5H", 0x8580, 1, len(hosts), 0, 0)
        answers = (struct.pack(">3HIH", 0xC00C, 1, 1, 60, 4) + socket.inet_aton(host) for host in hosts)
        self._transport.sendto(header + question + b"".join(answers), client_address)


@asynccontextmanager
async def start_two_routers(mesh, directory):
    routers = RouterReplicas(mesh, directory)
    dns, _ = await asyncio.get_running_loop().create_datagram_endpoint(DnsServer, (HOSTS[0], 0))
    routers.dns_port = dns.get_extra_info("sockname")[1]
    try:
        for host in HOSTS:
            await routers.start(host)
        yield routers
    finally:
        await routers.stop_all()
        dns.close()
