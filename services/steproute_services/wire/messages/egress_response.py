"""The response decoder of the Messages format."""

import orjson

from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.common.usage import CODE_EXECUTIONS, WEB_SEARCHES
from steproute_services.wire.egress.errors import ErrorCause, ProviderError, parse_in_band_error
from steproute_services.wire.egress.response import ResponseDecoder
from steproute_services.wire.egress.state import TranslationState
from steproute_services.wire.json_values import Json, dump_json
from steproute_services.wire.messages.mappings import (
    EXTRA_RESPONSE_FIELDS,
    FINISH_REASON_BY_NAME,
    RESPONSE_FIELDS_TYPE,
    parse_reasoning,
    read_usage,
)


class MessagesDecoder(ResponseDecoder):
    def __init__(self, state: TranslationState) -> None:
        super().__init__(state)
        self._reported_usage: Json = {}
        self._stop_reason: str | None = None
        self._blocks: dict[int, Json] = {}
        self._hosted_tool_inputs: dict[int, list[str]] = {}
        """The JSON fragments of each hosted tool call's input, by block index."""
        self._extra_fields: Json = {}

    def decode_body(self, body: Json) -> None:
        if error := body.get("error"):
            raise parse_in_band_error(error)
        self._read_message_start(body)
        self._read_outcome(body, body.get("usage"))
        for index, block in enumerate(body["content"]):
            self._open_block(index, block)
            self._close_block(index)
        self._read_finish_reason()

    def decode_event(self, event: Json) -> None:
        match event["type"]:
            case "content_block_delta":
                self._read_delta(event["index"], event["delta"])
            case "content_block_start":
                self._open_block(event["index"], event["content_block"])
            case "content_block_stop":
                self._close_block(event["index"])
            case "message_start":
                self._read_message_start(event["message"])
            case "message_delta":
                self._read_outcome(event["delta"], event.get("usage"))
                self._read_extra_fields(event["delta"] | event)
            case "message_stop":
                self._read_finish_reason()
            case "error":
                raise parse_in_band_error(event["error"])

    def _read_message_start(self, message: Json) -> None:
        self.upstream_model = message.get("model") or ""
        self._read_usage(message.get("usage") or {})
        self._read_extra_fields(message)

    def _read_extra_fields(self, owner: Json) -> None:
        """Keep the `EXTRA_RESPONSE_FIELDS` of `owner`, except objects that have nothing but a `type`."""
        for name in owner.keys() & EXTRA_RESPONSE_FIELDS:
            value = owner[name]
            if any(value[key] for key in value.keys() - {"type"}) if type(value) is dict else value:
                self._extra_fields[name] = value

    def _emit_extra_fields(self) -> None:
        if not self.state.is_same_format:
            self.record_omission(", ".join(sorted(self._extra_fields)))
            return
        content_flags = self.has_visible_content, self.has_completion
        self.add_native_block(dump_json({"type": RESPONSE_FIELDS_TYPE, **self._extra_fields}))
        self.has_visible_content, self.has_completion = content_flags  # the fields are not content

    def _read_outcome(self, outcome: Json, usage: Json | None) -> None:
        self._stop_reason = outcome.get("stop_reason") or self._stop_reason
        self.stop_sequence = str(outcome.get("stop_sequence") or "")
        if usage:
            self._read_usage(usage)
            self.is_usage_final = bool(self.usage.input_tokens or self.usage.output_tokens)
            self.record_service_tier(self._reported_usage.get("speed"))
            self.record_service_tier(self._reported_usage.get("service_tier"))

    def _read_usage(self, usage: Json) -> None:
        """Merge a usage report. Reports are cumulative, and omit unchanged counts."""
        self._reported_usage |= {name: value for name, value in usage.items() if value is not None}
        read_usage(self._reported_usage, self.usage)

    def _count_tool_call(self, name: str) -> None:
        """Count a hosted tool call. Usage omits code executions, and has searches only at the end of a stream."""
        if name.endswith("code_execution"):
            self.usage.details.unit_counts[CODE_EXECUTIONS] += 1
        elif name == "web_search" and not (self.is_usage_final and "server_tool_use" in self._reported_usage):
            self.usage.details.unit_counts[WEB_SEARCHES] += 1

    def _open_block(self, index: int, block: Json) -> None:
        self.close_part()
        self._blocks[index] = block
        if block["type"] == "server_tool_use":
            self._count_tool_call(block.get("name") or "")
        match block["type"]:
            case "text":
                self.add_text(block["text"])
            case "thinking":
                self.add_reasoning(pb.Reasoning(text=block.get("thinking", "")))
            case "tool_use":
                self.open_tool_call(
                    index, block["id"], block["name"], dump_json(block["input"]) if block["input"] else ""
                )
                self.add_native_fields({"caller": caller} if (caller := block.get("caller")) else {})

    def _read_delta(self, index: int, delta: Json) -> None:
        kind = delta["type"]
        if kind == "text_delta":
            self.add_text(delta["text"])
            return
        block = self._blocks[index]
        match kind:
            case "thinking_delta":
                self.add_reasoning(pb.Reasoning(text=delta["thinking"]))
            case "signature_delta":
                block["signature"] = (block.get("signature") or "") + delta["signature"]
            case "input_json_delta" if block["type"] == "tool_use":
                self.add_tool_arguments(index, delta["partial_json"])
            case "input_json_delta":
                self._hosted_tool_inputs.setdefault(index, []).append(delta["partial_json"])
            case "citations_delta":
                block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
            case "compaction_delta":
                block |= {name: value for name, value in delta.items() if name != "type"}

    def _close_block(self, index: int) -> None:
        block = self._blocks.pop(index, None)
        if block is None:
            return
        match block["type"]:
            case "text":
                self.add_native_fields({"citations": citations} if (citations := block.get("citations")) else {})
            case "thinking" | "redacted_thinking":
                self.add_reasoning(parse_reasoning(block | {"thinking": ""}))
            case "tool_use":
                self.close_tool_call(index)
            case _:
                if text := "".join(self._hosted_tool_inputs.pop(index, ())):
                    block["input"] = orjson.loads(text)
                self.add_native_block(dump_json(block))
        self.close_part()

    def _read_finish_reason(self) -> None:
        if self._stop_reason not in FINISH_REASON_BY_NAME:
            raise ProviderError(
                ErrorCause.BAD_RESPONSE, f"the completion ended with finish reason {self._stop_reason or 'null'}"
            )
        reason = FINISH_REASON_BY_NAME[self._stop_reason]
        # Other formats have no finish reason for a paused turn.
        self.end_response(
            pb.FINISH_REASON_LENGTH if reason == pb.FINISH_REASON_PAUSED and not self.state.is_same_format else reason
        )
        if self._extra_fields:
            self._emit_extra_fields()
