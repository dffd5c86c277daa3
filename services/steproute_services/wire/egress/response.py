"""The base of the response decoders. Unary and streamed responses produce deltas by the same steps."""

from abc import ABC, abstractmethod
from collections.abc import Hashable

import orjson

from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.common.conversation import PartCollector
from steproute_services.common.ids import generate_id
from steproute_services.wire.egress.cost_bounds import PREMIUM_SERVICE_TIERS
from steproute_services.wire.egress.errors import ErrorCause, ProviderError
from steproute_services.wire.egress.state import TranslationState
from steproute_services.wire.egress.text_filters import CodeFenceFilter, StopFilter
from steproute_services.wire.json_values import Json, dump_json

SOURCE_FIELDS = ("annotations", "citations")


class ResponseDecoder(ABC):
    """Decodes one provider response into `deltas`, `usage` and `finish_reason`.

    Subclasses index the JSON without checks: the caller treats lookup and type errors as a malformed response.
    """

    def __init__(self, state: TranslationState) -> None:
        self.state = state
        self.deltas: list[pb.Delta] = []
        self.usage = pb.Usage()
        self.is_usage_final = False
        self.reported_cost: object = None
        """The cost that the provider states, not validated."""
        self.upstream_model = ""
        self.service_tier = ""
        """Set if the provider says that it served on a tier with prices of its own."""
        self.finish_reason = pb.FINISH_REASON_UNSPECIFIED
        self.stop_sequence = ""
        self.has_ended = False
        """Whether the format's last event has arrived."""
        self.has_visible_content = False
        """Whether there is content to send. Reasoning without text does not count, so fallback stays possible."""
        self.has_completion = False
        """Whether there is content other than reasoning."""
        self.is_unexpectedly_empty = False
        """Whether the completion ended normally with no content, although the prompt ends with a user's turn."""
        self.has_reasoning = False
        self.has_tool_calls = False
        self._hidden_state: dict[int, pb.Reasoning] = {}
        self._last_index = -1
        self._open_kind = ""
        self._pending_text: list[str] = []
        self._open_call_indexes: dict[Hashable, int] = {}
        self._calls_without_arguments: set[Hashable] = set()
        self._stop_filter = StopFilter(state.local_stop_sequences) if state.local_stop_sequences else None
        self._filters = [
            text_filter
            for text_filter in (self._stop_filter, CodeFenceFilter() if state.is_json_by_instruction else None)
            if text_filter
        ]

    @abstractmethod
    def decode_body(self, body: Json) -> None: ...

    @abstractmethod
    def decode_event(self, event: Json) -> None: ...

    def decode_event_data(self, data: bytes) -> None:
        self.decode_event(orjson.loads(data))

    def handle_stream_end(self) -> None:
        """Handle a stream that closed before `has_ended` was set. By default, raise `ProviderError`."""
        raise ProviderError(ErrorCause.UNAVAILABLE, "the provider's stream closed before its final event")

    def end_response(self, reason: pb.FinishReason.ValueType, *, is_explicit: bool = True) -> None:
        """Close all parts and set `finish_reason`. `is_explicit` is false if the provider sent no finish reason."""
        self.close_part()
        for key in list(self._open_call_indexes):
            self.close_tool_call(key)
        if self._stop_filter and self._stop_filter.matched_sequence:
            reason, self.stop_sequence = pb.FINISH_REASON_STOP, self._stop_filter.matched_sequence
        if reason in (pb.FINISH_REASON_STOP, pb.FINISH_REASON_TOOL_CALLS):
            if not (self.has_completion or (is_explicit and _allows_empty_completion(self.state.request.prompt))):
                if not is_explicit or reason == pb.FINISH_REASON_TOOL_CALLS:
                    raise ProviderError(ErrorCause.BAD_RESPONSE, "the provider's completion was empty")
                self.is_unexpectedly_empty = True
            # Gemini, and some compatible servers, say "stop" after tool calls.
            reason = pb.FINISH_REASON_TOOL_CALLS if self.has_tool_calls else pb.FINISH_REASON_STOP
        self.finish_reason = reason
        self.has_ended = True

    def collect_parts(self, include_hidden_state: bool = False) -> list[pb.Part]:
        """Return the deltas so far merged into parts, optionally with the state from `add_hidden_state`."""
        if len(self.deltas) == 1 and not self._hidden_state:
            return [self.deltas[0].part]
        collector = PartCollector()
        collector.add(self.deltas)
        parts = collector.build_parts()
        if include_hidden_state:
            for index, reasoning in reversed(self._hidden_state.items()):
                parts.insert(index, pb.Part(reasoning=reasoning))
        return parts

    def add_text(self, text: str) -> None:
        for text_filter in self._filters:
            text = text_filter.feed(text)
        if type(text) is not str:
            raise TypeError("text must be a string")
        if text:
            self._pending_text.append(text)

    def flush_text(self) -> None:
        """Emit the text buffered by `add_text` as one delta."""
        if self._pending_text:
            text = "".join(self._pending_text)
            self._pending_text.clear()
            self._append_delta("text").text = text

    def add_native_fields(self, fields: Json) -> None:
        """Attach `fields`, such as citations, to the open part if the caller uses the provider's format."""
        self.flush_text()
        if not self.state.is_same_format:
            for name in SOURCE_FIELDS:
                if name in fields:
                    self.record_omission(name)
        elif fields and self._open_kind in ("text", "call", "reasoning"):
            self._append_delta(self._open_kind).native_json = dump_json(fields)

    def can_deliver(self, wire_format: pb.WireFormat.ValueType) -> bool:
        """Return whether the caller can receive a native block of `wire_format`. A gRPC caller receives any."""
        return self.state.request.prompt.native.format in (wire_format, pb.WIRE_FORMAT_UNSPECIFIED)

    def record_omission(self, subject: str) -> None:
        """Note that the caller does not receive `subject`, which the provider returned."""
        self.state.add_note(f"left out the response's {subject[:80]}, which this endpoint cannot express")

    def add_refusal(self, text: str) -> None:
        self._continue_part("refusal").refusal = text

    def add_reasoning(self, reasoning: pb.Reasoning) -> None:
        if reasoning.text or reasoning.state_json:
            self.has_reasoning = True
            self.has_visible_content |= bool(reasoning.text)
            self._continue_part("reasoning").reasoning.CopyFrom(reasoning)

    def add_hidden_state(self, state_json: str) -> None:
        """Record reasoning state for the next part. It is stored for the next turn, and never sent to the caller."""
        self.close_part()
        self.has_reasoning = True
        self._hidden_state[self._last_index + 1] = pb.Reasoning(format=self.state.request.format, state_json=state_json)

    def add_native_block(self, block_json: str, wire_format: pb.WireFormat.ValueType | None = None) -> None:
        """Emit a block of `wire_format`, by default the provider's, or name it in a note if it cannot be delivered."""
        self.close_part()
        wire_format = wire_format or self.state.request.format
        if wire_format == pb.WIRE_FORMAT_EMBEDDINGS or self.can_deliver(wire_format):
            self._append_delta("native").native_block.CopyFrom(pb.NativeBlock(format=wire_format, json=block_json))
        else:
            block = orjson.loads(block_json)
            self.record_omission(str(block.get("type") or next(iter(block))))
            self.has_completion = True

    def open_tool_call(self, key: Hashable, call_id: str | None, name: str, arguments: str) -> None:
        """Start a tool call part. `key` identifies the call in the provider's later events."""
        self.close_tool_call(key)
        self.close_part()
        if self._stop_filter and self._stop_filter.matched_sequence:
            return
        if not name:
            raise ProviderError(ErrorCause.BAD_RESPONSE, "the provider sent a tool call with no name")
        call = self._append_delta("call").tool_call
        call.id, call.name = call_id or generate_id("call"), self.state.tool_ids.get_original_name(name)
        call.arguments_json = arguments
        self.has_tool_calls = True
        self._open_call_indexes[key] = self._last_index
        if not arguments:
            self._calls_without_arguments.add(key)

    def add_tool_arguments(self, key: Hashable, text: str) -> None:
        if text and key in self._open_call_indexes:
            self._calls_without_arguments.discard(key)
            self.deltas.append(delta := pb.Delta(index=self._open_call_indexes[key]))
            delta.part.tool_call.arguments_json = text

    def close_tool_call(self, key: Hashable, final_arguments: str = "") -> None:
        """End the tool call `key`. If it has no arguments yet, emit `final_arguments`, or `{}`."""
        if key in self._calls_without_arguments:
            self.add_tool_arguments(key, final_arguments or "{}")
        self._open_call_indexes.pop(key, None)

    def close_part(self) -> None:
        """Flush buffered text and end the open part, so that the next content starts a new one."""
        buffered = ""
        for text_filter in self._filters:
            buffered = text_filter.feed(buffered) + text_filter.flush()
        if buffered:
            self._pending_text.append(buffered)
        self.flush_text()
        self._open_kind = ""

    def record_service_tier(self, tier: object) -> None:
        if tier == "flex" or tier in PREMIUM_SERVICE_TIERS:
            self.service_tier = str(tier)

    def _continue_part(self, kind: str) -> pb.Part:
        """Append a delta that continues the open part if it is of `kind`, and otherwise starts a new part."""
        if kind != self._open_kind or self._pending_text:
            self.close_part()
        return self._append_delta(kind)

    def _append_delta(self, kind: str) -> pb.Part:
        if kind != self._open_kind:
            self._open_kind = kind
            self._last_index += 1
            if kind != "reasoning":
                self.has_visible_content = self.has_completion = True
        self.deltas.append(delta := pb.Delta(index=self._last_index))
        return delta.part


def _allows_empty_completion(prompt: pb.Prompt) -> bool:
    """Return whether `prompt` has stop sequences, or ends with a tool result or an assistant turn."""
    last = prompt.messages[-1]
    return (
        bool(prompt.stop) or last.role == pb.ROLE_ASSISTANT or any(part.HasField("tool_result") for part in last.parts)
    )
