"""`steproute apply`: merge a file into the configuration."""

import os
from pathlib import Path

import click

from steproute_services.cli.connection import READABLE_FILE, Connection, with_connection
from steproute_services.cli.output import print_change, print_diff

overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Discard changes made elsewhere to the entries and settings of the file."
)
rotate_keys_option = click.option(
    "--rotate-keys", is_flag=True, help="Allow a key's secret to change, or a stored provider credential to be deleted."
)


@click.command("apply")
@click.argument("file", type=READABLE_FILE)
@click.option("--dry-run", is_flag=True, help="Print the diff, and save nothing.")
@click.option("--prune", is_flag=True, help="Discard every change made elsewhere, including keys and credentials.")
@overwrite_option
@rotate_keys_option
@with_connection
def command(connection: Connection, file: Path, dry_run: bool, **flags: bool) -> None:
    """Merge FILE into the configuration, all or nothing, and print the diff.

    Changes made elsewhere since FILE was last applied stay. A conflict with one is rejected.

    Each key's secret is read from its variable here, or else where admin runs. Only its hash is sent.
    """
    from steproute.admin.v1.admin_pb2 import ApplyRequest
    from steproute.admin.v1.admin_pb2_grpc import AdminServiceStub
    from steproute_services.common.snapshot import hash_secret_variable
    from steproute_services.config.loader import read_config_file

    parsed = read_config_file(file)
    variables = {key.secret_env for workspace in parsed.config.workspaces for key in workspace.keys}
    hashes = {name: digest for name in variables if (digest := hash_secret_variable(os.environ, name))}
    request = ApplyRequest(
        config=parsed.config,
        secret_sha256=hashes,
        dry_run=dry_run,
        source=file.name,
        path=parsed.absolute_path,
        **flags,
    )
    with parsed.locate_errors():
        change = connection.create_stub(AdminServiceStub).Apply(request).change
    if dry_run:
        print_diff(change)
        effect = "would change" if change.changed else "would not change"
        click.echo(f"Saved nothing. {file} is valid, and {effect} version {change.version}.")
    else:
        print_change(change)
