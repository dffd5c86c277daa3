"""The response decoder of the Converse format."""

from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.wire.egress.errors import ErrorCause, ProviderError
from steproute_services.wire.egress.response import ResponseDecoder
from steproute_services.wire.egress.state import TranslationState
from steproute_services.wire.json_values import Json, dump_json

FINISH_REASON_BY_NAME = {
    "end_turn": pb.FINISH_REASON_STOP,
    "stop_sequence": pb.FINISH_REASON_STOP,
    "tool_use": pb.FINISH_REASON_TOOL_CALLS,
    "max_tokens": pb.FINISH_REASON_LENGTH,
    "model_context_window_exceeded": pb.FINISH_REASON_LENGTH,
    "guardrail_intervened": pb.FINISH_REASON_FILTERED,
    "content_filtered": pb.FINISH_REASON_FILTERED,
}


class ConverseDecoder(ResponseDecoder):
    def __init__(self, state: TranslationState) -> None:
        super().__init__(state)
        self.upstream_model = state.request.upstream_id  # Responses do not name the model.
        self._stop_reason = ""
        self._reasoning_state: Json = {}
        """The signature or redacted content of the open block."""

    def decode_body(self, body: Json) -> None:
        self._read_metadata(body)
        for index, block in enumerate(body["output"]["message"]["content"]):
            if call := block.get("toolUse"):
                self._open_call(index, call, dump_json(call["input"]) if call["input"] else "")
            elif reasoning := block.get("reasoningContent"):
                self._read_reasoning(reasoning.get("reasoningText") or reasoning)
            else:
                self.add_text(block.get("text", ""))
            self._close_block(index)
        self._stop_reason = body["stopReason"]
        self._read_finish_reason()

    def decode_event(self, event: Json) -> None:
        [(event_type, payload)] = event.items()
        match event_type:
            case "contentBlockDelta":
                self._read_delta(payload["contentBlockIndex"], payload["delta"])
            case "contentBlockStart" if call := payload["start"].get("toolUse"):
                self._open_call(payload["contentBlockIndex"], call, "")
            case "contentBlockStop":
                self._close_block(payload["contentBlockIndex"])
            case "messageStop":
                self._stop_reason = payload["stopReason"]
            case "metadata":
                self._read_metadata(payload)
        if self._stop_reason and self.is_usage_final:
            self._read_finish_reason()

    def handle_stream_end(self) -> None:
        if not self._stop_reason:
            super().handle_stream_end()
        self._read_finish_reason()

    def _read_delta(self, index: int, delta: Json) -> None:
        if "text" in delta:
            self.add_text(delta["text"])
        elif "toolUse" in delta:
            self.add_tool_arguments(index, delta["toolUse"]["input"])
        elif "reasoningContent" in delta:
            self._read_reasoning(delta["reasoningContent"])

    def _open_call(self, index: int, call: Json, arguments: str) -> None:
        if self.has_tool_calls and self.state.request.prompt.tool_choice.single_call:
            self.state.add_note("calls after the first were left out, as the provider cannot be told to make only one")
        else:
            self.open_tool_call(index, call["toolUseId"], call["name"], arguments)

    def _read_reasoning(self, reasoning: Json) -> None:
        self.add_reasoning(pb.Reasoning(text=reasoning.get("text", "")))
        for name in ("signature", "redactedContent"):
            if value := reasoning.get(name):
                self._reasoning_state[name] = self._reasoning_state.get(name, "") + value

    def _close_block(self, index: int) -> None:
        if self._reasoning_state:
            self.add_reasoning(
                pb.Reasoning(format=pb.WIRE_FORMAT_CONVERSE, state_json=dump_json(self._reasoning_state))
            )
            self._reasoning_state = {}
        self.close_tool_call(index)
        self.close_part()

    def _read_metadata(self, metadata: Json) -> None:
        reported, usage = metadata.get("usage"), self.usage
        if not reported:
            return
        usage.cache_read_tokens = reported.get("cacheReadInputTokens") or 0
        usage.cache_write_tokens = reported.get("cacheWriteInputTokens") or 0
        usage.input_tokens = reported["inputTokens"] + usage.cache_read_tokens + usage.cache_write_tokens
        usage.output_tokens = reported["outputTokens"]
        self.is_usage_final = bool(usage.input_tokens or usage.output_tokens)
        self.record_service_tier((metadata.get("serviceTier") or {}).get("type"))

    def _read_finish_reason(self) -> None:
        if self._stop_reason not in FINISH_REASON_BY_NAME:
            raise ProviderError(ErrorCause.BAD_RESPONSE, f"the completion ended with finish reason {self._stop_reason}")
        self.end_response(FINISH_REASON_BY_NAME[self._stop_reason])
