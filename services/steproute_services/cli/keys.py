"""`steproute keys`: create, list, rotate and revoke keys."""

import click

from steproute_services.cli.connection import Connection, with_connection, workspace_option
from steproute_services.cli.output import print_change, print_table


@click.group("keys")
def command() -> None:
    """Create, list, rotate and revoke keys."""


@command.command("list")
@workspace_option
@with_connection
def list_keys(connection: Connection, workspace: str) -> None:
    """List a workspace's keys."""
    from steproute.admin.v1.admin_pb2 import GetWorkspaceRequest
    from steproute.admin.v1.admin_pb2_grpc import AdminServiceStub

    keys = connection.create_stub(AdminServiceStub).GetWorkspace(GetWorkspaceRequest(workspace=workspace)).saved.keys
    rows = [(key.name, key.role or "caller", key.team, key.agent, key.secret_env) for key in keys]
    print_table(("Name", "Role", "Team", "Agent", "Variable"), rows)


@command.command()
@click.argument("name")
@click.option("--role", default="caller", show_default=True, help="caller, workspace_admin or operator.")
@click.option("--team", default="", help="For policies, budgets and reports.")
@click.option("--agent", default="", help="The agent of calls that name none.")
@workspace_option
@with_connection
def create(connection: Connection, workspace: str, name: str, role: str, team: str, agent: str) -> None:
    """Create a key, and print its secret once."""
    from steproute.admin.v1.admin_pb2 import CreateKeyRequest
    from steproute.admin.v1.admin_pb2_grpc import AdminServiceStub
    from steproute.admin.v1.document_pb2 import KeyConfig

    request = CreateKeyRequest(workspace=workspace, key=KeyConfig(name=name, role=role, team=team, agent=agent))
    click.echo(connection.create_stub(AdminServiceStub).CreateKey(request).secret)


@command.command()
@click.argument("name")
@click.option(
    "--overlap-seconds",
    type=click.IntRange(0, 2**32 - 1),
    default=3600,
    show_default=True,
    help="How long the old secret stays valid.",
)
@workspace_option
@with_connection
def rotate(connection: Connection, workspace: str, name: str, overlap_seconds: int) -> None:
    """Give a key a new secret, and print it once."""
    from steproute.admin.v1.admin_pb2 import RotateKeyRequest
    from steproute.admin.v1.admin_pb2_grpc import AdminServiceStub

    request = RotateKeyRequest(workspace=workspace, name=name, overlap_seconds=overlap_seconds)
    click.echo(connection.create_stub(AdminServiceStub).RotateKey(request).secret)


@command.command()
@click.argument("name")
@workspace_option
@with_connection
def revoke(connection: Connection, workspace: str, name: str) -> None:
    """Revoke a key permanently."""
    from steproute.admin.v1.admin_pb2 import RevokeKeyRequest
    from steproute.admin.v1.admin_pb2_grpc import AdminServiceStub

    print_change(
        connection.create_stub(AdminServiceStub).RevokeKey(RevokeKeyRequest(workspace=workspace, name=name)).change
    )
