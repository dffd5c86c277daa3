"""Implementation of the `up` and `serve` commands."""

import os
import shlex
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import replace

import click
import structlog

from steproute_services.discovery.accounts import (
    INITIAL_TEST_COUNT,
    INITIAL_TESTS_DAILY_USD,
    SAVING_PERCENT,
)
from steproute_services.mesh.settings import CREDENTIAL_SERVICES, FIRST_KEY_FILE, SERVICES, Settings
from steproute_services.supervisor.data_dir import DataDir, MeshInfo
from steproute_services.supervisor.ports import get_local_address, reserve_port
from steproute_services.supervisor.processes import Supervisor, get_router_address
from steproute_services.supervisor.runtime import serve_in_process, wait_forever

MIN_SECRET_LENGTH = 16
SPENDING_NOTICE = (
    f"The quality gate tests routed steps on your provider keys: a step's first {INITIAL_TEST_COUNT} tests, within "
    f"${INITIAL_TESTS_DAILY_USD} a day per workspace,\nthen at most {SAVING_PERCENT}% of what the step has saved. "
    "`quality_gate: {enabled: false}` turns it off.\n"
)


@asynccontextmanager
async def launch_mesh(settings: Settings, *, in_process: bool) -> AsyncIterator[MeshInfo]:
    """Start all services, write `mesh.json` and yield once ready. Exiting the block drains and stops them."""
    directory = DataDir(settings.data_dir)
    async with AsyncExitStack() as stack:
        lock = stack.enter_context(directory.acquire_lock())
        ports = stack.enter_context(ExitStack())
        settings = _complete_settings(settings, SERVICES, ports)
        if settings.tls.cert:
            settings = replace(settings, loopback_port=reserve_port(ports))
        mesh_info = MeshInfo(
            f"{'https' if settings.tls.cert else 'http'}://{get_local_address(settings.host, settings.http_port)}",
            get_router_address(settings),
            settings.service_token,
            os.getpid(),
            tls_address=f"tls://{get_local_address(settings.host, settings.grpc_port)}" if settings.tls.cert else "",
        )
        if in_process:
            await stack.enter_async_context(serve_in_process(settings, SERVICES))
            directory.write_mesh_info(mesh_info)
        else:
            supervisor = Supervisor(settings, lock, ports)
            await stack.enter_async_context(supervisor.run())

            def write_mesh_info() -> None:
                directory.write_mesh_info(replace(mesh_info, pids=supervisor.pids, addresses=supervisor.addresses))

            supervisor.on_restart = write_mesh_info
            write_mesh_info()
        stack.callback(structlog.get_logger().info, "stopping; open calls may finish")
        yield mesh_info


async def run_mesh(settings: Settings, *, in_process: bool) -> None:
    """Run all services until cancelled, printing their addresses once ready."""
    async with launch_mesh(settings, in_process=in_process) as mesh_info:
        tls_prefix = mesh_info.tls_address and f"{mesh_info.tls_address}, and "
        locations = (
            f"  HTTP  {mesh_info.http_url}\n  gRPC  {tls_prefix}{mesh_info.grpc_address}\n  Data  {settings.data_dir}\n"
        )
        click.echo(
            f"Steproute is ready. Ctrl-C stops it.\n{locations}{SPENDING_NOTICE}{_build_first_key_notice(settings)}",
            nl=False,
        )
        await wait_forever()


async def run_service(settings: Settings, service: str) -> None:
    """Run one service in this process until cancelled."""
    DataDir(settings.data_dir).create()
    with ExitStack() as ports:
        settings = _complete_settings(settings, [service], ports)
        structlog.get_logger().info("starting", admin=settings.addresses.get("admin", "this process"))
        async with serve_in_process(settings, [service]):
            structlog.get_logger().info("ready", host=settings.host, grpc_port=settings.grpc_port)
            if service == "admin" and (key_file := settings.data_dir / FIRST_KEY_FILE).exists():
                structlog.get_logger().info(
                    "the first operator key is in a file; delete it once read", path=str(key_file)
                )
            await wait_forever()


def _complete_settings(settings: Settings, services: Sequence[str], ports: ExitStack) -> Settings:
    """Return `settings` with the ports reserved and the secrets that `services` need."""
    directory = DataDir(settings.data_dir)
    if "router" in services:
        if settings.http_port == settings.grpc_port != 0:
            raise click.ClickException(f"--http-port and --grpc-port are both {settings.http_port}; they must differ.")
        settings = replace(settings, http_port=reserve_port(ports, settings.host, settings.http_port, "--http-port"))
    return replace(
        settings,
        grpc_port=reserve_port(ports, settings.host, settings.grpc_port, "--grpc-port"),
        service_token=_load_secret(directory, "service-token"),
        metrics_token=os.environ.get("STEPROUTE_METRICS_TOKEN", "").strip(),
        sealing_key=_load_secret(directory, "sealing-key") if CREDENTIAL_SERVICES.intersection(services) else "",
    )


def _load_secret(directory: DataDir, name: str) -> str:
    """Return the secret `name` from its environment variable, or else from the data directory."""
    variable = f"STEPROUTE_{name.upper().replace('-', '_')}"
    secret = os.environ.get(variable, "").strip()
    if secret and not (len(secret) >= MIN_SECRET_LENGTH and secret.isascii() and secret.isprintable()):
        raise click.ClickException(f"{variable} must be at least {MIN_SECRET_LENGTH} printable ASCII characters.")
    return secret or directory.get_or_create_secret(name)


def _build_first_key_notice(settings: Settings) -> str:
    """Return the notice about the first operator key, or `""` if admin's key file does not exist.

    On a terminal the notice contains the key, and the file is deleted. Other output may be logged, so it gets the path.
    """
    file = settings.data_dir / FIRST_KEY_FILE
    if not file.exists():
        return ""
    if not sys.stdout.isatty():
        command = f"export STEPROUTE_KEY=$(cat {shlex.quote(str(file))})"
        return f"\nYour first key is in a file. Delete the file once you have stored the key:\n  {command}\n"
    secret = file.read_text()
    file.unlink()
    return f"\nYour first key is shown only this once:\n  export STEPROUTE_KEY={secret}\n"
