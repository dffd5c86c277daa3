"""Starting and stopping services in this process: one under `serve`, or all nine under `--in-process`."""

import asyncio
import importlib
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial

from steproute.admin.v1.admin_pb2 import WatchSnapshotsRequest
from steproute.common.v1.errors_pb2 import ERROR_REASON_INVALID_KEY
from steproute_services.common.errors import SteprouteError, build_unavailable_error
from steproute_services.mesh.channels import close_on_exit
from steproute_services.mesh.methods import bind_methods
from steproute_services.mesh.node import Node
from steproute_services.mesh.server import GrpcServer
from steproute_services.mesh.settings import COLLECTOR_VARIABLES, Settings

DRAIN_SECONDS = 25.0


@asynccontextmanager
async def run_services(settings: Settings, services: Sequence[str]) -> AsyncIterator[Node]:
    """Serve `services` until the block exits, then drain. Each one's package has `service.start(node) -> servicer`."""
    node = Node(settings)
    async with node.resources:
        if any(map(os.environ.get, COLLECTOR_VARIABLES)):
            from steproute_services.mesh.tracing import Tracing

            node.tracing = Tracing(f"steproute-{services[0]}" if len(services) == 1 else "steproute")
            node.resources.push_async_callback(node.tracing.close)
        if "admin" in services:
            await start_service(node, "admin")
        node.start_background_job("snapshots", partial(_watch_snapshots, node))
        await node.snapshots.wait_for_newer(0)
        for service in services:
            if service != "admin":
                await start_service(node, service)
        server = GrpcServer(node, public="router" in services)
        await server.start()
        try:
            yield node
        finally:
            await asyncio.gather(server.stop(DRAIN_SECONDS), *(drain() for drain in node.drain_callbacks))


async def start_service(node: Node, service: str) -> None:
    module = importlib.import_module(f"steproute_services.{service}.service")
    for path, method in bind_methods(service, await module.start(node)).items():
        node.methods[path] = node.tracing.instrument(method) if node.tracing else method


async def _watch_snapshots(node: Node) -> None:
    try:
        async with close_on_exit(node.peers.admin.WatchSnapshots(WatchSnapshotsRequest())) as updates:
            async for update in updates:
                node.snapshots.publish(update.snapshot)
    except SteprouteError as error:
        if error.reason == ERROR_REASON_INVALID_KEY:
            raise build_unavailable_error(
                "Admin rejected the service token. Give every service the same STEPROUTE_SERVICE_TOKEN."
            ) from None
        raise
