"""The state of one translation, and the encoding decisions that all formats share."""

from collections.abc import Iterable

from steproute.common.v1 import conversation_pb2 as pb
from steproute.common.v1.errors_pb2 import ERROR_REASON_UNSUPPORTED_FEATURE
from steproute_services.common.errors import SteprouteError
from steproute_services.wire.client_tools import ADDITIONAL_TOOLS
from steproute_services.wire.egress import portability
from steproute_services.wire.egress.cost_bounds import enforce_cost_bounds
from steproute_services.wire.egress.quirks import FINER_EFFORTS, THINKING_BUDGETS, Condition, ThinkingSetting
from steproute_services.wire.egress.request import ProviderRequest
from steproute_services.wire.egress.tool_ids import ToolIdMapper
from steproute_services.wire.egress.tool_schemas import add_missing_items, flatten_root, has_composite_root
from steproute_services.wire.egress.tools import parse_tool_parameters
from steproute_services.wire.features import TUNING_FIELDS, count_choices, list_required_features
from steproute_services.wire.json_values import Json, parse_json_object

COMMON_IMAGE_TYPES = frozenset({"", "image/jpeg", "image/png", "image/gif", "image/webp"})
MAX_LOCAL_STOP_CHARACTERS = 4_096
MAX_NOTES = 32
# Native fields whose meaning is in the canonical prompt too, so that another format loses nothing.
TRANSLATED_CHAT_FIELDS = ("enable_thinking", "thinking")
TRANSLATED_TOOL_FIELDS = ("type", "name", "namespace", "format", "cache_control", ADDITIONAL_TOOLS)
IMPLIED_FIELDS = (("caller", {"type": "direct"}), ("type", "custom_tool_call"))
# Sent where a format requires a user turn and the conversation has none.
PLACEHOLDER_USER_TEXT = "Continue."


class TranslationState:
    """Mutable state of one attempt: the request encoder writes it, and the response decoder and billing read it."""

    def __init__(self, request: ProviderRequest) -> None:
        """Raise UNSUPPORTED_FEATURE if the prompt uses a feature that `request.format` lacks."""
        self.request = request
        self.tool_ids = ToolIdMapper(request.quirks)
        self.notes: list[str] = []
        self.local_stop_sequences: list[str] = []
        """Stop sequences that the provider does not accept, which the response decoder applies."""
        self.is_json_by_instruction = False
        self._dropped_fields: set[str] = set()
        native, wire_format = request.prompt.native, request.format
        self.is_same_format = native.format == wire_format
        """Whether the caller wrote in this format too, so that its own fields can pass through."""
        self.headers: dict[str, str] = dict(native.headers) if self.is_same_format and native.headers else {}
        self.flattened_tool_names: list[str] = []
        self.choice_count = count_choices(request.prompt)
        self._native_fields = parse_json_object(native.fields_json, "native_json") if native.fields_json else {}
        self._tuning_fields = self._pop_tuning_fields() if self._native_fields else {}
        if not self.is_same_format:
            self._adapt_to_other_format()
        if self.choice_count > 1 and not request.quirks.multiple_choices:
            raise self.build_unsupported_error("n above 1")
        if not self.is_same_format and native.format == pb.WIRE_FORMAT_EMBEDDINGS:
            raise self.build_unsupported_error("a request for embeddings")
        self.thinking_budget = request.thinking_budget and self._select_nearest_budget(request.thinking_budget)
        """The nearest budget that the model supports. None selects the model's default."""
        if "logprobs" in native.features:
            self._require_logprobs()
        if request.output_limit:
            self._lower_output_limit()

    def _pop_tuning_fields(self) -> Json:
        """Remove the tuning fields from the native fields, and return those that the provider accepts, by its names."""
        provider_names = portability.get_tuning_field_names(self.request)
        values = {name: self._native_fields.pop(name) for name in TUNING_FIELDS if name in self._native_fields}
        if self.request.format != pb.WIRE_FORMAT_CHAT and values.get("top_k") in (0, -1):
            del values["top_k"]  # compatible servers' values for no limit
        self._dropped_fields.update(values.keys() - provider_names.keys())
        return {provider_names[name]: value for name, value in values.items() if name in provider_names}

    def _adapt_to_other_format(self) -> None:
        """Drop optional hosted tools and convert tool references. Raise if a feature requires the caller's format."""
        request, native = self.request, self.request.prompt.native
        if native.features and (required_features := list_required_features(native)):
            raise self.build_unsupported_error(", ".join(required_features))
        if native.optional_features:
            self.request = request._replace(prompt=portability.remove_hosted_tools(request.prompt))
            names = dict.fromkeys(tool.name for tool in request.prompt.tools if tool.hosted)
            self.add_note(f"left out the hosted tool {', '.join(names)[:200]}, which its provider cannot run")
        if native.format == pb.WIRE_FORMAT_MESSAGES and request.prompt.tools:
            self.request = self.request._replace(messages=portability.replace_tool_references(request.messages))
        elif native.format == pb.WIRE_FORMAT_RESPONSES:
            self.request = self.request._replace(messages=portability.remove_additional_tools_items(request.messages))

    def _require_logprobs(self) -> None:
        """Turn off default thinking if it rules out log probabilities. Raise if the model still returns none."""
        if not (self.is_allowed(self.request.quirks.sampling) or self.request.thinking_budget):
            self.disable_thinking("the model returns logprobs only without it")
        if not self.is_allowed(self.request.quirks.sampling):
            raise self.build_unsupported_error("logprobs while it thinks")

    def _lower_output_limit(self) -> None:
        request = self.request
        limit, cause = portability.fit_output_limit(request), "what fits the context window"
        if limit > request.model_output_limit > 0:
            limit, cause = request.model_output_limit, "the model's maximum"
        if limit < request.output_limit:
            self.request = request._replace(output_limit=limit)
            self.add_note(f"the output limit was lowered to {cause}, {limit:,} tokens")

    def resolve_thinking_setting(self) -> ThinkingSetting | None:
        """Return the provider's value for the thinking budget, or None to send nothing."""
        budget, quirks = self.thinking_budget, self.request.quirks
        if not budget:
            return None
        if FINER_EFFORTS.get(effort := self.request.prompt.native.effort) == budget:
            if effort in quirks.finer_efforts:
                return effort
            self.add_note(f"the model has no effort {effort}, so it got {budget}")
        setting = quirks.thinking[budget]
        return None if setting == "" else setting

    @property
    def is_thinking(self) -> bool:
        return self.request.quirks.is_thinking_enabled(self.thinking_budget)

    def is_allowed(self, condition: Condition) -> bool:
        """Return whether a quirk's `condition` holds under the current thinking budget."""
        return condition == "always" or (condition == "without_thinking" and not self.is_thinking)

    def disable_thinking(self, reason: str) -> None:
        """Set the thinking budget to "none" if the model supports that, and record `reason` in a note."""
        if self.is_thinking and "none" in self.request.quirks.thinking:
            self.thinking_budget = "none"
            self.add_note(f"thinking was turned off, as {reason}")

    def clamp_thinking_tokens(self, requested_tokens: int, output_limit: int, min_tokens: int) -> int:
        """Return `requested_tokens`, lowered to half of `output_limit` (at least `min_tokens`) if it would fill it."""
        if requested_tokens < output_limit:
            return requested_tokens
        tokens = min(max(output_limit // 2, min_tokens), requested_tokens)
        if tokens < requested_tokens:
            self.add_note(f"the thinking budget was lowered to {tokens:,} tokens, to fit the output limit")
        return tokens

    def add_note(self, change: str) -> None:
        """Record a change to the request, which the caller sees in `routing.notes`."""
        note = f"{self.request.upstream_id}: {change}"
        if note not in self.notes and len(self.notes) < MAX_NOTES:
            self.notes.append(note)

    def add_placeholder_turn_note(self) -> None:
        self.add_note(f"the user turn {PLACEHOLDER_USER_TEXT!r} was added, as the model rejects a prefill")

    def build_unsupported_error(self, feature: str) -> SteprouteError:
        return SteprouteError(
            ERROR_REASON_UNSUPPORTED_FEATURE, f"{self.request.upstream_id} cannot take {feature[:200]}."
        )

    def merge_native_fields(self, encoded: Json, native_json: str) -> Json:
        """Return `encoded` plus the caller's fields in `native_json`, which are dropped if the formats differ.

        `encoded` takes precedence, so native fields cannot change the model or the limits.
        """
        if not native_json:
            return encoded
        if not self.is_same_format:
            self.drop_native_fields(native_json)
            return encoded
        return _merge_objects(parse_json_object(native_json, "native_json"), encoded)

    def merge_tool_fields(self, encoded: Json, tool: pb.Tool) -> Json:
        """Like `merge_native_fields`, with no note for the fields that the tool's canonical form already expresses."""
        if self.is_same_format or not tool.native_json:
            return self.merge_native_fields(encoded, tool.native_json)
        self._dropped_fields.update(parse_json_object(tool.native_json, "native_json").keys() - TRANSLATED_TOOL_FIELDS)
        return encoded

    def encode_tool_schema(self, tool: pb.Tool) -> Json:
        """Return the schema of `tool` in a form that every provider accepts."""
        schema, schema_json = parse_tool_parameters(tool), tool.parameters_json
        if schema_json.count('"array"') > schema_json.count('"items"'):
            add_missing_items(schema)
        if has_composite_root(schema):
            self.flattened_tool_names.append(tool.name)
            return flatten_root(schema)
        return schema

    def drop_native_fields(self, native_json: str) -> None:
        """Record that the fields in `native_json` are not sent, for the note that `finalize_body` adds."""
        if native_json:
            fields = parse_json_object(native_json, "native_json")
            self._dropped_fields.update(name for name in fields if (name, fields[name]) not in IMPLIED_FIELDS)

    def drop_field(self, name: str) -> None:
        """Record that the field `name` is not sent, for the note that `finalize_body` adds."""
        self._dropped_fields.add(name)

    def drop_image_detail(self, image: pb.Image) -> None:
        if image.detail not in ("", "auto"):
            self.drop_field("detail")

    def finalize_body(self, body: Json) -> Json:
        """Return `body` with the caller's top-level native fields and, if the call is capped, its cost bounds."""
        if self._native_fields and self.is_same_format:
            body = _merge_objects(self._native_fields, body)
        elif self._native_fields:
            is_chat_caller = self.request.prompt.native.format == pb.WIRE_FORMAT_CHAT
            self._dropped_fields.update(self._native_fields.keys() - (TRANSLATED_CHAT_FIELDS if is_chat_caller else ()))
        if names := self.flattened_tool_names:
            self.add_note(f"the root of the schema of {', '.join(names)[:200]} was merged into one object")
        if self.request.is_capped:
            for note in enforce_cost_bounds(self.request, body):
                self.add_note(note)
        if self._dropped_fields:
            self.add_note(
                f"left out {', '.join(sorted(self._dropped_fields))[:200]}, which its format does not support"
            )
        return body

    def parse_native_block(self, block: pb.NativeBlock) -> Json:
        """Return the JSON of `block`, or raise UNSUPPORTED_FEATURE if it is in another format."""
        content = parse_json_object(block.json, "native_block.json")
        if block.format != self.request.format:
            raise self.build_unsupported_error(f"another provider's {content.get('type', 'native')} content")
        return content

    def validate_image(self, image: pb.Image) -> pb.Image:
        """Return `image`, or raise UNSUPPORTED_FEATURE if its media type is not in `COMMON_IMAGE_TYPES`."""
        if image.media_type not in COMMON_IMAGE_TYPES:
            raise self.build_unsupported_error(f"an image of type {image.media_type}")
        return image

    def select_stop_sequences(self) -> list[str]:
        """Return the stop sequences that the provider accepts, and set the others to be applied locally."""
        rejects_blank = self.request.format == pb.WIRE_FORMAT_MESSAGES
        requested = self.request.prompt.stop
        accepted = [sequence for sequence in requested if (sequence.strip() if rejects_blank else sequence)]
        del accepted[self.request.quirks.stop_sequences :]
        self.set_local_stop_sequences([sequence for sequence in requested if sequence not in accepted])
        return accepted

    def set_local_stop_sequences(self, sequences: Iterable[str]) -> None:
        self.local_stop_sequences = list(filter(None, sequences))
        if sum(map(len, self.local_stop_sequences)) > MAX_LOCAL_STOP_CHARACTERS:
            raise self.build_unsupported_error(
                f"stop sequences of more than {MAX_LOCAL_STOP_CHARACTERS:,} characters in all"
            )
        if self.local_stop_sequences:
            self.add_note("Steproute applied stop sequences that the provider does not accept")

    def apply_sampling_fields(self, body: Json, top_p_field: str = "top_p") -> None:
        """Set the prompt's sampling fields in `body`, or remove all of them if the model rejects them.

        Call it after `finalize_body`, so that passed-through fields are removed too.
        """
        prompt = self.request.prompt
        if prompt.HasField("temperature"):
            body["temperature"] = prompt.temperature
        if prompt.HasField("top_p"):
            body[top_p_field] = prompt.top_p
        body |= self._tuning_fields
        if not self.is_allowed(self.request.quirks.sampling):
            names = ("temperature", top_p_field, *self._tuning_fields, "top_logprobs")
            dropped = [name for name in names if body.pop(name, None) is not None]
            if dropped:
                self.add_note(f"left out {', '.join(dropped)}, which the model rejects")

    def parse_output_schema(self) -> Json | None:
        schema_json = self.request.prompt.json_output.schema_json
        return parse_json_object(schema_json, "The JSON output's schema") if schema_json else None

    def can_enforce_schema(self) -> bool:
        support = self.request.quirks.json_schema
        return support != "never" and not (support == "without_tools" and self.request.prompt.tools)

    def build_json_instruction(self) -> str:
        schema_json = self.request.prompt.json_output.schema_json
        shape = f"JSON that matches this schema: {schema_json}" if schema_json else "one JSON object."
        return f"Give your final answer, with no code fence or other text, as {shape}"

    def fall_back_to_json_instruction(self) -> str:
        """Record that the provider cannot enforce this JSON output, and return the system instruction to use."""
        self.is_json_by_instruction = True
        self.add_note("JSON output was requested in the prompt, as the provider cannot enforce this form of it")
        return self.build_json_instruction()

    def fall_back_to_tool_instruction(self) -> str:
        """Record that the provider cannot force a tool call, and return the system instruction to use."""
        self.add_note("the tool call was requested in the prompt, as the model rejects a forced tool_choice")
        name = self.request.prompt.tool_choice.name
        description = f"the tool {self.tool_ids.map_tool_name(name)}" if name else "one of the tools"
        return f"Your next answer must be a call of {description}."

    def _select_nearest_budget(self, budget: str) -> str | None:
        """Return the supported thinking budget nearest to `budget`; None if the model has no thinking setting."""
        supported = self.request.quirks.thinking
        if budget in supported:
            return budget
        if not supported:
            if budget != "none":
                self.add_note(f"the model has no thinking setting, so {budget} was not applied")
            return None
        rank = THINKING_BUDGETS.index(budget) + 0.1  # a tie selects the higher budget
        nearest = min(supported, key=lambda name: abs(THINKING_BUDGETS.index(name) - rank))
        self.add_note(f"the model has no thinking budget {budget}, so it got {nearest}")
        return nearest


def _merge_objects(native: Json, encoded: Json) -> Json:
    """Return `native` updated with `encoded`, merging the objects that both have under one name."""
    for name, value in encoded.items():
        native_value = native.get(name)
        native[name] = native_value | value if isinstance(native_value, dict) and isinstance(value, dict) else value
    return native
