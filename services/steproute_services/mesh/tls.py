"""TLS for listeners, and between services."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import grpc


@dataclass(frozen=True)
class TlsConfig:
    cert: Path | None = None
    """With `key`, this process's server certificate and, under mutual TLS, its client certificate."""
    key: Path | None = None
    ca: Path | None = None
    """The CA of the other services' certificates. Without it, connections to them are plaintext."""
    name: str = ""
    """The name in those certificates, if it differs from the target host."""
    mutual: bool = False
    """Whether an internal service requires a client certificate signed by `ca`."""

    def validate(self) -> None:
        """Raise `ValueError` for inconsistent options or invalid PEM files, which gRPC reports as a port in use."""
        import ssl

        if bool(self.cert) != bool(self.key):
            raise ValueError("--tls-cert and --tls-key must be given together.")
        if self.mutual and not (self.cert and self.ca):
            raise ValueError("--tls-mutual needs --tls-cert, --tls-key and --tls-ca.")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            if self.cert:
                context.load_cert_chain(self.cert, self.key, password="")
        except ssl.SSLError:
            raise ValueError(f"{self.cert} and {self.key} are not a PEM certificate and its unencrypted key.") from None
        try:
            if self.ca:
                context.load_verify_locations(self.ca)
        except ssl.SSLError:
            raise ValueError(f"{self.ca} is not a PEM certificate.") from None

    def build_server_credentials(self, *, public: bool) -> grpc.ServerCredentials | None:
        """Return `None` without a certificate. With `mutual`, a non-`public` server requires client certificates."""
        import grpc

        if not (self.cert and self.key):
            return None
        verify_clients = self.mutual and not public
        identity = (self.key.read_bytes(), self.cert.read_bytes())
        return grpc.ssl_server_credentials(
            [identity], _read_optional_file(self.ca) if verify_clients else None, require_client_auth=verify_clients
        )

    def build_channel_credentials(self) -> grpc.ChannelCredentials:
        import grpc

        return grpc.ssl_channel_credentials(
            _read_optional_file(self.ca), _read_optional_file(self.key), _read_optional_file(self.cert)
        )

    @property
    def channel_options(self) -> list[tuple[str, str]]:
        return [("grpc.ssl_target_name_override", self.name)] if self.name else []


PLAIN_TEXT = TlsConfig()


def _read_optional_file(path: Path | None) -> bytes | None:
    return path.read_bytes() if path else None
