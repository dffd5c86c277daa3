"""`steproute rollback`: restore an earlier configuration."""

import click

from steproute_services.cli.connection import Connection, with_connection
from steproute_services.cli.output import print_change


@click.command("rollback")
@click.argument("version", type=click.IntRange(1, 2**63 - 1), required=False)
@with_connection
def command(connection: Connection, version: int | None) -> None:
    """Restore the previous configuration, or VERSION.

    Doing so again goes further back. It restores a secret that `apply` replaced, and undoes no `keys` command.
    """
    from steproute.admin.v1.admin_pb2 import RollbackRequest
    from steproute.admin.v1.admin_pb2_grpc import AdminServiceStub

    print_change(connection.create_stub(AdminServiceStub).Rollback(RollbackRequest(version=version or 0)).change)
