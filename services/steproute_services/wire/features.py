"""Which of a request's format-specific features restrict the providers that can serve it."""

from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.wire.json_values import parse_json_object

MAX_CHOICES = 128
# Sampling fields that OpenAI accepts only on Chat Completions.
PENALTY_FIELDS = ("frequency_penalty", "presence_penalty", "logit_bias")
# Sampling fields that compatible servers add to Chat Completions.
EXTENDED_SAMPLING_FIELDS = (
    *("top_k", "top_a", "min_p", "typical_p", "repetition_penalty", "repeat_penalty", "length_penalty"),
    "random_seed",
)
TUNING_FIELDS = (*PENALTY_FIELDS, *EXTENDED_SAMPLING_FIELDS)


def list_required_features(native: pb.Native) -> list[str]:
    """Return the features that change the completion's meaning, and so need a provider of `native.format`."""
    return [name for name in native.features if name not in PENALTY_FIELDS and name not in native.optional_features]


def count_choices(prompt: pb.Prompt) -> int:
    """Return the number of completions that `prompt` requests with Chat Completions' `n`."""
    native = prompt.native
    if native.format != pb.WIRE_FORMAT_CHAT or not native.fields_json:
        return 1
    count = parse_json_object(native.fields_json, "fields_json").get("n")
    return min(max(int(count), 1), MAX_CHOICES) if isinstance(count, int | float) else 1
