"""The execute stage of a call: produces the completion for a plan, unary or streamed."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterable, Sequence

from steproute.adapter.v1 import adapter_pb2 as pb
from steproute.common.v1.conversation_pb2 import Answer, Delta
from steproute.common.v1.routing_pb2 import Dispatched
from steproute.router.v1.router_pb2 import RouteStreamResponse
from steproute_services.common.errors import build_connection_lost_error
from steproute_services.common.timeout import Timeout
from steproute_services.events.log import EventLog
from steproute_services.mesh.channels import close_on_exit
from steproute_services.mesh.peers import Peers
from steproute_services.router import call_record
from steproute_services.router.call import Call
from steproute_services.router.planner import Plan, fill_dispatch_request
from steproute_services.router.reservation import reserve_restored_reasoning
from steproute_services.router.stream_progress import StreamProgress

# The adapter enforces the deadline and reports its attempts; the router's timeout only covers an adapter that hangs.
DEADLINE_GRACE_SECONDS = 1.0


class Execution(ABC):
    """One way to execute `plan`. `answer` and `result` are set once `complete` returns or `stream` is exhausted."""

    plan: Plan
    request: pb.DispatchRequest
    cache_key: bytes = b""
    """The response cache key to store the completion under; empty if it is not to be stored."""
    answer: Answer
    result: Dispatched
    final_deltas: Sequence[Delta] = ()
    """The deltas that `stream` withheld, to be sent once the final record is durable."""

    @abstractmethod
    async def complete(self) -> None:
        """Execute the plan for a unary call."""

    @abstractmethod
    def stream(self) -> AsyncGenerator[RouteStreamResponse]:
        """Execute the plan for a streamed call, yielding every chunk but the last."""


class CachedExecution(Execution):
    """Serves a response cache hit, with no dispatch."""

    def __init__(self, plan: Plan, request: pb.DispatchRequest, response: pb.DispatchResponse) -> None:
        self.plan, self.request = plan, request
        self.answer, self.result = response.answer, response.result

    async def complete(self) -> None:
        """The constructor has already set the completion."""

    async def stream(self) -> AsyncGenerator[RouteStreamResponse]:
        self.final_deltas = [Delta(index=index, part=part) for index, part in enumerate(self.answer.parts)]
        return
        yield


class ChainExecution(Execution):
    """Dispatches the plan's fallback chain to the adapter.

    Under a cap or a budget each model takes one RPC, so that an abandoned call is charged for the model that ran.
    """

    def __init__(self, peers: Peers, log: EventLog, call: Call, plan: Plan) -> None:
        self._peers, self._log, self._call, self.plan = peers, log, call, plan
        if call.record.streamed:
            # Built in place, because wrapping the request later would copy the prompt.
            self._stream_request = pb.DispatchStreamRequest()
            self.request = self._stream_request.dispatch
        else:
            self.request = pb.DispatchRequest()
        fill_dispatch_request(call, plan, self.request)
        if call.billing_header:
            self.request.billing_header = call.billing_header

    async def complete(self) -> None:
        request = self.request
        with Timeout(self._call.remaining_seconds + DEADLINE_GRACE_SECONDS):
            while (response := await self._peers.adapter.Dispatch(request)).HasField("continuation"):
                request = await self._prepare_continuation(request, response.result, response.continuation)
        self.answer, self.result = response.answer, response.result

    async def stream(self) -> AsyncGenerator[RouteStreamResponse]:
        call = self._call
        progress = StreamProgress(call)
        try:
            async with close_on_exit(self._open_stream()) as events:
                is_last = False
                while not is_last:
                    with Timeout(call.remaining_seconds + DEADLINE_GRACE_SECONDS):
                        event = await anext(events, None)
                    if event is None:
                        raise build_connection_lost_error("adapter")
                    progress.record_event(event)
                    is_last = event.HasField("result")
                    if event.deltas and (not is_last or event.result.HasField("failure")):
                        routing = call.routing if event.HasField("opened") else None
                        yield RouteStreamResponse(deltas=event.deltas, routing=routing)
        except BaseException:
            progress.estimate_usage(self.request)
            raise
        assert event is not None
        self.answer, self.result, self.final_deltas = progress.build_answer(event), event.result, event.deltas

    def _open_stream(self) -> AsyncIterable[pb.DispatchStreamResponse]:
        if self.request.single_charge:
            return self._stream_with_continuations(self._stream_request)
        return self._peers.adapter.DispatchStream(self._stream_request)

    async def _stream_with_continuations(
        self, request: pb.DispatchStreamRequest
    ) -> AsyncGenerator[pb.DispatchStreamResponse]:
        while True:
            async with close_on_exit(self._peers.adapter.DispatchStream(request)) as events:
                async for event in events:
                    if event.HasField("continuation"):
                        break
                    yield event
                else:
                    return
            dispatch = await self._prepare_continuation(request.dispatch, event.result, event.continuation)
            request = pb.DispatchStreamRequest(dispatch=dispatch)

    async def _prepare_continuation(
        self, previous: pb.DispatchRequest, result: Dispatched, continuation: pb.Continuation
    ) -> pb.DispatchRequest:
        """Return the request for the rest of the chain, after committing a start record that includes its cost."""
        call, request = self._call, pb.DispatchRequest()
        request.CopyFrom(previous)
        request.previous_result.CopyFrom(result)
        del request.chain[:]
        request.chain.extend(continuation.chain)
        call_record.record_result(call, result)
        if continuation.restored_tokens:
            await reserve_restored_reasoning(self._peers, call, self.plan, request, continuation.restored_tokens)
        if previous.chain[0].platform and not request.chain[0].platform:
            call.record.platform_cost_nano_usd = result.cost_nano_usd
        call_record.record_start(call, request)
        await self._log.append(call.event)
        request.time_left_ms = call.remaining_ms
        return request


def predict_unseen_output(call: Call, plan: Plan) -> int:
    """Return the output tokens to charge if `call` is abandoned.

    A provider generates a unary response to its end, whereas closing a stream usually stops the generation.
    """
    output_limit = 0 if call.record.streamed else call.prompt.max_output_tokens
    return output_limit or plan.decision.predicted_output_tokens
