"""The input of a request encoder."""

from collections.abc import Sequence
from typing import NamedTuple

from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.wire.egress.quirks import Quirks
from steproute_services.wire.features import PENALTY_FIELDS


class ProviderRequest(NamedTuple):
    """One prompt for one model, in immutable form."""

    prompt: pb.Prompt
    messages: Sequence[pb.Message]
    """The prompt's messages, with the reasoning state that this model can read."""
    format: pb.WireFormat.ValueType
    upstream_id: str
    quirks: Quirks
    thinking_budget: str | None = None
    """The requested budget, which the model may lack. None selects the model's default."""
    output_limit: int = 0
    """In tokens; 0 for no limit."""
    model_output_limit: int = 0
    """The model's own maximum; 0 if unknown."""
    is_streamed: bool = False
    is_one_off: bool = False
    """Whether the prompt will never be sent again, so that a cache write would be wasted."""
    is_capped: bool = False
    """Whether a cost cap or a budget applies to the call."""
    context_window: int = 0
    """In tokens; 0 if unknown."""
    estimated_input_tokens: int = 0
    free_output_tokens: int = 0
    """The output tokens that fit the window, from the provider's rejection of an earlier attempt; 0 if unknown."""
    cache_affinity_key: str = ""
    """The `prompt_cache_key` to send unless the caller set one."""
    billing_header: str = ""
    """The header that the router removed from the system prompt."""


def has_only_sampling_features(native: pb.Native) -> bool:
    """Return whether a request needs Chat only for sampling fields, which OpenAI's models reject while thinking."""
    return native.format == pb.WIRE_FORMAT_CHAT and set(native.features).issubset(PENALTY_FIELDS)
