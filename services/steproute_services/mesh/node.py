"""The per-process state that is passed to each service at startup."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, cast

import structlog

from steproute_services.common.errors import SteprouteError
from steproute_services.mesh.access import Authenticator
from steproute_services.mesh.methods import RpcMethod
from steproute_services.mesh.peers import Peers
from steproute_services.mesh.settings import Settings
from steproute_services.mesh.snapshots import SnapshotCache

if TYPE_CHECKING:
    from steproute_services.mesh.tracing import Tracing


MIN_RETRY_DELAY_SECONDS = 0.05
MAX_RETRY_DELAY_SECONDS = 1.0


class Node:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.snapshots = SnapshotCache()
        self.authenticator = Authenticator(self.snapshots, settings.service_token)
        self.methods: dict[str, RpcMethod] = {}
        """Every RPC that this process serves, by path."""
        self.peers = Peers(settings, self.methods, self.authenticator)
        self.resources = AsyncExitStack()
        """Closed in reverse order, after the last call has ended."""
        self.drain_callbacks: list[Callable[[], Awaitable[None]]] = []
        """Awaited concurrently with the gRPC server's drain at shutdown."""
        self.tracing: Tracing | None = None
        self._shared_resources: dict[Callable[[Node], Any], Any] = {}
        self.resources.push_async_callback(self.peers.close)

    async def get_shared[T](self, open_resource: Callable[[Node], Awaitable[T]]) -> T:
        """Return this process's single result of `open_resource`, opening it on first use. Call only at startup."""
        if open_resource not in self._shared_resources:
            self._shared_resources[open_resource] = await open_resource(self)
        return cast(T, self._shared_resources[open_resource])

    def start_background_job(self, name: str, job: Callable[[], Awaitable[object]]) -> None:
        """Run `job` in a task until shutdown, restarting it with backoff whenever it returns or raises."""
        task = asyncio.create_task(_run_with_restarts(name, job), name=name)
        self.resources.push_async_callback(_cancel_task, task)


async def _run_with_restarts(name: str, job: Callable[[], Awaitable[object]]) -> None:
    loop = asyncio.get_running_loop()
    delay, logged_error = MIN_RETRY_DELAY_SECONDS, ""
    while True:
        start_time = loop.time()
        try:
            await job()
        except Exception as error:
            # Log each distinct error once, and an expected one only when the backoff has reached its maximum.
            is_expected = isinstance(error, SteprouteError)
            if str(error) != logged_error and (delay == MAX_RETRY_DELAY_SECONDS or not is_expected):
                logged_error = str(error)
                structlog.get_logger().warning("retrying", job=name, cause=logged_error, exc_info=not is_expected)
        if loop.time() - start_time > MAX_RETRY_DELAY_SECONDS:
            delay, logged_error = MIN_RETRY_DELAY_SECONDS, ""
        await asyncio.sleep(delay)
        delay = min(delay * 2, MAX_RETRY_DELAY_SECONDS)


async def _cancel_task(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
