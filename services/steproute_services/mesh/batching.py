"""Multiplexing of unary RPCs over one long-lived stream.

A unary RPC between two Python processes costs about 400 µs of CPU. Sending all queued calls as one message amortizes
that cost, with no batching delay.
"""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from typing import Any, NoReturn

import grpc

from steproute.mesh.v1.batch_pb2 import Call, ExchangeRequest, ExchangeResponse
from steproute_services.common.errors import SteprouteError, build_connection_lost_error, build_overloaded_error
from steproute_services.mesh.access import SERVICE_CALLER
from steproute_services.mesh.methods import RpcMethod
from steproute_services.mesh.status import convert_rpc_error, to_steproute_error

# A larger request gets an RPC of its own, so that it does not delay a batch.
MAX_BATCHED_BYTES = 256 * 1024
MAX_QUEUED_BYTES = 32 * 1024 * 1024
MAX_OPEN_CALLS = 20_000
# gRPC balances load per stream, so streams must expire for calls to reach new replicas.
STREAM_TTL_SECONDS = 5.0

TRACEPARENT = ContextVar("traceparent", default="")
"""The W3C trace context sent with this task's RPCs; empty when the call is not traced."""


class SendBuffer[Batch: (ExchangeRequest, ExchangeResponse)]:
    """Accumulates a stream's next batch while the previous one is being written."""

    def __init__(self, batch_type: type[Batch]) -> None:
        self._batch_type: type[Batch] = batch_type
        self._batch: Batch = batch_type()
        self._has_data = asyncio.Event()
        self.queued_bytes = 0

    def get_pending_batch(self, added_bytes: int = 0) -> Batch:
        """Return the next batch for the caller to add `added_bytes` to, and schedule its write."""
        self.queued_bytes += added_bytes
        self._has_data.set()
        return self._batch

    async def write_batches(self, write: Callable[[Batch], Awaitable[None]]) -> NoReturn:
        """Pass each accumulated batch to `write`, until cancelled."""
        while True:
            await self._has_data.wait()
            self._has_data.clear()
            batch, self._batch, self.queued_bytes = self._batch, self._batch_type(), 0
            await write(batch)


class BatchStream:
    """The client end of a batch stream. If the stream breaks, its pending calls fail and are never retried."""

    def __init__(self, stream: grpc.aio.StreamStreamCall[ExchangeRequest, ExchangeResponse], service: str) -> None:
        self.is_accepting = True
        self._stream = stream
        self._service = service
        self._call_ids = itertools.count(1)
        self._pending_calls: dict[int, asyncio.Future[bytes]] = {}
        self._send_buffer = SendBuffer(ExchangeRequest)
        self._receiver = asyncio.create_task(self._receive())
        self._ttl_timer = self._receiver.get_loop().call_later(STREAM_TTL_SECONDS, self.drain)

    async def call(self, method: str, request: bytes) -> bytes:
        """Send the serialized `request` to the RPC path `method` and return the serialized response."""
        if len(self._pending_calls) >= MAX_OPEN_CALLS or self._send_buffer.queued_bytes > MAX_QUEUED_BYTES:
            raise build_overloaded_error(f"The {self._service} service has too many pending calls.")
        call_id = next(self._call_ids)
        future: asyncio.Future[bytes] = self._receiver.get_loop().create_future()
        self._pending_calls[call_id] = future
        call = self._send_buffer.get_pending_batch(len(request)).calls.add(id=call_id, method=method, request=request)
        if traceparent := TRACEPARENT.get():
            call.traceparent = traceparent
        try:
            return await future
        finally:
            if self._pending_calls.pop(call_id, None) is not None:
                self._send_buffer.get_pending_batch().cancelled.append(call_id)
            if not self.is_accepting and not self._pending_calls:
                self._stream.cancel()

    def drain(self) -> None:
        """Stop accepting calls, and close the stream when the pending ones have completed."""
        self.is_accepting = False
        if not self._pending_calls:
            self._stream.cancel()

    async def _receive(self) -> None:
        sender = asyncio.create_task(self._send_buffer.write_batches(self._stream.write))
        # A failed write means a broken stream, which the read below reports.
        sender.add_done_callback(lambda task: task.cancelled() or task.exception())
        failure: SteprouteError = build_connection_lost_error(self._service)
        try:
            async for batch in self._stream:
                self._deliver(batch)
        except grpc.RpcError as error:
            failure = convert_rpc_error(error, self._service)
        finally:
            sender.cancel()
            self._ttl_timer.cancel()
            self.is_accepting = False
            for future in self._pending_calls.values():
                if not future.done():
                    future.set_exception(type(failure).from_failure(failure.failure))
            self._pending_calls.clear()

    def _deliver(self, batch: ExchangeResponse) -> None:
        """Resolve the pending call of each result in `batch`."""
        for result in batch.results:
            future = self._pending_calls.pop(result.id, None)
            if future is None or future.done():
                continue
            if result.HasField("failure"):
                future.set_exception(SteprouteError.from_failure(result.failure))
            else:
                future.set_result(result.response)
        if batch.draining:
            self.drain()


class BatchServer:
    """The server end of batch streams. Each call runs in its own task, so a slow call delays no other."""

    def __init__(self, methods: Mapping[str, RpcMethod]) -> None:
        self._methods = methods
        self._send_buffers: set[SendBuffer[ExchangeResponse]] = set()

    def drain(self) -> None:
        """Tell every client to send new calls on a new stream."""
        for send_buffer in self._send_buffers:
            send_buffer.get_pending_batch().draining = True

    async def serve_stream(self, context: grpc.aio.ServicerContext[Any, Any]) -> None:
        send_buffer = SendBuffer(ExchangeResponse)
        tasks: dict[int, asyncio.Task[None]] = {}
        sender = asyncio.create_task(send_buffer.write_batches(context.write))
        sender.add_done_callback(lambda task: task.cancelled() or task.exception())
        self._send_buffers.add(send_buffer)
        try:
            while isinstance(batch := await context.read(), ExchangeRequest):
                for call in batch.calls:
                    tasks[call.id] = asyncio.create_task(self._handle_call(call, send_buffer, tasks))
                for call_id in batch.cancelled:
                    if task := tasks.pop(call_id, None):
                        task.cancel()
        finally:
            self._send_buffers.discard(send_buffer)
            for task in (sender, *tasks.values()):
                task.cancel()

    async def _handle_call(
        self, call: Call, send_buffer: SendBuffer[ExchangeResponse], tasks: dict[int, asyncio.Task[None]]
    ) -> None:
        try:
            if traceparent := call.traceparent:
                TRACEPARENT.set(traceparent)
            method = self._methods[call.method]
            response = await method.handler(method.request_type.FromString(call.request), SERVICE_CALLER)
            send_buffer.get_pending_batch().results.add(id=call.id, response=response.SerializeToString())
        except Exception as exception:
            send_buffer.get_pending_batch().results.add(id=call.id, failure=to_steproute_error(exception).failure)
        finally:
            tasks.pop(call.id, None)
