"""A process's startup settings. All other configuration arrives in snapshots."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from steproute_services.mesh.tls import PLAIN_TEXT, TlsConfig

# In starting order: each may call those before it while it starts.
SERVICES = ("admin", "adapter", "classifier", "policy", "resolver", "outcomes", "analytics", "discovery", "router")
CREDENTIAL_SERVICES = frozenset({"admin", "adapter"})

LOOPBACK = "127.0.0.1"
COLLECTOR_VARIABLES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
FIRST_KEY_FILE = "first-key"
MAX_REQUEST_BYTES = 32 * 1024 * 1024
MAX_BYTES_IN_FLIGHT = 256 * 1024 * 1024
STALL_TIMEOUT_SECONDS = 60.0


def format_address(host: str, port: int) -> str:
    """Return `host:port`, with an IPv6 `host` in brackets."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@dataclass(frozen=True)
class Settings:
    data_dir: Path
    service_token: str = field(repr=False)
    """Shared by the services, and by the command line on their machine. It may call everything."""
    sealing_key: str = field(default="", repr=False)
    """Encrypts provider credentials. Only admin and the adapter need it."""
    host: str = LOOPBACK
    grpc_port: int = 50051
    http_port: int = 8080
    tls: TlsConfig = PLAIN_TEXT
    loopback_port: int = 0
    """A second gRPC port, in plain text on loopback, for the command line beside a router that has TLS."""
    health_port: int = 0
    """A port that answers only health checks, in plain text, for probes that cannot speak TLS."""
    metrics_token: str = field(default="", repr=False)
    """Grants access to `/metrics` only."""
    addresses: Mapping[str, str] = field(default_factory=dict)
    """A gRPC target for each service that runs in another process."""
    config: Path | None = None
    """A file for admin to apply as it starts."""
    overwrite: bool = False
    """Whether that file overrides changes made elsewhere to what it lists."""
    rotate_keys: bool = False
    """Whether admin's start may change a key's secret or delete a stored credential."""
    kafka: str = ""
    kafka_topic_prefix: str = "steproute"
    """Prefix of topic and consumer group names, so that meshes can share a cluster."""
    event_log_mb: int = 4096
    """Size limit of the local event log, at which new calls are rejected."""
    clickhouse: str = field(default="", repr=False)
    retention_days: int = 0
    """Retention of analytics records; 0 means unlimited."""
    database: str = field(default="", repr=False)
    prices_url: str = field(default="", repr=False)
    """The source of refreshed list prices; empty keeps the bundled ones."""
    log_level: str = "info"
