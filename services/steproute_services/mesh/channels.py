"""Channels for the generated stubs: `RemoteChannel` to another process, `LocalChannel` to servicers in this one.

On both, a call raises `SteprouteError`, is cancelled with its task, and authenticates as a service unless
`metadata` carries an API key.
"""

import itertools
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, aclosing
from typing import Any, cast

import grpc

from steproute.common.v1.errors_pb2 import ERROR_REASON_DEADLINE_EXCEEDED
from steproute.mesh.v1.batch_pb2_grpc import BatchServiceStub
from steproute_services.common.errors import SteprouteError, build_unavailable_error
from steproute_services.common.timeout import Timeout
from steproute_services.mesh.access import SERVICE_CALLER, Authenticator, Caller
from steproute_services.mesh.batching import MAX_BATCHED_BYTES, TRACEPARENT, BatchStream
from steproute_services.mesh.methods import RpcMethod
from steproute_services.mesh.status import convert_rpc_error
from steproute_services.mesh.tls import PLAIN_TEXT, TlsConfig

Metadata = tuple[tuple[str, str], ...]

CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.min_reconnect_backoff_ms", 1000),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.enable_http_proxy", 0),
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    # Detects a host that fails without closing its connections.
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
]
STREAMS_PER_DNS_TARGET = 4


def build_auth_metadata(secret: str) -> Metadata:
    """Return gRPC metadata with the header `authorization: Bearer <secret>`."""
    return (("authorization", f"Bearer {secret}"),)


def close_on_exit[T](stream: AsyncIterable[T]) -> AbstractAsyncContextManager[AsyncGenerator[T]]:
    """Return a context manager that cancels a stub's streaming call on exit, not at garbage collection."""
    return aclosing(cast(AsyncGenerator[T], stream))


async def _await_with_timeout[T](timeout: float, call: Awaitable[T], service: str) -> T:
    """Await `call`. Raise DEADLINE_EXCEEDED, naming `service`, after `timeout` seconds."""
    try:
        with Timeout(timeout):
            return await call
    except TimeoutError:
        raise SteprouteError(
            ERROR_REASON_DEADLINE_EXCEEDED, f"The {service} service timed out after {timeout:g} s."
        ) from None


class RemoteChannel:
    def __init__(self, service: str, target: str, service_token: str, tls: TlsConfig = PLAIN_TEXT) -> None:
        """`target` is `HOST:PORT`, several `IP:PORT`s joined by commas, or `dns:///NAME:PORT` for a name's replicas."""
        self._service = service
        self._credentials = build_auth_metadata(service_token)
        stream_count = STREAMS_PER_DNS_TARGET if target.startswith("dns:") else target.count(",") + 1
        if "," in target:
            target = f"ipv6:{target}" if target.startswith("[") else f"ipv4:{target}"
        if tls.ca:
            options = [*CHANNEL_OPTIONS, *tls.channel_options]
            self._channel = grpc.aio.secure_channel(target, tls.build_channel_credentials(), options)
        else:
            self._channel = grpc.aio.insecure_channel(target, CHANNEL_OPTIONS)
        self._batch_stub = BatchServiceStub(self._channel)
        self._streams: list[BatchStream | None] = [None] * stream_count
        self._stream_indexes = itertools.cycle(range(stream_count))

    def unary_unary(
        self,
        path: str,
        request_serializer: Callable[[Any], bytes],
        response_deserializer: Callable[[bytes], Any],
        **_: object,
    ) -> Callable[..., Awaitable[Any]]:
        call_unbatched: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(path)

        async def send_request(request: Any, metadata: Metadata | None) -> Any:
            payload = request_serializer(request)
            if metadata is None and len(payload) <= MAX_BATCHED_BYTES:
                return response_deserializer(await self._select_stream().call(path, payload))
            try:
                return response_deserializer(await call_unbatched(payload, metadata=self._build_metadata(metadata)))
            except grpc.RpcError as error:
                raise convert_rpc_error(error, self._service) from None

        def call_rpc(request: Any, *, timeout: float | None = None, metadata: Metadata | None = None) -> Awaitable[Any]:
            pending_response = send_request(request, metadata)
            return (
                pending_response if timeout is None else _await_with_timeout(timeout, pending_response, self._service)
            )

        return call_rpc

    def unary_stream(
        self,
        path: str,
        request_serializer: Callable[[Any], bytes],
        response_deserializer: Callable[[bytes], Any],
        **_: object,
    ) -> Callable[..., AsyncGenerator[Any]]:
        start_stream = self._channel.unary_stream(path, request_serializer, response_deserializer)

        async def call_rpc(request: Any, *, metadata: Metadata | None = None) -> AsyncGenerator[Any]:
            stream = start_stream(request, metadata=self._build_metadata(metadata))
            try:
                async for response in stream:
                    yield response
            except grpc.RpcError as error:
                raise convert_rpc_error(error, self._service) from None
            finally:
                stream.cancel()

        return call_rpc

    async def close(self) -> None:
        await self._channel.close()

    def _select_stream(self) -> BatchStream:
        """Return the next batch stream in round-robin order, replacing it if it no longer accepts calls."""
        stream = self._streams[index := next(self._stream_indexes)]
        if stream is None or not stream.is_accepting:
            stream = self._streams[index] = BatchStream(
                self._batch_stub.Exchange(metadata=self._credentials), self._service
            )
        return stream

    def _build_metadata(self, metadata: Metadata | None) -> Metadata:
        metadata = metadata or self._credentials
        return (*metadata, ("traceparent", traceparent)) if (traceparent := TRACEPARENT.get()) else metadata


class LocalChannel:
    """Passes the request object directly to the servicer, without serialization."""

    def __init__(self, service: str, methods: Mapping[str, RpcMethod], authenticator: Authenticator) -> None:
        self._service = service
        self._methods = methods
        self._authenticator = authenticator

    def unary_unary(self, path: str, **_: object) -> Callable[..., Any]:
        def call_rpc(request: Any, *, timeout: float | None = None, metadata: Metadata | None = None) -> Any:
            method = self._methods.get(path)
            if method is None:
                raise build_unavailable_error(f"The {self._service} service is not running.")
            result = method.handler(request, SERVICE_CALLER if metadata is None else self._authorize(method, metadata))
            return result if timeout is None else _await_with_timeout(timeout, result, self._service)

        return call_rpc

    # A streaming handler's generator is already what a stub's caller iterates over.
    unary_stream = unary_unary

    def _authorize(self, method: RpcMethod, metadata: Metadata) -> Caller:
        caller = self._authenticator.authenticate(dict(metadata).get("authorization", ""))
        caller.require_access(method.access)
        return caller
