"""`steproute serve`: run one service under an external supervisor."""

import re
from typing import Any

import click

from steproute_services.cli.connection import READABLE_FILE
from steproute_services.cli.server_options import HOST_AND_PORT, PORT, add_server_options, build_settings
from steproute_services.mesh.settings import SERVICES, Settings

LOOPBACK = re.compile(r"127(\.\d+){3}|localhost|\[?::1\]?")
DEFAULT_PORTS = {service: 50052 + position for position, service in enumerate(SERVICES)} | {"router": 50051}


def _parse_peer_options(_context: click.Context, _option: click.Parameter, peers: tuple[str, ...]) -> dict[str, str]:
    """Return every service's address: from its SERVICE=HOST:PORT options, or its default port on loopback."""
    addresses = {service: f"127.0.0.1:{port}" for service, port in DEFAULT_PORTS.items()}
    replicas_by_service: dict[str, list[str]] = {}
    for peer in filter(None, ",".join(peers).split(",")):
        service, _, address = peer.partition("=")
        if service.lower() not in addresses or not re.fullmatch(rf"(dns:///)?{HOST_AND_PORT}", address):
            raise click.BadParameter(f"{peer!r} is not SERVICE=HOST:PORT, with one of {', '.join(SERVICES)}.")
        replicas_by_service.setdefault(service.lower(), []).append(address)
    for service, replicas in replicas_by_service.items():
        if len(replicas) > 1 and not all(
            re.fullmatch(r"([\d.]+|\[[\da-fA-F:]+\]):\d+", replica) for replica in replicas
        ):
            raise click.BadParameter(f"name the replicas of {service} by IP address, or together as dns:///NAME:PORT.")
        addresses[service] = ",".join(replicas)
    return addresses


@click.command("serve")
@click.argument("service", metavar="SERVICE", type=click.Choice(SERVICES, case_sensitive=False))
@click.option(
    "--peer",
    "addresses",
    metavar="SERVICE=HOST:PORT",
    multiple=True,
    callback=_parse_peer_options,
    help="Where another service is; repeat for each, and for each replica.  [default: its default port on loopback]",
)
@click.option("--tls-ca", type=READABLE_FILE, help="Call the other services with TLS, and trust this authority.")
@click.option("--tls-name", default="", help="The name in their certificates.  [default: the host that is called]")
@click.option("--tls-mutual", is_flag=True, help="Accept only clients with a certificate signed by --tls-ca.")
@click.option("--plain-text", is_flag=True, help="Allow non-loopback traffic without TLS, on an encrypted network.")
@click.option("--grpc-port", type=PORT, help="This service's port.  [default: by service, as listed above]")
@click.option("--health-port", type=PORT, default=0, help="Also answer health checks here, without TLS.")
@add_server_options
def command(service: str, addresses: dict[str, str], grpc_port: int | None, plain_text: bool, **options: Any) -> None:
    """Run one service.

    SERVICE and its default port: router 50051, admin 50052, adapter 50053, classifier 50054, policy 50055,
    resolver 50056, outcomes 50057, analytics 50058, discovery 50059.

    Services with different data directories need the same STEPROUTE_SERVICE_TOKEN, and admin and the adapter the same
    STEPROUTE_SEALING_KEY.
    """
    from steproute_services.supervisor.launch import run_service
    from steproute_services.supervisor.runtime import run_until_stopped

    del addresses[service]
    port = DEFAULT_PORTS[service] if grpc_port is None else grpc_port
    settings = build_settings(options | {"addresses": addresses, "grpc_port": port})
    if not plain_text:
        _require_tls(settings, service)
    run_until_stopped(service, settings.log_level, run_service(settings, service))


def _require_tls(settings: Settings, service: str) -> None:
    """Reject listening or connecting beyond loopback without TLS.

    The router may listen without TLS, because a load balancer can terminate it.
    """
    alternative = "or --plain-text if the network itself encrypts"
    if service != "router" and not settings.tls.cert and not LOOPBACK.fullmatch(settings.host):
        raise click.ClickException(f"Listening on {settings.host} needs --tls-cert and --tls-key, {alternative}.")
    for address in ",".join(settings.addresses.values()).split(","):
        if not settings.tls.ca and not LOOPBACK.fullmatch(address.removeprefix("dns:///").rpartition(":")[0]):
            raise click.ClickException(f"Calling {address} needs --tls-ca, {alternative}.")
