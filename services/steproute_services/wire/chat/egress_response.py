"""The response decoder of the Chat format."""

import orjson

from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.wire.chat.mappings import FINISH_REASON_BY_NAME, REASONING_FIELD_KEY, encode_choice, read_usage
from steproute_services.wire.egress.errors import ErrorCause, ProviderError, parse_in_band_error
from steproute_services.wire.egress.response import ResponseDecoder
from steproute_services.wire.egress.state import TranslationState
from steproute_services.wire.features import MAX_CHOICES
from steproute_services.wire.json_values import Json, dump_json

ERROR_FINISH_REASONS = frozenset({"error", "abort", "insufficient_system_resource", "network_error"})
# Lists in a message that have no canonical form. A stream may send them in pieces.
EXTRA_MESSAGE_FIELDS = ("annotations", "citations", "images", "executed_tools")
# OpenAI's moderation results, and Perplexity's and xAI's sources, which a stream repeats in every chunk.
EXTRA_RESPONSE_FIELDS = frozenset(
    {"moderation", "citations", "search_results", "related_questions", "images", "videos"}
)


class ChatDecoder(ResponseDecoder):
    def __init__(self, state: TranslationState) -> None:
        super().__init__(state)
        self._raw_finish_reason: str | None = None
        self._has_refusal = False
        self._call_ids: dict[int, str | None] = {}
        self._unnamed_calls: dict[int, Json] = {}
        """Tool calls whose name has not arrived yet, by index."""
        self._extras: Json = {}
        """The response fields with no canonical form, as `mappings` describes them."""
        self._other_choices: dict[int, ChatDecoder] = {}

    def decode_body(self, body: Json) -> None:
        self._read_metadata(body)
        first_choice, *other_choices = body["choices"]
        self._read_choice(first_choice)
        for index, choice in enumerate(other_choices, 1):
            self._get_choice_decoder(index)._read_choice(choice)
        self._read_finish_reason()

    def _read_choice(self, choice: Json) -> None:
        message = choice["message"]
        self._read_content(message)
        for index, call in enumerate(message.get("tool_calls") or ()):
            self._read_tool_call(index, call)
        self._raw_finish_reason = choice.get("finish_reason")
        self._read_logprobs(choice.get("logprobs") or {})

    def _get_choice_decoder(self, index: int) -> ChatDecoder:
        if index not in self._other_choices:
            if not 0 < index < MAX_CHOICES:
                raise ValueError(f"a choice has the index {index}")
            self._other_choices[index] = ChatDecoder(self.state)
        return self._other_choices[index]

    def decode_event_data(self, data: bytes) -> None:
        if data == b"[DONE]":
            self._read_finish_reason()
        else:
            self.decode_event(orjson.loads(data))

    def decode_event(self, event: Json) -> None:
        self._read_metadata(event)
        for choice in event.get("choices") or ():
            # Some servers number the chunks of a single choice.
            is_other_choice = (index := choice.get("index")) and self.state.choice_count > 1
            (self._get_choice_decoder(index) if is_other_choice else self)._read_choice_delta(choice)

    def _read_choice_delta(self, choice: Json) -> None:
        delta = choice.get("delta")
        # Fast path: nearly every event of a stream holds only text.
        if delta and len(delta) == 1 and type(text := delta.get("content")) is str:
            self.add_text(text)
        elif delta:
            self._read_content(delta)
            for call_delta in delta.get("tool_calls") or ():
                self._read_tool_call_delta(call_delta)
        if logprobs := choice.get("logprobs"):
            self._read_logprobs(logprobs)
        self._raw_finish_reason = choice.get("finish_reason") or self._raw_finish_reason

    def _read_logprobs(self, logprobs: Json) -> None:
        for name, entries in logprobs.items():
            if type(entries) is list and entries:
                self._extras.setdefault("logprobs", {"content": [], "refusal": []}).setdefault(name, []).extend(entries)

    def handle_stream_end(self) -> None:
        if self._raw_finish_reason is None:
            super().handle_stream_end()
        self._read_finish_reason()

    def _read_metadata(self, body: Json) -> None:
        """Read the model, usage and service tier from `body`, or raise the error that it contains."""
        if error := body.get("error"):
            raise parse_in_band_error(error)
        if body.get("object") == "error":
            raise parse_in_band_error(body)
        if not EXTRA_RESPONSE_FIELDS.isdisjoint(body):
            self._extras |= {name: body[name] for name in sorted(EXTRA_RESPONSE_FIELDS) if body.get(name)}
        if not self.upstream_model:
            self.upstream_model = body.get("model") or ""
        if usage := body.get("usage"):
            read_usage(usage, self.usage)
            has_both_counts = usage.get("prompt_tokens") is not None and usage.get("completion_tokens") is not None
            self.is_usage_final = has_both_counts and bool(self.usage.input_tokens or self.usage.output_tokens)
            self.reported_cost = usage.get("cost")
            self.record_service_tier(body.get("service_tier"))

    def _read_content(self, message: Json) -> None:
        if reasoning_text := message.get("reasoning_content") or message.get("reasoning"):
            field = "reasoning_content" if message.get("reasoning_content") else "reasoning"
            if not self.has_reasoning and field != self.state.request.quirks.reasoning_field:
                self.add_hidden_state(dump_json({REASONING_FIELD_KEY: field}))
            self.add_reasoning(pb.Reasoning(text=reasoning_text, format=pb.WIRE_FORMAT_CHAT))
        if content := message.get("content"):
            if isinstance(content, list):
                for content_part in content:
                    if content_part["type"] not in ("text", "thinking"):
                        self.record_omission(f"{content_part['type']} content")
                content = "".join([content_part["text"] for content_part in content if content_part["type"] == "text"])
            self.add_text(content)
        if refusal := message.get("refusal"):
            self._has_refusal = True
            self.add_refusal(refusal)
        for name in EXTRA_MESSAGE_FIELDS:
            if type(entries := message.get(name)) is list and entries:
                self._extras.setdefault("message", {}).setdefault(name, []).extend(entries)

    def _read_tool_call_delta(self, call_delta: Json) -> None:
        """Start or continue a tool call. Some servers repeat or omit the index, so a new id also starts a call."""
        index, call_id = call_delta.get("index") or 0, call_delta.get("id")
        function = call_delta.get("function") or {}
        if index in self._call_ids and not (call_id and call_id != self._call_ids[index] and function.get("name")):
            self.add_tool_arguments(index, function.get("arguments") or "")
            return
        if earlier := self._unnamed_calls.pop(index, None):
            if early_arguments := earlier["function"].get("arguments"):
                function["arguments"] = early_arguments + (function.get("arguments") or "")
            call_delta = earlier | {name: value for name, value in call_delta.items() if value}
        call_delta["function"] = function
        if function.get("name"):
            self._call_ids[index] = call_delta.get("id")
            self._read_tool_call(index, call_delta)
        else:
            self._unnamed_calls[index] = call_delta

    def _read_tool_call(self, key: int, call: Json) -> None:
        if extra := call.get("extra_content"):
            self.add_hidden_state(dump_json({"extra_content": extra}))
        function = call["function"]
        arguments = function.get("arguments") or ""
        text = arguments if isinstance(arguments, str) else dump_json(arguments)
        self.open_tool_call(key, call.get("id"), function["name"], text)

    def _read_finish_reason(self) -> None:
        name = str(self._raw_finish_reason or "stop").lower()
        if name in ERROR_FINISH_REASONS:
            raise ProviderError(
                ErrorCause.BAD_RESPONSE, f"the completion ended with finish reason {self._raw_finish_reason}"
            )
        if self._unnamed_calls:
            raise ProviderError(ErrorCause.BAD_RESPONSE, "the provider sent a tool call with no name")
        if name not in FINISH_REASON_BY_NAME:
            self.state.add_note(f"the unknown finish reason {name[:40]!r} was treated as a normal stop")
        reason = FINISH_REASON_BY_NAME.get(name, pb.FINISH_REASON_STOP)
        if self._extras or self._other_choices:
            self._emit_extras()
        self.end_response(
            pb.FINISH_REASON_FILTERED if self._has_refusal else reason, is_explicit=bool(self._raw_finish_reason)
        )

    def _emit_extras(self) -> None:
        """Emit the further choices and response fields as one native block, or name them in a note."""
        extras, self._extras = self._extras, {}
        if self._other_choices:
            extras["choices"] = [decoder._build_choice(index) for index, decoder in sorted(self._other_choices.items())]
        if self.can_deliver(pb.WIRE_FORMAT_CHAT):
            self.add_native_block(dump_json(extras))
        else:
            self.record_omission(", ".join([*extras.pop("message", ()), *extras]))

    def _build_choice(self, index: int) -> Json:
        """End a further choice, and return it complete."""
        extras, self._extras = self._extras, {}
        self.has_completion = True  # only an empty first choice fails the attempt
        self._read_finish_reason()
        choice = encode_choice(index, self.collect_parts(), self.finish_reason)
        choice["message"] |= extras.get("message", {})
        return choice | {"logprobs": extras.get("logprobs")}
