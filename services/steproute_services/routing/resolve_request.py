"""Builds the `ResolveRequest` for a live call, an exploration call or a replayed call."""

from steproute.common.v1.conversation_pb2 import WIRE_FORMAT_EMBEDDINGS, Prompt
from steproute.common.v1.labels_pb2 import STRATEGY_UNSPECIFIED, THINKING_UNSPECIFIED, Labels, Strategy, Thinking
from steproute.policy.v1.policy_pb2 import Ruling
from steproute.resolver.v1.resolver_pb2 import ResolveRequest
from steproute_services.routing.intent import Intent
from steproute_services.wire.features import count_choices, list_required_features


def build_resolve_request(
    intent: Intent,
    *,
    input_tokens: int = 0,
    prompt: Prompt | None = None,
    labels: Labels | None = None,
    ruling: Ruling | None = None,
    strategy: Strategy.ValueType = STRATEGY_UNSPECIFIED,
    thinking: Thinking.ValueType = THINKING_UNSPECIFIED,
) -> ResolveRequest:
    """Return a request for `intent`. `prompt` supplies the output limit and the features that a model must support."""
    # Assigning only the fields that are set is faster than passing keywords to the constructor.
    request = ResolveRequest()
    request.model, request.max_price_model, request.discover = intent.model, intent.max_price_model, intent.discover
    request.input_tokens = input_tokens
    if strategy or thinking:
        request.strategy, request.thinking = strategy, thinking
    if labels is not None:
        request.labels.CopyFrom(labels)
    if ruling is not None:
        request.ruling.CopyFrom(ruling)
    if prompt is not None:
        request.max_output_tokens = prompt.max_output_tokens
        request.structured = bool(prompt.tools) or prompt.HasField("json_output")
        native = prompt.native
        request.embedding = native.format == WIRE_FORMAT_EMBEDDINGS
        if native.features or native.fields_json:
            request.native_format = native.format
            request.native_features.extend(list_required_features(native))
            request.prefers_native_format = bool(native.optional_features)
            request.extra_choices = count_choices(prompt) - 1
    return request
