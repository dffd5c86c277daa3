"""`steproute config`: read the configuration and its history."""

from pathlib import Path

import click

from steproute_services.cli.connection import READABLE_FILE, Connection, with_connection
from steproute_services.cli.output import escape_unprintable, print_configuration, print_table


@click.group("config")
def command() -> None:
    """Show the configuration and its history, or check a file."""


@command.command()
@click.argument("version", type=click.IntRange(1, 2**63 - 1), required=False)
@with_connection
def show(connection: Connection, version: int | None) -> None:
    """Print the configuration, or VERSION of it, as a file for `apply`. It holds no secret."""
    from steproute.admin.v1.admin_pb2 import GetConfigurationRequest
    from steproute.admin.v1.admin_pb2_grpc import AdminServiceStub
    from steproute_services.config.loader import to_document

    config = (
        connection.create_stub(AdminServiceStub).GetConfiguration(GetConfigurationRequest(version=version or 0)).config
    )
    print_configuration(to_document(config))


@command.command()
@with_connection
def history(connection: Connection) -> None:
    """List the last 100 versions."""
    from steproute.admin.v1.admin_pb2 import ListVersionsRequest
    from steproute.admin.v1.admin_pb2_grpc import AdminServiceStub

    versions = connection.create_stub(AdminServiceStub).ListVersions(ListVersionsRequest()).versions
    rows = [(entry.version, entry.create_time.ToJsonString(), entry.author, entry.summary) for entry in versions]
    print_table(("Version", "Time", "By", "Change"), rows)


@command.command()
@click.argument("file", type=READABLE_FILE)
def check(file: Path) -> None:
    """Check FILE, with no mesh running."""
    from datetime import UTC, datetime

    from steproute.admin.v1.state_pb2 import State
    from steproute_services.config.compiler import compile_state
    from steproute_services.config.loader import read_config_file
    from steproute_services.config.model_warnings import iterate_model_warnings
    from steproute_services.config.references import check_references

    parsed = read_config_file(file)
    with parsed.locate_errors():
        snapshot = compile_state(State(config=parsed.config), datetime.now(UTC))
        warnings = [warning for workspace in parsed.config.workspaces for warning in check_references(workspace)]
    warnings += [warning for workspace in snapshot.workspaces for warning in iterate_model_warnings(workspace)]
    for warning in warnings:
        click.echo(escape_unprintable(warning))
    click.echo(f"{file} is valid.")
