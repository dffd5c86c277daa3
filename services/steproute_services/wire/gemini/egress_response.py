"""The response decoder of Gemini's generateContent format. Each stream event has the shape of a unary response."""

from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.common.usage import WEB_SEARCHES, set_unit_count
from steproute_services.wire.egress.errors import ErrorCause, ProviderError, parse_in_band_error
from steproute_services.wire.egress.response import ResponseDecoder
from steproute_services.wire.egress.state import TranslationState
from steproute_services.wire.json_values import Json, dump_json

FILTER_FINISH_REASONS = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR")
FINISH_REASON_BY_NAME = {
    "STOP": pb.FINISH_REASON_STOP,
    "MAX_TOKENS": pb.FINISH_REASON_LENGTH,
    "CONTINUATION": pb.FINISH_REASON_LENGTH,
    **dict.fromkeys(FILTER_FINISH_REASONS, pb.FINISH_REASON_FILTERED),
}

NATIVE_PART_KINDS = (
    *("inlineData", "fileData", "executableCode", "codeExecutionResult"),
    *("toolCall", "toolResponse", "functionResponse", "audioTranscription"),
)
MODALITIES = {"AUDIO": "audio", "IMAGE": "image", "DOCUMENT": "image", "VIDEO": "video"}
UNIT_TEMPLATES = {
    "promptTokensDetails": "input_{}_tokens",
    "toolUsePromptTokensDetails": "input_{}_tokens",
    "cacheTokensDetails": "cache_{}_read_tokens",
    "candidatesTokensDetails": "output_{}_tokens",
}


class GeminiDecoder(ResponseDecoder):
    def __init__(self, state: TranslationState) -> None:
        super().__init__(state)
        self._reported_usage: Json = {}
        self._raw_finish_reason = ""
        self._images: list[Json] = []
        """Generated images for a Chat caller, in OpenRouter's shape."""

    def decode_body(self, body: Json) -> None:
        self.decode_event(body)
        self.handle_stream_end()

    def decode_event(self, event: Json) -> None:
        if error := event.get("error"):
            raise parse_in_band_error(error)
        self.upstream_model = event.get("modelVersion") or self.upstream_model
        if usage := event.get("usageMetadata"):
            self._read_usage(usage)
        if (event.get("promptFeedback") or {}).get("blockReason"):
            self._raw_finish_reason = "SAFETY"
        for candidate in event.get("candidates") or ():
            for part in (candidate.get("content") or {}).get("parts") or ():
                self._read_part(part)
            if grounding := candidate.get("groundingMetadata"):
                self._count_searches(grounding.get("webSearchQueries") or [])
            if candidate.get("citationMetadata") or (grounding and grounding.get("groundingChunks")):
                self.record_omission("citations")
            self._raw_finish_reason = candidate.get("finishReason") or self._raw_finish_reason

    def handle_stream_end(self) -> None:
        if not self._raw_finish_reason:
            super().handle_stream_end()
        self.flush_text()
        if self._images:
            self.add_native_block(dump_json({"message": {"images": self._images}}), pb.WIRE_FORMAT_CHAT)
        self._read_modalities()
        has_output_count = "candidatesTokenCount" in self._reported_usage or not self.has_completion
        self.is_usage_final = has_output_count and bool(self.usage.input_tokens)
        if self._raw_finish_reason.startswith("IMAGE_"):
            self.end_response(pb.FINISH_REASON_FILTERED)
        elif self._raw_finish_reason in FINISH_REASON_BY_NAME:
            self.end_response(FINISH_REASON_BY_NAME[self._raw_finish_reason])
        else:
            raise ProviderError(
                ErrorCause.BAD_RESPONSE, f"the completion ended with finish reason {self._raw_finish_reason}"
            )

    def _read_part(self, part: Json) -> None:
        if call := part.get("functionCall"):
            if self.has_tool_calls and self.state.request.prompt.tool_choice.single_call:
                self.state.add_note(
                    "calls after the first were left out, as the provider cannot be told to make only one"
                )
                return
            self._record_signature(part)
            self.open_tool_call(None, call.get("id"), call["name"], dump_json(call.get("args") or {}))
        elif part.get("thought"):
            self.add_reasoning(pb.Reasoning(text=part.get("text", "")))
        elif text := part.get("text"):
            # A signature in the middle of a text is not required back, and would split the text.
            if not (self.has_completion or self._pending_text):
                self._record_signature(part)
            self.add_text(text)
        elif kind := next((name for name in NATIVE_PART_KINDS if name in part), None):
            media_type = part[kind].get("mimeType") or ""
            is_chat_caller = self.state.request.prompt.native.format == pb.WIRE_FORMAT_CHAT
            if is_chat_caller and kind == "inlineData" and media_type.startswith("image/"):
                url = f"data:{media_type};base64,{part[kind]['data']}"
                self._images.append({"type": "image_url", "image_url": {"url": url}})
            else:
                self.add_native_block(dump_json({kind: part[kind]} | part))

    def _record_signature(self, part: Json) -> None:
        """Store the `thoughtSignature` of `part`, if any, as hidden reasoning state."""
        if signature := part.get("thoughtSignature"):
            self.add_hidden_state(dump_json({"thoughtSignature": signature}))

    def _read_usage(self, usage: Json) -> None:
        """Merge a usage report. Reports are cumulative, and a later one may omit a count."""
        self._reported_usage |= {name: value for name, value in usage.items() if value is not None}
        count = self._reported_usage.get
        self.usage.input_tokens = count("promptTokenCount", 0) + count("toolUsePromptTokenCount", 0)
        self.usage.cache_read_tokens = count("cachedContentTokenCount", 0)
        self.usage.reasoning_tokens = count("thoughtsTokenCount", 0)
        self.usage.output_tokens = count("candidatesTokenCount", 0) + self.usage.reasoning_tokens
        # The second is Vertex's field, with values such as ON_DEMAND_PRIORITY.
        if tier := count("serviceTier") or count("trafficType"):
            self.record_service_tier(str(tier).lower().removeprefix("on_demand_"))

    def _read_modalities(self) -> None:
        for name, template in UNIT_TEMPLATES.items():
            for entry in self._reported_usage.get(name) or ():
                if modality := MODALITIES.get(entry.get("modality")):
                    self.usage.details.unit_counts[template.format(modality)] += entry.get("tokenCount") or 0

    def _count_searches(self, queries: list[str]) -> None:
        """Set the billed search count: 1 per grounded prompt for Gemini 2, and each distinct query for later models."""
        count = len(set(filter(None, queries)))
        set_unit_count(
            self.usage, WEB_SEARCHES, min(count, 1) if "gemini-2" in self.state.request.upstream_id else count
        )
