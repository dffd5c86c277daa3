"""The base class of ingress formats: it decodes one request to the canonical form and encodes the response."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence, Sized
from typing import Any, ClassVar

from steproute.common.v1 import conversation_pb2 as pb
from steproute.common.v1 import labels_pb2
from steproute.common.v1.routing_pb2 import Routing
from steproute.router.v1.router_pb2 import RouteRequest
from steproute_services.common.errors import SteprouteError
from steproute_services.wire.features import PENALTY_FIELDS, TUNING_FIELDS
from steproute_services.wire.ingress.fields import (
    RequestTooLargeError,
    UnsupportedFieldError,
    ValidationError,
    check_type,
    lookup_choice,
    pop_number,
    pop_optional,
    pop_positive_integer,
    read_objects,
    serialize_bounded_json,
    serialize_unknown_fields,
)
from steproute_services.wire.ingress.stream import StreamEncoder
from steproute_services.wire.json_values import Json

RolesByName = Mapping[str, pb.Role.ValueType]

THINKING_BY_EFFORT = {
    "none": labels_pb2.THINKING_NONE,
    "minimal": labels_pb2.THINKING_NONE,
    "low": labels_pb2.THINKING_LOW,
    "medium": labels_pb2.THINKING_MEDIUM,
    "high": labels_pb2.THINKING_HIGH,
    "xhigh": labels_pb2.THINKING_HIGH,
    "max": labels_pb2.THINKING_HIGH,
}
DEFAULT_KEY_HEADERS = ("authorization", "x-api-key")
MAX_ENTRIES = 200_000
MAX_FEATURES = 16
MAX_STOP_SEQUENCES = 256
LOW_BUDGET_TOKENS = 4_096
HIGH_BUDGET_TOKENS = 16_000
# Fields that other gateways read, and that do not change a completion.
GATEWAY_HINTS = frozenset(
    {
        *("allowed_openai_params", "drop_params", "litellm_metadata", "litellm_session_id", "litellm_trace_id"),
        *("caching", "num_retries", "route", "session_id", "tags", "trace", "transforms"),
    }
)


class Ingress(ABC):
    """One decoded request. The constructor consumes `fields`, and raises `ValidationError` if they are invalid.

    An unknown field passes through to a provider of the same format, and restricts the candidates to such providers,
    unless it is listed in `default_values`, `hint_fields` or `unsupported_fields`.
    """

    name: ClassVar[str]
    format: ClassVar[pb.WireFormat.ValueType]
    path: ClassVar[str]
    """The path that accepts a POST in this format."""
    token_count_path: ClassVar[str] = ""
    """The path that estimates a request's input tokens; empty if the format has none."""
    key_headers: ClassVar[tuple[str, ...]] = DEFAULT_KEY_HEADERS
    """The headers that may carry the API key, in order of precedence."""
    sdk_header: ClassVar[str] = ""
    """A header that identifies this format's SDK. A request that has it gets this format's errors on every path."""
    encode_error: ClassVar[staticmethod[[SteprouteError, str], Json]]
    """Builds this format's error body from an error and a call id."""
    streams_input_tokens_first: ClassVar[bool] = False
    """Whether a stream's first event reports the input tokens."""
    forwarded_headers: ClassVar[tuple[str, ...]] = ()
    default_values: ClassVar[Json] = {}
    """Values equivalent to omitting the field. They are dropped, because some models reject them."""
    hint_fields: ClassVar[frozenset[str]] = frozenset()
    """Fields that a provider of another format may ignore. A nested field is written `outer.inner`."""
    unsupported_fields: ClassVar[dict[str, str]] = {}
    """Fields that no provider can serve through Steproute, each with the reason for the error message."""

    hosted_tool_prefixes: ClassVar[tuple[str, ...]] = ()
    """Prefixes of the tool types that the provider runs itself."""

    previous_response_id = ""
    """The id of the stored response that this request continues."""
    should_store = False
    """Whether to store this turn, so that a later request can continue it."""
    item_references: Sequence[tuple[str, pb.Part]] = ()
    """The id of each stored output item that the request references, and the empty part that stands for it."""
    input_start_index = 0
    """Index of the first message that this call adds to a stored conversation, after instructions and earlier turns."""

    def __init__(self, fields: Json, headers: Mapping[str, str]) -> None:
        self.request = RouteRequest(model=pop_optional(fields, "model", str) or "")
        self.prompt = self.request.prompt
        self.prompt.native.format = self.format
        self.streaming = bool(pop_optional(fields, "stream", bool))
        self._nested_unknown_fields: Json = {}
        self._entry_count = 0
        self._hosted_tool_features: dict[str, str] = {}
        """By tool name."""
        self._read_request(fields)
        if self._hosted_tool_features:
            self._mark_optional_tools(fields)
        if fields or self._nested_unknown_fields:
            self._pass_through(fields)
        for header in self.forwarded_headers:
            if header in headers:
                self.prompt.native.headers[header] = headers[header]

    @abstractmethod
    def _read_request(self, fields: Json) -> None: ...

    @abstractmethod
    def encode_response(self, answer: pb.Answer, routing: Routing) -> Json: ...

    @abstractmethod
    def create_stream_encoder(self, routing: Routing) -> StreamEncoder: ...

    def require_format(self, feature: str) -> None:
        """Restrict routing to providers of this format, recording `feature` as the cause."""
        features, feature = self.prompt.native.features, feature[:80]
        if feature not in features:
            if len(features) < MAX_FEATURES:
                features.append(feature)
            else:
                features[-1] = "further features"  # never optional, so the restriction holds

    def _count_entries(self, entries: Sized, field_path: str = "") -> None:
        """Raise `RequestTooLargeError` once the total exceeds `MAX_ENTRIES`, because decoding blocks the event loop."""
        self._entry_count += len(entries)
        if self._entry_count > MAX_ENTRIES:
            raise RequestTooLargeError(
                f"exceeds the request limit of {MAX_ENTRIES:,} messages, parts, tools and fields", field_path
            )

    def _read_objects[T](self, values: Any, field_path: str, read: Callable[..., T], *arguments: Any) -> list[T]:
        self._count_entries(check_type(values, list, field_path), field_path)
        return read_objects(values, field_path, read, *arguments)

    def _read_messages(
        self, values: Any, field_path: str, roles: RolesByName, read_other: Callable[[Json], None]
    ) -> None:
        """Append the messages in `values`: inline if only a role and a string, otherwise through `read_other`."""
        add_message = self.prompt.messages.add
        self._count_entries(check_type(values, list, field_path), field_path)
        for index, fields in enumerate(values):
            if type(fields) is dict and len(fields) == 2 and type(text := fields.get("content")) is str:
                role_name = fields.get("role")
                if type(role_name) is str and (role := roles.get(role_name)):
                    message = add_message()
                    message.role, message.text = role, text
                    continue
            try:
                read_other(fields if type(fields) is dict else check_type(fields, dict))
            except ValidationError as error:
                raise error.prepend_path(f"{field_path}[{index}]") from None

    def _set_native_block(self, part: pb.Part, block: Json, feature: str) -> None:
        part.native_block.format = self.format
        part.native_block.json = serialize_bounded_json(block)
        self.require_format(feature)

    def _add_native_tool(self, tool: Json, kind: str) -> pb.Tool:
        """Add a provider-defined tool, such as web search, unchanged; it requires a provider of this format."""
        name = tool["name"] if type(tool.get("name")) is str else kind
        is_hosted = kind.startswith(self.hosted_tool_prefixes) and tool.get("execution") != "client"
        self.require_format(feature := f"the tool type {kind}"[:80])
        if is_hosted:
            self._hosted_tool_features[name] = feature
        return self.prompt.tools.add(name=name, hosted=is_hosted, native_json=serialize_bounded_json(tool))

    def _mark_optional_tools(self, fields: Json) -> None:
        """List the hosted tools in `optional_features`, unless the tool choice forces one of them."""
        choice, native = self.prompt.tool_choice, self.prompt.native
        has_only_hosted_tools = all(tool.hosted for tool in self.prompt.tools)
        is_forced = choice.name in self._hosted_tool_features or (
            choice.mode == pb.TOOL_MODE_REQUIRED and has_only_hosted_tools
        )
        if not (is_forced or "tool_choice" in fields):
            native.optional_features.extend(dict.fromkeys(self._hosted_tool_features.values()))

    def _pass_through_nested(self, parent_name: str, unknown_fields: Json) -> None:
        if unknown_fields := self._filter_unknown_fields(unknown_fields, f"{parent_name}."):
            self._nested_unknown_fields[parent_name] = unknown_fields

    def _pass_through(self, fields: Json) -> None:
        self.prompt.native.fields_json = serialize_unknown_fields(
            self._filter_unknown_fields(fields, "") | self._nested_unknown_fields
        )

    def _filter_unknown_fields(self, fields: Json, prefix: str) -> Json:
        """Return the `fields` to pass through, without empty and default values.

        Raise for an unsupported field, and call `require_format` for each field that is not a hint.
        """
        self._count_entries(fields)
        passed_fields = {}
        for field, value in fields.items():
            name = prefix + field
            if value is None or value == [] or value == self.default_values.get(name):
                continue
            if name in self.unsupported_fields:
                raise UnsupportedFieldError(f"is not supported: {self.unsupported_fields[name]}", name)
            if not self._is_hint(name, value):
                self.require_format(name)
            passed_fields[field] = value
        return passed_fields

    def _is_hint(self, name: str, value: object) -> bool:
        if name in PENALTY_FIELDS and self.format == pb.WIRE_FORMAT_CHAT:
            return False  # listed as a feature, so that OpenAI gets the call on Chat Completions
        return name in self.hint_fields or name in TUNING_FIELDS or name in GATEWAY_HINTS

    def _read_sampling(self, fields: Json, limit_field: str) -> None:
        if not fields:
            return
        if (limit := pop_positive_integer(fields, limit_field)) is not None:
            self.prompt.max_output_tokens = limit
        if (temperature := pop_number(fields, "temperature")) is not None:
            self.prompt.temperature = temperature
        if (top_p := pop_number(fields, "top_p")) is not None:
            self.prompt.top_p = top_p

    def _read_stop(self, fields: Json, name: str) -> None:
        if (stop := fields.pop(name, None)) is not None:
            sequences = [stop] if type(stop) is str else check_type(stop, list, name)
            if len(sequences) > MAX_STOP_SEQUENCES:
                raise ValidationError(f"may hold at most {MAX_STOP_SEQUENCES} sequences", name)
            self.prompt.stop.extend([text for text in sequences if check_type(text, str, f"Each of {name}")])

    def _read_effort(self, fields: Json, name: str) -> None:
        if (effort := fields.pop(name, None)) is not None:
            self.request.annotations.thinking = lookup_choice(effort, THINKING_BY_EFFORT, name)
            self.prompt.native.effort = effort

    def _read_thinking_tokens(self, fields: Json, name: str) -> labels_pb2.Thinking.ValueType | None:
        """Pop the token budget `name` into the prompt, and return its thinking level; None if it is absent."""
        if not (tokens := pop_positive_integer(fields, name)):
            return None
        self.prompt.native.thinking_tokens = tokens
        if tokens <= LOW_BUDGET_TOKENS:
            return labels_pb2.THINKING_LOW
        return labels_pb2.THINKING_HIGH if tokens >= HIGH_BUDGET_TOKENS else labels_pb2.THINKING_MEDIUM


def read_cache_marker(fields: Json, owner: pb.Prompt | pb.Part | pb.Tool) -> None:
    """Pop Anthropic's or OpenAI's cache marker into `owner.cache`. Every ingress accepts both, as clients mix them."""
    for name in ("cache_control", "prompt_cache_breakpoint"):
        if name in fields and (marker := pop_optional(fields, name, dict)) is not None:
            owner.cache.SetInParent()
            owner.cache.long_lived = marker.get("ttl") in ("1h", "12h")


def read_remaining_fields(fields: Json, owner: pb.Part | pb.Tool) -> None:
    """Read the cache marker from `fields`, and store the other fields in `owner.native_json`."""
    if fields:
        read_cache_marker(fields, owner)
        owner.native_json = serialize_unknown_fields(fields)
