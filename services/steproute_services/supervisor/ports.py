"""Reservation of the ports that services will listen on."""

import errno
import socket
import sys
from contextlib import ExitStack

from click import ClickException

from steproute_services.mesh.settings import LOOPBACK, format_address


def reserve_port(exit_stack: ExitStack, host: str = LOOPBACK, port: int = 0, option: str = "") -> int:
    """Check that `port` is free, or select a free one if it is 0, and return it. `option` is named in errors.

    Linux lets a listener share a port with a bound socket, so there the port stays reserved until `exit_stack` closes.
    No outgoing connection can then take it while its service starts or restarts.
    """
    try:
        reservation = exit_stack.enter_context(socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET))
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind((host, port))
    except (OSError, TypeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise ClickException(f"Port {port} on {host} is in use. Choose another with {option}.") from None
        raise ClickException(
            f"Cannot listen on {format_address(host, port)}: {getattr(error, 'strerror', error)}."
        ) from None
    reserved_port: int = reservation.getsockname()[1]
    if sys.platform != "linux":
        reservation.close()
    return reserved_port


def get_local_address(host: str, port: int) -> str:
    """Return the address at which this machine reaches a server that listens on `host` and `port`."""
    return format_address({"0.0.0.0": LOOPBACK, "::": "::1"}.get(host, host), port)
