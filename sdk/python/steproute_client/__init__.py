"""Steproute's client: calls, run and step scopes, and outcomes. `messages` has the types of requests and responses."""

from steproute_client import messages
from steproute_client.aio import AsyncClient
from steproute_client.client import Client
from steproute_client.connection import Tls
from steproute_client.errors import SteprouteError
from steproute_client.instrumentation import headers, instrument
from steproute_client.scopes import Position, Scope, carry, current, run, step

__all__ = [
    "AsyncClient",
    "Client",
    "Position",
    "Scope",
    "SteprouteError",
    "Tls",
    "carry",
    "current",
    "headers",
    "instrument",
    "messages",
    "run",
    "step",
]
