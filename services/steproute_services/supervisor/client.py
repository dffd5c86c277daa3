"""A blocking channel to the router, for the generated stubs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import grpc

from steproute.common.v1.errors_pb2 import ERROR_REASON_INVALID_KEY
from steproute_services.common.errors import SteprouteError, build_unavailable_error
from steproute_services.mesh.status import convert_rpc_error, describe_tls_failure
from steproute_services.mesh.tls import PLAIN_TEXT, TlsConfig

DEFAULT_TIMEOUT_SECONDS = 600.0
TLS_SCHEME = "tls://"


class ClientChannel:
    """Every call carries the secret and a deadline, and raises `SteprouteError`."""

    def __init__(self, address: str, secret: str, tls: TlsConfig = PLAIN_TEXT) -> None:
        secret = secret.strip()
        if not (secret.isascii() and secret.isprintable()):
            raise SteprouteError(ERROR_REASON_INVALID_KEY, "The key must contain only printable ASCII characters.")
        self._address = address
        self._metadata = (("authorization", f"Bearer {secret}"),)
        options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
        if address.startswith(TLS_SCHEME):
            target = address.removeprefix(TLS_SCHEME)
            self._channel = grpc.secure_channel(
                target, tls.build_channel_credentials(), [*options, *tls.channel_options]
            )
        else:
            self._channel = grpc.insecure_channel(address, options)

    def unary_unary(self, path: str, **codec: Any) -> Callable[..., Any]:
        send: grpc.UnaryUnaryMultiCallable[Any, Any] = self._channel.unary_unary(path, **codec)

        def call_rpc(request: Any, *, timeout: float = DEFAULT_TIMEOUT_SECONDS) -> Any:
            with self._translate_errors():
                return send(request, timeout=timeout, metadata=self._metadata)

        return call_rpc

    def unary_stream(self, path: str, **codec: Any) -> Callable[..., Iterator[Any]]:
        send: grpc.UnaryStreamMultiCallable[Any, Any] = self._channel.unary_stream(path, **codec)

        def call_rpc(request: Any, *, timeout: float = DEFAULT_TIMEOUT_SECONDS) -> Iterator[Any]:
            with self._translate_errors():
                yield from send(request, timeout=timeout, metadata=self._metadata)

        return call_rpc

    def close(self) -> None:
        self._channel.close()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.UNAVAILABLE or error.trailing_metadata() or describe_tls_failure(error):
                raise convert_rpc_error(error, "router") from None
            hint = (
                "Is `steproute up` running?"
                if "Connection refused" in (error.details() or "")
                else f"Give the router's gRPC port as HOST:PORT, after {TLS_SCHEME} if it has TLS."
            )
            raise build_unavailable_error(f"No gRPC server responds at {self._address}. {hint}") from None
