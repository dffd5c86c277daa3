"""The router's address, credentials and gRPC channel options."""

import os
from dataclasses import dataclass, field

import grpc

DEFAULT_ADDRESS = "127.0.0.1:50051"
MAX_REQUEST_BYTES = 32 * 1024 * 1024

_CHANNEL_OPTIONS: list[tuple[str, int | str]] = [
    ("grpc.max_receive_message_length", 2 * MAX_REQUEST_BYTES),  # a response contains its text twice
    ("grpc.lb_policy_name", "round_robin"),
    # Reconnect quickly: in a rolling restart, one replica must be reconnected before the next stops.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    # Keepalive pings detect a host that failed without closing its connections.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.http2.max_pings_without_data", 0),
]


@dataclass(frozen=True)
class Tls:
    ca: bytes | None = None
    """PEM certificates to trust in place of the public authorities."""
    name: str = ""
    """The name in the router's certificate, if it differs from the host in the address."""

    def options(self) -> list[tuple[str, int | str]]:
        return [*_CHANNEL_OPTIONS, ("grpc.ssl_target_name_override", self.name)] if self.name else _CHANNEL_OPTIONS


@dataclass(frozen=True)
class Connection:
    target: str
    tls: Tls | None
    metadata: tuple[tuple[str, str], ...] = field(repr=False)

    @classmethod
    def from_options(cls, address: str | None, key: str | None, tls: Tls | None) -> Connection:
        address = address or os.environ.get("STEPROUTE_ADDRESS") or DEFAULT_ADDRESS
        if address.startswith(("http://", "https://")):
            raise ValueError(f"The address is the router's gRPC port, such as {DEFAULT_ADDRESS}, and not a URL.")
        key = (key or os.environ.get("STEPROUTE_KEY", "")).strip()
        if not (key and key.isascii() and key.isprintable()):
            raise ValueError("Provide a Steproute key, in printable ASCII, as `key` or in STEPROUTE_KEY.")
        if address.startswith("tls://"):
            address, tls = address.removeprefix("tls://"), tls or Tls()
        return cls(address, tls, (("authorization", f"Bearer {key}"),))

    def open_channel(self) -> grpc.Channel:
        if self.tls:
            return grpc.secure_channel(self.target, grpc.ssl_channel_credentials(self.tls.ca), self.tls.options())
        return grpc.insecure_channel(self.target, _CHANNEL_OPTIONS)

    def open_async_channel(self) -> grpc.aio.Channel:
        if self.tls:
            return grpc.aio.secure_channel(self.target, grpc.ssl_channel_credentials(self.tls.ca), self.tls.options())
        return grpc.aio.insecure_channel(self.target, _CHANNEL_OPTIONS)
