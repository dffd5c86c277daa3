"""Billable units beyond text tokens, under the names that `genai-prices` gives them."""

from steproute.common.v1.conversation_pb2 import Usage, UsageIteration

WEB_SEARCHES = "web_searches"
WEB_FETCHES = "web_fetches"
STORAGE_SEARCHES = "storage_searches"
CODE_EXECUTIONS = "code_executions"
IMAGE_GENERATIONS = "image_generations"
# Web fetches are billed by their tokens alone.
BILLED_TOOL_UNITS = (WEB_SEARCHES, STORAGE_SEARCHES, CODE_EXECUTIONS, IMAGE_GENERATIONS)
CHAT_SEARCH_FIELD = "web_search_options"

MODALITIES = ("audio", "image", "video")
# Each modality's input unit, and the part of it that was read from the cache.
INPUT_UNITS = {f"input_{modality}_tokens": f"cache_{modality}_read_tokens" for modality in MODALITIES}
MEDIA_OUTPUT_UNITS = tuple(f"output_{modality}_tokens" for modality in MODALITIES)
CITATION_TOKENS = "output_citation_tokens"
REASONING_TOKENS = "output_reasoning_tokens"
OUTPUT_UNITS = (*MEDIA_OUTPUT_UNITS, CITATION_TOKENS, REASONING_TOKENS)

type TokenCounts = Usage | UsageIteration
TOKEN_FIELDS = tuple(name for name in Usage.DESCRIPTOR.fields_by_name if name.endswith("_tokens"))
# The iterations that generate the completion itself. Any other is billed in addition.
COMPLETION_ITERATIONS = ("message", "fallback_message")


def set_unit_count(usage: Usage, unit: str, count: int | None) -> None:
    """Record `count` for `unit`. A zero or `None` count leaves `usage.details` unset."""
    if count:
        usage.details.unit_counts[unit] = count


def get_extra_iterations(usage: Usage) -> list[UsageIteration]:
    """Return the iterations billed in addition to the completion, such as compaction or an advisor."""
    return [iteration for iteration in usage.details.iterations if iteration.type not in COMPLETION_ITERATIONS]


def exclude_extra_iterations(usage: Usage) -> Usage:
    """Return a copy of `usage` without the tokens of its extra iterations."""
    completion = Usage()
    completion.CopyFrom(usage)
    for iteration in get_extra_iterations(usage):
        for name in TOKEN_FIELDS:
            setattr(completion, name, max(getattr(completion, name) - getattr(iteration, name), 0))
    return completion
