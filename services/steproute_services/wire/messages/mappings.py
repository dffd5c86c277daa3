"""Field and enum mappings of the Messages format, for ingress and egress.

`Reasoning.state_json` is a thinking or redacted block without its text, which is `Reasoning.text`.
"""

import orjson

from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.common.usage import (
    TOKEN_FIELDS,
    WEB_FETCHES,
    WEB_SEARCHES,
    TokenCounts,
    exclude_extra_iterations,
    get_extra_iterations,
)
from steproute_services.wire.json_values import Json, dump_json

FINISH_REASON_NAMES = {
    pb.FINISH_REASON_STOP: "end_turn",
    pb.FINISH_REASON_TOOL_CALLS: "tool_use",
    pb.FINISH_REASON_LENGTH: "max_tokens",
    pb.FINISH_REASON_FILTERED: "refusal",
    pb.FINISH_REASON_PAUSED: "pause_turn",
}
FINISH_REASON_BY_NAME = {name: reason for reason, name in FINISH_REASON_NAMES.items()} | {
    "compaction": pb.FINISH_REASON_PAUSED,
    "server_timeout": pb.FINISH_REASON_LENGTH,
    "stop_sequence": pb.FINISH_REASON_STOP,
    "model_context_window_exceeded": pb.FINISH_REASON_LENGTH,
}

TOOL_MODE_NAMES = {pb.TOOL_MODE_AUTO: "auto", pb.TOOL_MODE_NONE: "none", pb.TOOL_MODE_REQUIRED: "any"}
TOOL_MODE_BY_NAME = {name: mode for mode, name in TOOL_MODE_NAMES.items()}

# Fields of a response with no canonical form. They travel in a final native block of the type `RESPONSE_FIELDS_TYPE`.
EXTRA_RESPONSE_FIELDS = frozenset(
    {"container", "context_management", "diagnostics", "incomplete_content", "input_transformations", "stop_details"}
)
RESPONSE_FIELDS_TYPE = "response_fields"

SERVER_TOOL_UNITS = {"web_search_requests": WEB_SEARCHES, "web_fetch_requests": WEB_FETCHES}
UNRESTRICTED_REGIONS = ("global", "not_available")
MAX_ITERATIONS = 1000
MAX_NAME_CHARACTERS = 100


def read_usage(reported: Json, usage: pb.Usage) -> None:
    """Replace the counts in `usage` with those of a cumulative Messages `usage` object, `reported`."""
    _read_tokens(reported, usage)
    if (region := reported.get("inference_geo")) and region not in UNRESTRICTED_REGIONS:
        usage.details.region = region[:MAX_NAME_CHARACTERS]
    for name, count in (reported.get("server_tool_use") or {}).items():
        unit = SERVER_TOOL_UNITS.get(name) or name[:MAX_NAME_CHARACTERS]
        if type(count) is int and (count or unit in usage.details.unit_counts):
            usage.details.unit_counts[unit] = count
    if iterations := reported.get("iterations"):
        _read_iterations(iterations, usage)


def _read_iterations(entries: list[Json], usage: pb.Usage) -> None:
    """Add compaction and advisor iterations to `usage`. Anthropic bills them, but omits them from its totals."""
    del usage.details.iterations[:]
    for entry in entries[:MAX_ITERATIONS]:
        kind, model = entry.get("type") or "message", entry.get("model") or ""
        iteration = usage.details.iterations.add(type=kind[:MAX_NAME_CHARACTERS], model=model[:MAX_NAME_CHARACTERS])
        _read_tokens(entry, iteration)
    for iteration in get_extra_iterations(usage):
        for name in TOKEN_FIELDS:
            setattr(usage, name, getattr(usage, name) + getattr(iteration, name))


def _read_tokens(reported: Json, usage: TokenCounts) -> None:
    usage.cache_read_tokens = reads = reported.get("cache_read_input_tokens") or 0
    usage.cache_write_tokens = writes = reported.get("cache_creation_input_tokens") or 0
    usage.input_tokens = (reported.get("input_tokens") or 0) + reads + writes
    usage.output_tokens = reported.get("output_tokens") or 0
    usage.long_cache_write_tokens = (reported.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0
    usage.reasoning_tokens = (reported.get("output_tokens_details") or {}).get("thinking_tokens") or 0


def encode_usage(usage: pb.Usage) -> Json:
    if not usage.HasField("details"):
        return _serialize_tokens(usage)
    details, body = usage.details, _serialize_tokens(exclude_extra_iterations(usage))
    tool_counts = {name: details.unit_counts.get(unit, 0) for name, unit in SERVER_TOOL_UNITS.items()}
    if any(tool_counts.values()):
        body["server_tool_use"] = tool_counts
    if details.region:
        body["inference_geo"] = details.region
    if details.iterations:
        body["iterations"] = [
            {"type": iteration.type, **_serialize_tokens(iteration)}
            | ({"model": iteration.model} if iteration.model else {})
            for iteration in details.iterations
        ]
    return body


def _serialize_tokens(usage: TokenCounts) -> Json:
    return {
        "input_tokens": max(usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens, 0),
        "cache_read_input_tokens": usage.cache_read_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
        "output_tokens": usage.output_tokens,
    }


def parse_reasoning(block: Json) -> pb.Reasoning:
    """Convert a `thinking` or `redacted_thinking` block. An unsigned one gets no state, and is never sent upstream."""
    text = block.get("thinking") or ""
    if not (block.get("signature") or block.get("data")):
        return pb.Reasoning(text=text)
    state = {name: value for name, value in block.items() if name != "thinking"}
    return pb.Reasoning(text=text, format=pb.WIRE_FORMAT_MESSAGES, state_json=dump_json(state))


def encode_thinking_block(reasoning: pb.Reasoning) -> Json:
    """Convert `reasoning` to a thinking block, which is unsigned if `reasoning` came from another format."""
    is_signed = reasoning.format == pb.WIRE_FORMAT_MESSAGES and reasoning.state_json
    block: Json = orjson.loads(reasoning.state_json) if is_signed else {"type": "thinking", "signature": ""}
    if block["type"] == "thinking":
        block["thinking"] = reasoning.text
    return block


def encode_cache_control(marker: pb.CacheMarker) -> Json:
    return {"type": "ephemeral", "ttl": "1h"} if marker.long_lived else {"type": "ephemeral"}
