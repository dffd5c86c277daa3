"""`steproute import litellm`: convert a LiteLLM proxy configuration."""

import os
from pathlib import Path

import click

from steproute_services.cli.connection import READABLE_FILE
from steproute_services.cli.output import escape_unprintable, print_configuration


@click.command("litellm")
@click.argument("file", type=READABLE_FILE)
@click.option("--workspace", default="default", show_default=True, help="The name of the workspace to describe.")
def command(file: Path, workspace: str) -> None:
    """Print the LiteLLM proxy configuration in FILE as a file for `apply`.

    Standard error lists whatever was not carried over. Nothing is called, and no secret is copied.
    """
    from datetime import UTC, datetime

    from steproute.admin.v1.state_pb2 import State
    from steproute_services.config.compiler import compile_state
    from steproute_services.config.litellm.converter import LitellmConverter
    from steproute_services.config.loader import from_document, read_yaml_file
    from steproute_services.config.model_warnings import iterate_model_warnings

    # LiteLLM uses the last of two equal keys.
    _, tree = read_yaml_file(file, allow_duplicate_keys=True)
    now = datetime.now(UTC)
    converter = LitellmConverter(tree, os.environ, now.date())
    document = converter.convert(workspace)
    for note in converter.notes:
        click.echo(escape_unprintable(note), err=True)
    if "models" not in document["workspaces"][0]:
        raise click.ClickException(f"No model of {file} could be imported.")
    for warning in iterate_model_warnings(compile_state(State(config=from_document(document)), now).workspaces[0]):
        click.echo(escape_unprintable(warning), err=True)
    print_configuration(document)
