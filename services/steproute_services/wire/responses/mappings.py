"""Field and enum mappings of the Responses format, for ingress and egress.

`Reasoning.state_json` is the complete reasoning item, and `Reasoning.text` is its summary.
"""

from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.wire.json_values import Json, dump_json

INCOMPLETE_REASON_NAMES = {pb.FINISH_REASON_LENGTH: "max_output_tokens", pb.FINISH_REASON_FILTERED: "content_filter"}
INCOMPLETE_REASON_BY_NAME = {name: reason for reason, name in INCOMPLETE_REASON_NAMES.items()}


def read_usage(reported: Json, usage: pb.Usage) -> None:
    """Copy the token counts of a Responses `usage` object, `reported`, into `usage`."""
    usage.input_tokens = reported["input_tokens"]
    usage.output_tokens = reported["output_tokens"]
    if details := reported.get("input_tokens_details"):
        usage.cache_read_tokens = details.get("cached_tokens") or 0
        usage.cache_write_tokens = details.get("cache_write_tokens") or 0
        usage.long_cache_write_tokens = (details.get("cache_write_tokens_details") or {}).get("ttl_12h_tokens") or 0
    if details := reported.get("output_tokens_details"):
        usage.reasoning_tokens = details.get("reasoning_tokens") or 0


def encode_usage(usage: pb.Usage) -> Json:
    return {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": {
            "cached_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }


def parse_reasoning(item: Json) -> pb.Reasoning:
    """Convert a reasoning item. Without encrypted content it gets no state, as the provider would reject its id."""
    text = "\n\n".join([content_part["text"] for content_part in item.get("summary") or item.get("content") or ()])
    if not item.get("encrypted_content"):
        return pb.Reasoning(text=text)
    return pb.Reasoning(text=text, format=pb.WIRE_FORMAT_RESPONSES, state_json=dump_json(item))


def encode_function_call(call_id: str, name: str, arguments: str) -> Json:
    return {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}
