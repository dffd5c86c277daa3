"""`steproute up`: the whole mesh on this machine."""

from typing import Any

import click

from steproute_services.cli.server_options import PORT, add_server_options, build_settings


@click.command("up")
@click.option("--demo", is_flag=True, help="Run a sample agent on a simulated provider: no API key, no network.")
@click.option("--in-process", is_flag=True, help="Run the nine services in one process.")
@click.option("--grpc-port", type=PORT, default=50051, show_default=True, help="gRPC port; 0 picks a free one.")
@add_server_options
def command(demo: bool, in_process: bool, **options: Any) -> None:
    """Start all the services, and keep them running.

    --host opens only the router: the other services stay on loopback.
    """
    from steproute_services.supervisor.launch import run_mesh
    from steproute_services.supervisor.runtime import run_until_stopped

    settings = build_settings(options)
    if demo:
        from steproute_services.cli.output import print_table
        from steproute_services.demo.runner import run_demo

        run_until_stopped("up", settings.log_level, run_demo(settings, print_table, in_process=in_process))
    else:
        run_until_stopped("up", settings.log_level, run_mesh(settings, in_process=in_process))
