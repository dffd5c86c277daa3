"""Connects a command to a running mesh, by address and key or with the data directory's service token."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from steproute_services.mesh.tls import PLAIN_TEXT, TlsConfig
from steproute_services.supervisor.data_dir import DataDir

if TYPE_CHECKING:
    from steproute_services.supervisor.client import ClientChannel


DEFAULT_ADDRESS = "127.0.0.1:50051"
READABLE_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

data_dir_option = click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default=".steproute",
    show_default=True,
    help="Where the mesh keeps its data.",
)
workspace_option = click.option(
    "--workspace", default="", help="The workspace.  [default: the key's own, or the only one]"
)


def validate_tls(tls: TlsConfig) -> TlsConfig:
    """Return `tls`, or raise `ClickException` if its files are unusable."""
    try:
        tls.validate()
    except ValueError as error:
        raise click.ClickException(str(error)) from None
    return tls


class Connection:
    def __init__(self, address: str | None, key: str | None, data_dir: Path, tls: TlsConfig = PLAIN_TEXT) -> None:
        self.address = address
        self.tls = tls
        self.key = key
        # If only the demo mesh is running, commands default to it.
        demo = data_dir / "demo"
        self.data_dir = demo if DataDir(demo).read_mesh_info() and not DataDir(data_dir).read_mesh_info() else data_dir

    def create_stub[Stub](self, stub_type: Callable[[Any], Stub]) -> Stub:
        """Return a blocking stub for a service's public RPCs. Its calls raise `SteprouteError`."""
        return stub_type(self._channel)

    @functools.cached_property
    def _channel(self) -> ClientChannel:
        from steproute_services.supervisor.client import ClientChannel

        directory = DataDir(self.data_dir)
        mesh = directory.read_mesh_info()
        address = self.address or (mesh.grpc_address if mesh else DEFAULT_ADDRESS)
        secret = self.key or os.environ.get("STEPROUTE_SERVICE_TOKEN")
        # The directory's token goes to the directory's own mesh, and never to another address.
        if not secret and mesh and address == mesh.grpc_address:
            secret = mesh.service_token
        if not secret and self.address:
            raise click.ClickException(f"Give a key for {address} with --key or STEPROUTE_KEY.")
        if not secret:
            raise click.ClickException(
                f"No mesh is running in {self.data_dir}. Start one with `steproute up`, "
                "or name another with --data-dir, or with --address and --key."
            )
        channel = ClientChannel(address, secret, self.tls)
        click.get_current_context().call_on_close(channel.close)
        return channel


def with_connection(command: Callable[..., None]) -> Callable[..., None]:
    """Add the connection options to `command`, and pass it one `connection: Connection` instead of their values."""

    @click.option(
        "--address",
        metavar="HOST:PORT",
        help="The router's gRPC address, after tls:// for TLS.  [default: the local mesh's]",
    )
    @click.option("--tls-ca", type=READABLE_FILE, help="Trust this authority for tls://.  [default: the public ones]")
    @click.option("--tls-name", default="", help="The name in the router's certificate.  [default: its host]")
    @click.option("--key", help="A Steproute key.  [default: act as the local mesh's operator]")
    @data_dir_option
    @functools.wraps(command)
    def wrapper(
        *, address: str | None, key: str | None, data_dir: Path, tls_ca: Path | None, tls_name: str, **arguments: Any
    ) -> None:
        tls = validate_tls(TlsConfig(ca=tls_ca, name=tls_name)) if tls_ca else TlsConfig(name=tls_name)
        command(connection=Connection(address, key, data_dir, tls), **arguments)

    return cast(Callable[..., None], wrapper)
