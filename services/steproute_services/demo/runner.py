"""Starts the simulated provider and a mesh, runs the demo scenario, and keeps serving."""

import os
import secrets
import shlex
import shutil
import sys
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from string import Template
from typing import cast

import click
import grpc
import httpx

from steproute.discovery.v1.discovery_pb2_grpc import DiscoveryServiceStub
from steproute_services.common.errors import StartupError
from steproute_services.demo.agents import DemoAgents
from steproute_services.demo.models import SimulatedModels
from steproute_services.demo.provider import run_simulated_provider
from steproute_services.demo.scenario import AGENT, Scenario, TablePrinter
from steproute_services.mesh.settings import Settings
from steproute_services.supervisor.client import ClientChannel
from steproute_services.supervisor.data_dir import DataDir, MeshInfo
from steproute_services.supervisor.launch import launch_mesh
from steproute_services.supervisor.runtime import wait_forever

DEFAULT_DATA_DIR = Path(".steproute")
CONFIG_NAME = "simulated.yaml"
KEY_NAMES = ("CONSOLE", "HELPDESK", "NOTEBOOK", "LEGACY")


async def run_demo(settings: Settings, print_table: TablePrinter, *, in_process: bool) -> None:
    if settings.config or settings.database or settings.tls.cert:
        raise StartupError("The demo brings its own configuration, so it takes no --config, --database or TLS options.")
    click.secho(
        "Steproute demo. Its provider, models and prices are simulated; the gateway is the real one.", bold=True
    )
    directory = _prepare_data_directory(settings.data_dir)
    keys = {name: f"sr-demo-{secrets.token_urlsafe(24)}" for name in KEY_NAMES}
    os.environ.update({f"DEMO_KEY_{name}": secret for name, secret in keys.items()})
    async with AsyncExitStack() as stack:
        models = SimulatedModels()
        config = _write_config(directory, stack.enter_context(run_simulated_provider(models)))
        settings = replace(settings, data_dir=directory, config=config)
        mesh = await stack.enter_async_context(launch_mesh(settings, in_process=in_process))
        channel = ClientChannel(mesh.grpc_address, keys["CONSOLE"])
        stack.callback(channel.close)
        async with httpx.AsyncClient(base_url=mesh.http_url, timeout=60, trust_env=False) as client:
            discovery = DiscoveryServiceStub(cast(grpc.Channel, channel))
            await Scenario(DemoAgents(client, keys), models, discovery, print_table).run_stages()
        _print_next_steps(mesh, keys["CONSOLE"], directory)
        await wait_forever()


def _prepare_data_directory(path: Path) -> Path:
    """Return an emptied data directory. Raises if it holds anything other than an earlier demo's data."""
    if path == DEFAULT_DATA_DIR:
        path /= "demo"
    DataDir(path).create()
    if not (path / CONFIG_NAME).exists() and any(path.iterdir()):
        raise StartupError(f"{path} is not empty. Give the demo a --data-dir of its own.")
    with DataDir(path).acquire_lock():
        for entry in path.iterdir():
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry)
            elif entry.name not in ("lock", CONFIG_NAME):
                entry.unlink()
    return path


def _write_config(directory: Path, provider_url: str) -> Path:
    template = Template(Path(__file__).with_name("steproute.yaml").read_text())
    (config := directory / CONFIG_NAME).write_text(template.substitute(PROVIDER=provider_url))
    return config


def _print_next_steps(mesh: MeshInfo, key: str, directory: Path) -> None:
    click.secho("\nSteproute is ready, and stays up until Ctrl-C.", bold=True)
    click.echo(f"  Console  {mesh.http_url}/#key={key}\n  gRPC     {mesh.grpc_address}\n  Data     {directory}")
    click.echo("\nIn another terminal, try:")
    if not shutil.which("steproute"):
        click.echo(f"  export PATH={shlex.quote(str(Path(sys.executable).parent))}:$PATH")
    click.echo(f"  export STEPROUTE_KEY={key} STEPROUTE_DATA_DIR={shlex.quote(str(directory.resolve()))}")
    click.echo('  steproute route "Summarize this: the parcel came a day late, but in good order."')
    click.echo(f"  steproute agents show {AGENT}")
