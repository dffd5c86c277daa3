"""Accumulates the events of a streamed call."""

from steproute.adapter.v1.adapter_pb2 import DispatchRequest, DispatchStreamResponse
from steproute.common.v1.conversation_pb2 import Answer
from steproute_services.common.conversation import PartCollector
from steproute_services.router import call_record
from steproute_services.router.call import Call
from steproute_services.routing.attempt_costs import count_output_bytes


class StreamProgress:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._collector = PartCollector()
        self._opening_event: DispatchStreamResponse | None = None

    def record_event(self, event: DispatchStreamResponse) -> None:
        if event.HasField("opened"):
            self._opening_event = event
            call_record.record_result(self._call, event.opened)
        if event.HasField("result"):
            self._opening_event = None
            call_record.record_result(self._call, event.result)
        self._collector.add(event.deltas)

    def build_answer(self, last_event: DispatchStreamResponse) -> Answer:
        return Answer(
            parts=self._collector.build_parts(),
            finish_reason=last_event.finish_reason,
            stop_sequence=last_event.stop_sequence,
        )

    def estimate_usage(self, request: DispatchRequest) -> None:
        """Record estimated usage if the stream ended before its result, because the provider still bills it."""
        if event := self._opening_event:
            call_record.record_usage_estimate(
                self._call,
                request,
                event.opened.target,
                event.previous_cost_nano_usd,
                received_bytes=count_output_bytes(self._collector.build_parts()),
                has_unseen_output=request.single_charge or event.has_hidden_output,
            )
