"""The response decoder of the Responses format."""

from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.common.usage import (
    CODE_EXECUTIONS,
    IMAGE_GENERATIONS,
    STORAGE_SEARCHES,
    WEB_SEARCHES,
    set_unit_count,
)
from steproute_services.wire.egress.errors import ErrorCause, ProviderError, parse_in_band_error
from steproute_services.wire.egress.response import ResponseDecoder
from steproute_services.wire.egress.state import TranslationState
from steproute_services.wire.json_values import Json, dump_json
from steproute_services.wire.responses.mappings import INCOMPLETE_REASON_BY_NAME, parse_reasoning, read_usage

HOSTED_TOOL_UNITS = {
    "web_search_call": WEB_SEARCHES,
    "file_search_call": STORAGE_SEARCHES,
    "code_interpreter_call": CODE_EXECUTIONS,
    # The response holds a shell's output only if the provider ran it.
    "shell_call_output": CODE_EXECUTIONS,
    "image_generation_call": IMAGE_GENERATIONS,
}
OMITTED_RESPONSE_FIELDS = ("input_transformations", "moderation", "prompt_cache_diagnostics")
FREE_SEARCH_ACTIONS = ("open_page", "find", "find_in_page")


class ResponsesDecoder(ResponseDecoder):
    def __init__(self, state: TranslationState) -> None:
        super().__init__(state)
        self._streamed_items: set[int] = set()
        """The indexes of the items whose content arrived as deltas."""
        self._done_items: set[int] = set()
        self._has_refusal = False

    def decode_body(self, body: Json) -> None:
        self._read_metadata(body)
        self._read_final_response(body)

    def decode_event(self, event: Json) -> None:
        index = event.get("output_index", 0)
        match event["type"]:
            case "response.output_text.delta":
                self.add_text(event["delta"])
            case "response.function_call_arguments.delta":
                self.add_tool_arguments(index, event["delta"])
                return  # if the call was never announced, its finished item brings all of it
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self.add_reasoning(pb.Reasoning(text=event["delta"]))
                if index not in self._streamed_items:
                    # OpenAI's SDK fails if an item's id changes between its start and its end.
                    self.add_native_fields({"id": event["item_id"]})
            case "response.reasoning_summary_part.added" if event["summary_index"]:
                self.add_reasoning(pb.Reasoning(text="\n\n"))
            case "response.refusal.delta":
                self._read_refusal(event["delta"])
            case "response.output_item.added" if event["item"]["type"] == "function_call":
                self._open_function_call(index, event["item"])
            case other:
                self._read_lifecycle_event(other, index, event)
                return
        self._streamed_items.add(index)

    def _read_lifecycle_event(self, kind: str, index: int, event: Json) -> None:
        match kind:
            case "response.created":
                self.upstream_model = event["response"].get("model") or ""
            case "response.output_item.added":
                self._open_item(event["item"])
            case "response.output_item.done":
                self._close_item(index, event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self._read_metadata(event["response"])
                self._read_final_response({"status": kind.removeprefix("response.")} | event["response"])
            case "error":
                raise parse_in_band_error(event.get("error") or event)

    def _open_item(self, item: Json) -> None:
        self.close_part()
        if phase := item.get("phase"):
            self.add_hidden_state(dump_json({"phase": phase}))

    def _open_function_call(self, index: int, item: Json) -> None:
        self.open_tool_call(index, item["call_id"], item["name"], item.get("arguments") or "")
        self.add_native_fields(_extract_origin_fields(item))

    def _close_item(self, index: int, item: Json) -> None:
        """Emit the content of a finished `item` that did not arrive as deltas."""
        self._done_items.add(index)
        was_streamed = index in self._streamed_items
        match item["type"]:
            case "message":
                self._close_message(item, was_streamed)
            case "reasoning":
                reasoning = parse_reasoning(item)
                if was_streamed:
                    reasoning.text = ""
                self.add_reasoning(reasoning)
            case "function_call":
                if not was_streamed:
                    self._open_function_call(index, item)
                self.close_tool_call(index, item.get("arguments") or "")
            case "custom_tool_call":
                self.open_tool_call(index, item["call_id"], item["name"], dump_json({"input": item["input"]}))
                self.add_native_fields({"type": item["type"]} | _extract_origin_fields(item))
            case _:
                self._count_tool_call(item)
                self.add_native_block(dump_json(item))
        self.close_part()

    def _count_tool_call(self, item: Json) -> None:
        """Count `item` if it is a billed hosted tool call, which OpenAI's usage omits."""
        unit = HOSTED_TOOL_UNITS.get(item["type"])
        if unit and (item.get("action") or {}).get("type") not in FREE_SEARCH_ACTIONS:
            self.usage.details.unit_counts[unit] += 1

    def _close_message(self, item: Json, was_streamed: bool) -> None:
        annotations: list[Json] = []
        logprobs: list[Json] = []
        for content_part in item.get("content") or ():
            annotations += content_part.get("annotations") or ()
            logprobs += content_part.get("logprobs") or ()
            if not was_streamed and content_part["type"] == "refusal":
                self._read_refusal(content_part["refusal"])
            elif not was_streamed:
                self.add_text(content_part["text"])
        fields = {"annotations": annotations, "logprobs": logprobs, "phase": item.get("phase")}
        self.add_native_fields({name: value for name, value in fields.items() if value})

    def _read_refusal(self, text: str) -> None:
        self._has_refusal = True
        self.add_refusal(text)

    def _read_metadata(self, response: Json) -> None:
        self.upstream_model = response.get("model") or self.upstream_model
        if usage := response.get("usage"):
            read_usage(usage, self.usage)
            if searches := (usage.get("tool_calls_details") or {}).get("search_web"):  # Perplexity
                set_unit_count(self.usage, WEB_SEARCHES, searches.get("invocation"))
            self.is_usage_final = bool(self.usage.input_tokens or self.usage.output_tokens)
            self.record_service_tier(response.get("service_tier"))

    def _read_final_response(self, response: Json) -> None:
        if error := response.get("error"):
            raise parse_in_band_error(error)
        status = response.get("status", "completed")
        if status not in ("completed", "incomplete"):
            raise ProviderError(ErrorCause.BAD_RESPONSE, f"the response ended as {status}")
        if omitted_names := [name for name in OMITTED_RESPONSE_FIELDS if response.get(name)]:
            self.state.add_note(f"left out the response's {', '.join(omitted_names)}")
        for index, item in enumerate(response.get("output") or ()):
            if index not in self._done_items:
                if index not in self._streamed_items:
                    self._open_item(item)
                self._close_item(index, item)
        if status == "incomplete":
            reason = (response.get("incomplete_details") or {}).get("reason", "")
            self.end_response(INCOMPLETE_REASON_BY_NAME.get(reason, pb.FINISH_REASON_LENGTH))
        else:
            self.end_response(
                pb.FINISH_REASON_FILTERED if self._has_refusal else pb.FINISH_REASON_STOP,
                is_explicit="status" in response,
            )


def _extract_origin_fields(call: Json) -> Json:
    return {name: call[name] for name in ("namespace", "caller") if call.get(name)}
