"""The nine services as child processes: started in order, restarted when they die, stopped router first."""

import asyncio
import json
import os
import pickle
import socket
import sys
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from dataclasses import replace

import structlog
from click import ClickException

from steproute_services.mesh.settings import CREDENTIAL_SERVICES, LOOPBACK, SERVICES, Settings, format_address
from steproute_services.mesh.tls import PLAIN_TEXT
from steproute_services.supervisor.ports import get_local_address, reserve_port

# A stage calls only those before it, so each stops while what it needs still runs.
STARTUP_STAGES = (
    ("admin",),
    ("adapter", "policy", "resolver", "analytics"),
    ("classifier", "outcomes", "discovery"),
    ("router",),
)
MIN_RESTART_DELAY_SECONDS = 0.05
MAX_RESTART_DELAY_SECONDS = 5.0
# A little longer than a service's own drain.
STOP_TIMEOUT_SECONDS = 30.0


def get_router_address(settings: Settings) -> str:
    """Return the router's plaintext gRPC address on this machine."""
    if settings.loopback_port:
        return format_address(LOOPBACK, settings.loopback_port)
    return get_local_address(settings.host, settings.grpc_port)


class ServiceProcess:
    """One child process of one service. A restart creates a new instance."""

    def __init__(self, service: str, process: asyncio.subprocess.Process, control_socket: socket.socket) -> None:
        self.service = service
        self.process = process
        self._socket = control_socket

    @classmethod
    async def spawn(cls, service: str, lock_descriptor: int) -> ServiceProcess:
        parent_socket, child_socket = socket.socketpair()
        parent_socket.setblocking(False)
        with child_socket:
            process = await asyncio.create_subprocess_exec(
                # Without -P, a file in the working directory could stand in for a module.
                *(sys.executable, "-P", "-m", "steproute_services.supervisor.child", service),
                stdin=child_socket.fileno(),
                env={name: value for name, value in os.environ.items() if name != "STEPROUTE_SEALING_KEY"},
                pass_fds=[lock_descriptor],
                # Ctrl-C then reaches only the supervisor, which stops the services in order.
                start_new_session=True,
            )
        return cls(service, process, parent_socket)

    async def start(self, settings: Settings) -> None:
        """Send `settings` and wait until the service is ready. Raise `ClickException` if it fails to start."""
        loop = asyncio.get_running_loop()
        report = b""
        with suppress(ConnectionError):
            await loop.sock_sendall(self._socket, pickle.dumps(settings))
            while not report.endswith(b"\n") and (chunk := await loop.sock_recv(self._socket, 65536)):
                report += chunk
        if not report:
            raise ClickException(
                f"The {self.service} service exited at startup with status {await self.process.wait()}."
            )
        if error_message := json.loads(report):
            raise ClickException(error_message)

    async def stop(self) -> None:
        with self._socket, suppress(ProcessLookupError):
            self.process.terminate()
            try:
                await asyncio.wait_for(self.process.wait(), STOP_TIMEOUT_SECONDS)
            except TimeoutError:
                structlog.get_logger().warning("killing a service that did not stop", child=self.service)
                self.process.kill()
                await self.process.wait()


class Supervisor:
    def __init__(self, settings: Settings, lock_descriptor: int, ports: ExitStack) -> None:
        """`settings` has the router's host and ports. The other services get free ports, on loopback."""
        self._settings = settings
        self._lock_descriptor = lock_descriptor
        self._ports = {service: reserve_port(ports) for service in SERVICES if service != "router"}
        self._children: dict[str, ServiceProcess] = {}
        self.addresses = {service: format_address(LOOPBACK, port) for service, port in self._ports.items()}
        self.addresses["router"] = get_router_address(settings)
        self.on_restart: Callable[[], None] = lambda: None

    @property
    def pids(self) -> dict[str, int]:
        return {service: child.process.pid for service, child in self._children.items()}

    @asynccontextmanager
    async def run(self) -> AsyncIterator[None]:
        """Start all services and yield once they are ready. Exiting the block stops them in reverse order."""
        async with AsyncExitStack() as stack:
            restart_tasks: dict[str, asyncio.Task[None]] = {}
            for stage in STARTUP_STAGES:
                stack.push_async_callback(self._stop, stage, restart_tasks)
            for service in SERVICES:
                self._children[service] = await ServiceProcess.spawn(service, self._lock_descriptor)
            for stage in STARTUP_STAGES:
                await asyncio.gather(*(self._children[name].start(self._build_settings(name)) for name in stage))
                restart_tasks |= {service: asyncio.create_task(self._restart_on_exit(service)) for service in stage}
            yield

    def _build_settings(self, service: str) -> Settings:
        settings = replace(
            self._settings,
            addresses={peer: address for peer, address in self.addresses.items() if peer != service},
            sealing_key=self._settings.sealing_key if service in CREDENTIAL_SERVICES else "",
        )
        if service == "router":
            return settings
        return replace(settings, host=LOOPBACK, grpc_port=self._ports[service], tls=PLAIN_TEXT, loopback_port=0)

    async def _restart_on_exit(self, service: str) -> None:
        log, loop = structlog.get_logger(child=service), asyncio.get_running_loop()
        delay = MIN_RESTART_DELAY_SECONDS
        while True:
            start_time = loop.time()
            status = await self._children[service].process.wait()
            await self._children[service].stop()
            if loop.time() - start_time > MAX_RESTART_DELAY_SECONDS:
                delay = MIN_RESTART_DELAY_SECONDS
            log.warning("a service exited; restarting it", status=status)
            await asyncio.sleep(delay)
            delay = min(delay * 2, MAX_RESTART_DELAY_SECONDS)
            try:
                self._children[service] = await ServiceProcess.spawn(service, self._lock_descriptor)
                # Applying the file again would undo every change made since.
                await self._children[service].start(replace(self._build_settings(service), config=None))
                self.on_restart()
            except (ClickException, OSError) as error:
                log.error("the restart failed", cause=str(error))

    async def _stop(self, stage: Iterable[str], restart_tasks: dict[str, asyncio.Task[None]]) -> None:
        for service in stage:
            if service in restart_tasks:
                restart_tasks[service].cancel()
        await asyncio.gather(*(self._children[service].stop() for service in stage if service in self._children))
