"""The asyncio client."""

import asyncio
from collections.abc import AsyncGenerator, Iterable
from typing import TYPE_CHECKING, Self

import grpc
from google.protobuf.message import Message

from steproute_client import messages as pb
from steproute_client.base import BaseClient
from steproute_client.reporter import FLUSH_TIMEOUT_SECONDS
from steproute_client.requests import PromptLike, build_prompt, build_request
from steproute_client_gen.router.v1.router_pb2_grpc import RouterServiceStub

if TYPE_CHECKING:
    from steproute_client_gen.router.v1.router_pb2_grpc import RouterServiceAsyncStub


class AsyncClient(BaseClient):
    """Tasks can share one, in one event loop at a time. Calls raise `SteprouteError`."""

    _channel_and_stub: tuple[grpc.aio.Channel, RouterServiceAsyncStub] | None = None
    _loop: asyncio.AbstractEventLoop | None = None

    async def route(
        self,
        prompt: PromptLike,
        model: str = "auto",
        *,
        annotations: pb.Annotations | None = None,
        timeout: float | None = None,
    ) -> pb.RouteResponse:
        """Selects a model, calls it, and returns the completion with its routing details."""
        return await self._call_with_retries(
            self._stub.Route, build_request(pb.RouteRequest, prompt, model, annotations), timeout
        )

    def stream(
        self,
        prompt: PromptLike,
        model: str = "auto",
        *,
        annotations: pb.Annotations | None = None,
        timeout: float | None = None,
    ) -> AsyncGenerator[pb.RouteStreamResponse]:
        """Streams the response of `route`, in the caller's scope. Closing the generator cancels the call."""
        return self._stream_with_retries(build_request(pb.RouteStreamRequest, prompt, model, annotations), timeout)

    async def decide(
        self,
        prompt: PromptLike,
        model: str = "auto",
        *,
        annotations: pb.Annotations | None = None,
        timeout: float | None = None,
    ) -> pb.DecideResponse:
        """Returns the routing decision that `route` would make, without calling a model."""
        return await self._call_with_retries(
            self._stub.Decide, build_request(pb.DecideRequest, prompt, model, annotations), timeout
        )

    async def optimize(self, prompt: PromptLike, *, timeout: float | None = None) -> pb.OptimizeResponse:
        """Returns an equivalent of the prompt with fewer tokens."""
        return await self._call_with_retries(
            self._stub.Optimize, pb.OptimizeRequest(prompt=build_prompt(prompt)), timeout
        )

    async def report_now(self, outcomes: Iterable[pb.Outcome], *, timeout: float | None = None) -> None:
        """Unlike `report`, returns when the outcomes are durable, and raises if they are not."""
        await self._call_with_retries(self._stub.ReportOutcome, pb.ReportOutcomeRequest(outcomes=outcomes), timeout)

    async def flush(self, timeout: float = FLUSH_TIMEOUT_SECONDS) -> bool:
        """Waits up to `timeout` seconds for queued outcomes to be sent. Returns whether the queue is empty."""
        return await asyncio.to_thread(self._reporter.flush, timeout)

    async def close(self) -> None:
        """Flushes the outcomes, and cancels calls in progress."""
        await asyncio.to_thread(self._reporter.close)
        self._closed = True
        if self._channel_and_stub:
            await self._channel_and_stub[0].close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def _stub(self) -> RouterServiceAsyncStub:
        self._check_open()
        # A channel belongs to its loop, and a client can outlive one `asyncio.run`.
        if self._channel_and_stub is None or self._loop is not asyncio.get_running_loop():
            self._loop = asyncio.get_running_loop()
            channel = self._connection.open_async_channel()
            self._channel_and_stub = channel, RouterServiceStub(channel)
        return self._channel_and_stub[1]

    async def _call_with_retries[Request: Message, Response](
        self, method: grpc.aio.UnaryUnaryMultiCallable[Request, Response], request: Request, timeout: float | None
    ) -> Response:
        retry_state = self._start_call(request, timeout)
        while True:
            try:
                return await method(request, timeout=retry_state.remaining_seconds, metadata=self._connection.metadata)
            except grpc.RpcError as failure:
                await asyncio.sleep(retry_state.schedule_retry(failure))
            self._check_open()

    async def _stream_with_retries(
        self, request: pb.RouteStreamRequest, timeout: float | None
    ) -> AsyncGenerator[pb.RouteStreamResponse]:
        retry_state = self._start_call(request, timeout)
        while True:
            call = self._stub.RouteStream(
                request, timeout=retry_state.remaining_seconds, metadata=self._connection.metadata
            )
            try:
                async for response in call:
                    retry_state.disable_retries()
                    yield response
                return
            except grpc.RpcError as failure:
                await asyncio.sleep(retry_state.schedule_retry(failure))
            finally:
                call.cancel()
