"""Field and enum mappings of the Chat format, for ingress and egress.

Thinking is `Reasoning(text=<reasoning_content>, format=CHAT)`, with no `state_json`.

A completion's `NativeBlock` holds the response fields with no canonical form: `message` (further fields of the first
choice's message), `logprobs` (the first choice's), `choices` (the others, complete), and top-level fields by name.
"""

from collections.abc import Iterable

from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.common.conversation import get_streamed_text
from steproute_services.common.usage import CITATION_TOKENS, MODALITIES, WEB_SEARCHES, set_unit_count
from steproute_services.wire.json_values import Json, try_parse_json_object

FINISH_REASON_NAMES = {
    pb.FINISH_REASON_STOP: "stop",
    pb.FINISH_REASON_TOOL_CALLS: "tool_calls",
    pb.FINISH_REASON_LENGTH: "length",
    pb.FINISH_REASON_FILTERED: "content_filter",
}
FINISH_REASON_BY_NAME = {name: reason for reason, name in FINISH_REASON_NAMES.items()} | {
    # Compatible servers' own names.
    **dict.fromkeys(("eos", "eos_token", "end_turn", "stop_sequence", "complete"), pb.FINISH_REASON_STOP),
    **dict.fromkeys(("function_call", "tool_call", "tool_use"), pb.FINISH_REASON_TOOL_CALLS),
    **dict.fromkeys(
        ("model_length", "max_tokens", "max_output_tokens", "model_context_window_exceeded", "context_length"),
        pb.FINISH_REASON_LENGTH,
    ),
    **dict.fromkeys(
        ("sensitive", "safety", "recitation", "refusal", "prohibited_content", "guardrail_intervened"),
        pb.FINISH_REASON_FILTERED,
    ),
}
# In a turn's hidden state: the message field in which its reasoning arrived.
REASONING_FIELD_KEY = "reasoning_field"
FIELD_BY_PART_KIND: dict[str | None, str] = {"text": "content", "reasoning": "reasoning_content", "refusal": "refusal"}

INPUT_MODALITY_UNITS = {f"{modality}_tokens": f"input_{modality}_tokens" for modality in MODALITIES}
OUTPUT_MODALITY_UNITS = {f"{modality}_tokens": f"output_{modality}_tokens" for modality in MODALITIES}


def read_usage(reported: Json, usage: pb.Usage) -> None:
    """Copy the token counts of a Chat `usage` object, `reported`, into `usage`."""
    usage.input_tokens = prompt_tokens = reported.get("prompt_tokens") or 0
    # Some servers omit thinking from `completion_tokens`, though they bill it and count it in the total.
    usage.output_tokens = max(
        reported.get("completion_tokens") or 0, (reported.get("total_tokens") or 0) - prompt_tokens
    )
    if details := reported.get("prompt_tokens_details"):
        usage.cache_read_tokens = details.get("cached_tokens") or 0
        usage.cache_write_tokens = details.get("cache_write_tokens") or 0
        _read_modalities(details, INPUT_MODALITY_UNITS, usage)
    if details := reported.get("completion_tokens_details"):
        usage.reasoning_tokens = details.get("reasoning_tokens") or 0
        _read_modalities(details, OUTPUT_MODALITY_UNITS, usage)
    if tools := reported.get("server_tool_use"):
        set_unit_count(usage, WEB_SEARCHES, tools.get("web_search_requests"))
    if "citation_tokens" in reported or "num_search_queries" in reported:
        _read_perplexity_usage(reported, usage)


def _read_modalities(details: Json, units: dict[str, str], usage: pb.Usage) -> None:
    for name, unit in units.items():
        if count := details.get(name):
            usage.details.unit_counts[unit] = count


def _read_perplexity_usage(reported: Json, usage: pb.Usage) -> None:
    """Perplexity bills reasoning and citation tokens in addition to `completion_tokens`."""
    citations, reasoning = reported.get("citation_tokens") or 0, reported.get("reasoning_tokens") or 0
    usage.output_tokens = (reported.get("completion_tokens") or 0) + citations + reasoning
    usage.reasoning_tokens = reasoning
    set_unit_count(usage, CITATION_TOKENS, citations)
    set_unit_count(usage, WEB_SEARCHES, reported.get("num_search_queries"))


def encode_usage(usage: pb.Usage) -> Json:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": {
            "cached_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def encode_tool_call(call_id: str, name: str, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def encode_choice(index: int, parts: Iterable[pb.Part], finish_reason: pb.FinishReason.ValueType) -> Json:
    message: Json = {"role": "assistant", "content": None, "refusal": None}
    for part in parts:
        kind = part.WhichOneof("content")
        if kind == "tool_call":
            call = part.tool_call
            native = try_parse_json_object(part.native_json) if part.native_json else None
            message.setdefault("tool_calls", []).append(
                encode_tool_call(call.id, call.name, call.arguments_json or "{}") | (native or {})
            )
        elif (field := FIELD_BY_PART_KIND.get(kind)) and (text := get_streamed_text(part)):
            message[field] = (message.get(field) or "") + text
    if message["content"] is None and not ("tool_calls" in message or message["refusal"]):
        message["content"] = ""
    return {"index": index, "message": message, "logprobs": None, "finish_reason": FINISH_REASON_NAMES[finish_reason]}
