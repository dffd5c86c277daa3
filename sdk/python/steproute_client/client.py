"""The blocking client."""

import time
from collections.abc import Generator, Iterable
from typing import Self

import grpc
from google.protobuf.message import Message

from steproute_client import messages as pb
from steproute_client.base import BaseClient
from steproute_client.reporter import FLUSH_TIMEOUT_SECONDS
from steproute_client.requests import PromptLike, build_prompt, build_request
from steproute_client_gen.router.v1.router_pb2_grpc import RouterServiceStub


class Client(BaseClient):
    """Threads can share one. Calls raise `SteprouteError`."""

    _channel_and_stub: tuple[grpc.Channel, RouterServiceStub] | None = None

    def route(
        self,
        prompt: PromptLike,
        model: str = "auto",
        *,
        annotations: pb.Annotations | None = None,
        timeout: float | None = None,
    ) -> pb.RouteResponse:
        """Selects a model, calls it, and returns the completion with its routing details."""
        return self._call_with_retries(
            self._stub.Route, build_request(pb.RouteRequest, prompt, model, annotations), timeout
        )

    def stream(
        self,
        prompt: PromptLike,
        model: str = "auto",
        *,
        annotations: pb.Annotations | None = None,
        timeout: float | None = None,
    ) -> Generator[pb.RouteStreamResponse]:
        """Streams the response of `route`, in the caller's scope. Closing the generator cancels the call."""
        return self._stream_with_retries(build_request(pb.RouteStreamRequest, prompt, model, annotations), timeout)

    def decide(
        self,
        prompt: PromptLike,
        model: str = "auto",
        *,
        annotations: pb.Annotations | None = None,
        timeout: float | None = None,
    ) -> pb.DecideResponse:
        """Returns the routing decision that `route` would make, without calling a model."""
        return self._call_with_retries(
            self._stub.Decide, build_request(pb.DecideRequest, prompt, model, annotations), timeout
        )

    def optimize(self, prompt: PromptLike, *, timeout: float | None = None) -> pb.OptimizeResponse:
        """Returns an equivalent of the prompt with fewer tokens."""
        return self._call_with_retries(self._stub.Optimize, pb.OptimizeRequest(prompt=build_prompt(prompt)), timeout)

    def report_now(self, outcomes: Iterable[pb.Outcome], *, timeout: float | None = None) -> None:
        """Unlike `report`, returns when the outcomes are durable, and raises if they are not."""
        self._call_with_retries(self._stub.ReportOutcome, pb.ReportOutcomeRequest(outcomes=outcomes), timeout)

    def flush(self, timeout: float = FLUSH_TIMEOUT_SECONDS) -> bool:
        """Waits up to `timeout` seconds for queued outcomes to be sent. Returns whether the queue is empty."""
        return self._reporter.flush(timeout)

    def close(self) -> None:
        """Flushes the outcomes, and cancels calls in progress."""
        self._reporter.close()
        self._closed = True
        if self._channel_and_stub:
            self._channel_and_stub[0].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _stub(self) -> RouterServiceStub:
        self._check_open()
        if self._channel_and_stub is None:
            channel = self._connection.open_channel()
            self._channel_and_stub = channel, RouterServiceStub(channel)
        return self._channel_and_stub[1]

    def _call_with_retries[Request: Message, Response](
        self, method: grpc.UnaryUnaryMultiCallable[Request, Response], request: Request, timeout: float | None
    ) -> Response:
        retry_state = self._start_call(request, timeout)
        while True:
            try:
                return method(request, timeout=retry_state.remaining_seconds, metadata=self._connection.metadata)
            except grpc.RpcError as failure:
                time.sleep(retry_state.schedule_retry(failure))
            self._check_open()

    def _stream_with_retries(
        self, request: pb.RouteStreamRequest, timeout: float | None
    ) -> Generator[pb.RouteStreamResponse]:
        retry_state = self._start_call(request, timeout)
        while True:
            call = self._stub.RouteStream(
                request, timeout=retry_state.remaining_seconds, metadata=self._connection.metadata
            )
            try:
                for response in call:
                    retry_state.disable_retries()
                    yield response
                return
            except grpc.RpcError as failure:
                time.sleep(retry_state.schedule_retry(failure))
            finally:
                call.cancel()
