"""A gRPC server over a process's methods, with authentication, health checks and reflection."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from typing import Any

import grpc
from google.protobuf.message import Message
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from steproute.common.v1.access_pb2 import ACCESS_UNSPECIFIED, Access
from steproute.common.v1.errors_pb2 import ERROR_REASON_CANCELLED
from steproute.mesh.v1 import batch_pb2
from steproute_services.common.errors import StartupError, SteprouteError, build_overloaded_error
from steproute_services.common.timeout import Timeout
from steproute_services.mesh.access import Caller
from steproute_services.mesh.batching import MAX_QUEUED_BYTES, TRACEPARENT, BatchServer
from steproute_services.mesh.methods import RpcMethod
from steproute_services.mesh.node import Node
from steproute_services.mesh.request_reader import RequestReader, parse_request
from steproute_services.mesh.settings import (
    LOOPBACK,
    MAX_BYTES_IN_FLIGHT,
    MAX_REQUEST_BYTES,
    STALL_TIMEOUT_SECONDS,
    format_address,
)
from steproute_services.mesh.status import build_too_large_error, to_grpc_status, to_steproute_error

type Context = grpc.aio.ServicerContext[Any, Any]

BATCH_SERVICE = batch_pb2.DESCRIPTOR.services_by_name["BatchService"].full_name
# A request slightly over the limit reaches this server, whose error has a reason code; gRPC's has none.
HEADROOM_BYTES = 1024 * 1024
# Higher than the router's limit on open calls, whose error has a reason code.
MAX_OPEN_RPCS = 20_000
SERVER_OPTIONS = [
    # Otherwise a second mesh would silently share a port in use.
    ("grpc.so_reuseport", 0),
    # Clients discover new replicas only when they reconnect. Open calls are not interrupted.
    ("grpc.max_connection_age_ms", 60_000),
    ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
    # Calls that arrive faster than the loop accepts them wait, where gRPC would cancel some from 1,000 on.
    ("grpc.server.max_pending_requests", MAX_OPEN_RPCS),
    ("grpc.server.max_pending_requests_hard_limit", MAX_OPEN_RPCS),
]


class GrpcServer:
    def __init__(self, node: Node, *, public: bool) -> None:
        """A `public` server limits a message to one request's size; an internal one accepts full batches."""
        self._node = node
        self._public = public
        self._bytes_in_flight = 0
        self._request_reader = RequestReader()
        self._batch_server = BatchServer(node.methods)
        self._subscriptions: set[asyncio.Task[None]] = set()
        self._health = health.aio.HealthServicer()
        limit = MAX_REQUEST_BYTES + HEADROOM_BYTES + (0 if public else MAX_QUEUED_BYTES)
        self._server = grpc.aio.server(
            options=[*SERVER_OPTIONS, ("grpc.max_receive_message_length", limit)], maximum_concurrent_rpcs=MAX_OPEN_RPCS
        )

    async def start(self) -> None:
        batch_handler = grpc.stream_stream_rpc_method_handler(
            self._wrap_handler(ACCESS_UNSPECIFIED, lambda context, _: self._batch_server.serve_stream(context)),
            batch_pb2.ExchangeRequest.FromString,
            batch_pb2.ExchangeResponse.SerializeToString,
        )
        services: dict[str, dict[str, grpc.RpcMethodHandler[Any, Any]]] = {BATCH_SERVICE: {"Exchange": batch_handler}}
        for method in self._node.methods.values():
            rpc = method.descriptor
            services.setdefault(rpc.containing_service.full_name, {})[rpc.name] = self._build_handler(method)
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(*item) for item in services.items()]
        )
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        reflection.enable_server_reflection([*services, health.SERVICE_NAME, reflection.SERVICE_NAME], self._server)
        for name in ("", *services):
            await self._health.set(name, health_pb2.HealthCheckResponse.SERVING)
        settings = self._node.settings
        _add_port(
            self._server,
            format_address(settings.host, settings.grpc_port),
            settings.tls.build_server_credentials(public=self._public),
        )
        if settings.loopback_port:
            _add_port(self._server, format_address(LOOPBACK, settings.loopback_port), None)
        await self._server.start()
        if settings.health_port:
            health_server = grpc.aio.server(options=SERVER_OPTIONS)
            health_pb2_grpc.add_HealthServicer_to_server(self._health, health_server)
            _add_port(health_server, format_address(settings.host, settings.health_port), None)
            await health_server.start()
            self._node.resources.push_async_callback(health_server.stop, None)

    async def stop(self, grace_seconds: float) -> None:
        """Reject new calls, cancel subscriptions, and wait up to `grace_seconds` for other open calls."""
        await self._health.enter_graceful_shutdown()
        self._batch_server.drain()
        for subscription in self._subscriptions:
            subscription.cancel()
        await self._server.stop(grace_seconds)

    def _build_handler(self, method: RpcMethod) -> grpc.RpcMethodHandler[bytes, bytes]:
        """Register `method` as client-streaming, so that the key is checked before the request is read."""

        async def handle_unary(context: Context, caller: Caller) -> bytes:
            async with self._read_request(method, context) as request:
                caller.remaining_seconds = context.time_remaining()
                response: Message = await method.handler(request, caller)
                return response.SerializeToString()

        async def handle_stream(context: Context, caller: Caller) -> None:
            async with self._read_request(method, context) as request:
                caller.remaining_seconds = context.time_remaining()
                async with aclosing(method.handler(request, caller)) as responses:
                    async for response in responses:
                        await _write_response(context, response)

        async def handle_subscription(context: Context, caller: Caller) -> None:
            # A subscription never ends by itself, so a drain must not wait for it.
            stream_task = asyncio.create_task(handle_stream(context, caller))
            self._subscriptions.add(stream_task)
            try:
                await asyncio.wait([stream_task])
            finally:
                self._subscriptions.discard(stream_task)
                stream_task.cancel()
            if not stream_task.cancelled():
                stream_task.result()

        if method.is_subscription:
            return grpc.stream_stream_rpc_method_handler(self._wrap_handler(method.access, handle_subscription))
        if method.is_streaming:
            return grpc.stream_stream_rpc_method_handler(self._wrap_handler(method.access, handle_stream))
        return grpc.stream_unary_rpc_method_handler(self._wrap_handler(method.access, handle_unary))

    def _wrap_handler[T](
        self, access: Access.ValueType, handler: Callable[[Context, Caller], Awaitable[T]]
    ) -> Callable[[object, Context], Awaitable[T]]:
        """Wrap `handler` to require the role `access` and to convert its exceptions to gRPC statuses."""

        async def handle_rpc(_requests: object, context: Context) -> T:
            try:
                return await handler(context, self._authorize(context, access))
            except Exception as exception:
                if context.cancelled():
                    raise
                status = to_grpc_status(to_steproute_error(exception))
            # gRPC's abort exception is in a reference cycle. Raised inside `except`, it would retain the request.
            return await context.abort(status.code, status.details, status.trailing_metadata)

        return handle_rpc

    def _authorize(self, context: Context, access: Access.ValueType) -> Caller:
        metadata: dict[str, Any] = dict(context.invocation_metadata() or ())
        caller = self._node.authenticator.authenticate(metadata.get("authorization") or metadata.get("x-api-key", ""))
        caller.require_access(access)
        caller.traceparent = metadata.get("traceparent", "")
        if not self._public:
            TRACEPARENT.set(caller.traceparent)
        return caller

    @asynccontextmanager
    async def _read_request(self, method: RpcMethod, context: Context) -> AsyncIterator[Message]:
        """Yield the parsed request, counting its size against `MAX_BYTES_IN_FLIGHT` until the block exits."""
        payload = await self._request_reader.read(context)
        size = len(payload)
        if self._public and size > MAX_REQUEST_BYTES:
            raise build_too_large_error()
        if self._bytes_in_flight + size > MAX_BYTES_IN_FLIGHT:
            raise build_overloaded_error(f"Open calls already hold {MAX_BYTES_IN_FLIGHT // 2**20} MB of requests.")
        self._bytes_in_flight += size
        try:
            request = await parse_request(method, payload)
            del payload
            yield request
        finally:
            self._bytes_in_flight -= size


def _add_port(server: grpc.aio.Server, address: str, credentials: grpc.ServerCredentials | None) -> None:
    try:
        if credentials:
            server.add_secure_port(address, credentials)
        else:
            server.add_insecure_port(address)
    except RuntimeError:
        raise StartupError(f"Cannot listen on {address}: the port is in use.") from None


async def _write_response(context: Context, response: Message) -> None:
    try:
        with Timeout(STALL_TIMEOUT_SECONDS):
            await context.write(response.SerializeToString())
    except TimeoutError:
        raise SteprouteError(
            ERROR_REASON_CANCELLED, f"The caller read nothing for {STALL_TIMEOUT_SECONDS:g} s."
        ) from None
