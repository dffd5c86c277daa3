"""Anthropic's Messages API."""

import re
import uuid

import orjson
from anthropic import types as sdk
from anthropic.types.beta.message_create_params import MessageCreateParamsBase as BetaParams
from anthropic.types.message_create_params import MessageCreateParamsBase as Params

from tests.providers.prompt_cache import get_system_blocks, remove_markers, to_blocks
from tests.providers.script import ErrorResponse, TokenUsage, split_text
from tests.providers.strictness import (
    check_params,
    check_tool_schema_root,
    compute_signature,
    get_type_adapter,
    iter_subschemas,
    matches_model,
    require_condition,
)

BUDGET_ONLY = r"claude-\w+-4-5"
LEGACY_MODELS = r"claude-\w+-4-[56]"
ALWAYS_THINKS = r"claude-(opus-5-[56]|sonnet-5-6|fable|mythos)"
NEVER_FORCED = r"claude-((opus|sonnet)-5-[56]|(fable|mythos)-5-[12])"
BINDS_THINKING_TO_HISTORY = r"claude-(haiku-5-5|(opus|sonnet)-5-[56]|fable-5-[12]|mythos-5-2)"
FINISH_REASONS = {"length": "max_tokens", "filtered": "refusal"}
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}
UNSUPPORTED_KEYWORDS = {"oneOf", "not", "minimum", "maximum", "exclusiveMinimum", "minLength", "maxLength", "maxItems"}


def parse_metadata(request):
    request.key = request.headers.get("x-api-key") or request.headers.get("authorization", "").removeprefix("Bearer ")
    request.model, request.streamed = request.body.get("model", ""), bool(request.body.get("stream"))


def validate_request(request):
    body = request.body
    require_condition(request.path == "/v1/messages", "Unknown path.", status=404)
    require_condition("anthropic-version" in request.headers, "anthropic-version: header is required")
    # The SDK follows the newer version of the API, which has no sampling settings.
    typed = {name: value for name, value in body.items() if name not in ("stream", "temperature", "top_p", "top_k")}
    check_params(BetaParams if "anthropic-beta" in request.headers else Params, typed)
    require_condition(
        body["max_tokens"] <= (64_000 if matches_model(request, BUDGET_ONLY) else 128_000), "max_tokens is too high"
    )
    require_condition(
        all(entry.strip() for entry in body.get("stop_sequences", ())), "stop sequences must not be blank"
    )
    require_condition(orjson.dumps(body).count(b'"cache_control":{') <= 4, "A maximum of 4 blocks with cache_control")
    is_thinking = _check_thinking(request)
    _check_sampling(request, is_thinking)
    _check_tools(request)
    _check_history(request, is_thinking)
    if output := body.get("output_config", {}).get("format"):
        _check_schema(output["schema"])


def _check_thinking(request):
    body = request.body
    kind, effort = body.get("thinking", {}).get("type"), body.get("output_config", {}).get("effort")
    allowed = {
        None: True,
        "enabled": matches_model(request, LEGACY_MODELS),
        "adaptive": not matches_model(request, BUDGET_ONLY),
        "disabled": not matches_model(request, f"{ALWAYS_THINKS}|claude-sonnet-5-5"),
        "between_tools": matches_model(request, "claude-sonnet-5-5"),
    }
    require_condition(allowed[kind], f"thinking.type.{kind} is not supported for this model")
    require_condition(not (effort and matches_model(request, "claude-haiku-4-5")), "This model does not support effort")
    if kind == "enabled":
        require_condition(
            1024 <= body["thinking"]["budget_tokens"] < body["max_tokens"], "max_tokens must exceed budget_tokens"
        )
    return kind in ("enabled", "adaptive") if kind else not matches_model(request, r"claude-\w+-4")


def _check_sampling(request, is_thinking):
    body = request.body
    if sampling_fields := body.keys() & {"temperature", "top_p", "top_k"}:
        require_condition(
            matches_model(request, LEGACY_MODELS) and request.headers["anthropic-version"] == "2023-06-01",
            "No sampling here",
        )
        require_condition(
            not {"temperature", "top_p"} <= sampling_fields, "temperature and top_p cannot both be specified"
        )
        require_condition(body.get("temperature", 1) <= 1, "temperature: range 0..1")
        is_default_sampling = body.get("temperature", 1) == 1 and body.get("top_p", 1) >= 0.95 and "top_k" not in body
        require_condition(is_default_sampling or not is_thinking, "temperature may only be set to 1 when thinking")


def _check_tools(request):
    body = request.body
    tools = body.get("tools", ())
    schemas = [tool["input_schema"] for tool in tools if tool.get("strict")]
    has_high_limits = matches_model(request, r"claude-\w+-5-6")
    require_condition(len(schemas) <= (256 if has_high_limits else 20), "Too many strict tools")
    schemas.append(body.get("output_config", {}).get("format", {}).get("schema", {}))
    subschemas = [node for schema in schemas for node in iter_subschemas(schema)]
    optional = sum(len(node.get("properties", {}).keys() - set(node.get("required", ()))) for node in subschemas)
    unions = sum("anyOf" in node or isinstance(node.get("type"), list) for node in subschemas)
    require_condition(has_high_limits or (optional <= 24 and unions <= 16), "Schema is too complex for compilation")
    for tool in tools:
        require_condition(
            re.fullmatch(r"[A-Za-z0-9_-]{1,128}", tool["name"]), "tools.name: String should match pattern"
        )
        if "input_schema" in tool:
            check_tool_schema_root(tool["input_schema"])
        if tool.get("strict"):
            _check_schema(tool["input_schema"])
    if body.get("tool_choice", {}).get("type") in ("any", "tool"):
        budgeted = body.get("thinking", {}).get("type") == "enabled"
        require_condition(
            tools and not (budgeted or matches_model(request, NEVER_FORCED)), "tool_choice cannot force tool use here"
        )


def _check_schema(schema):
    for node in iter_subschemas(schema):
        require_condition(
            not node.keys() & UNSUPPORTED_KEYWORDS and node.get("minItems", 0) <= 1, "Unsupported schema keyword"
        )
        require_condition(node.get("$ref") != "#", "Recursive schemas are not supported")
        if node.get("type") == "object":
            require_condition(
                node.get("additionalProperties") is False, "additionalProperties must be explicitly set to false"
            )


def _check_history(request, is_thinking):
    messages = request.body["messages"]
    require_condition(messages and messages[0]["role"] == "user", "messages: the first must use the user role")
    pending_call_ids, seen = set(), set()
    for message_index, message in enumerate(messages):
        blocks = to_blocks(message["content"])
        require_condition(blocks, f"messages.{message_index}: must have content")
        require_condition(
            message["role"] != "system" or not matches_model(request, LEGACY_MODELS), "Unexpected role system"
        )
        require_condition(
            message["role"] == "system" or "output_config" not in message, "Extra inputs are not permitted"
        )
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        require_condition(
            sorted(results) == sorted(pending_call_ids), "Each tool_use must have one tool_result in the next message"
        )
        require_condition(
            all(block["type"] == "tool_result" for block in blocks[: len(results)]), "tool_result must come first"
        )
        pending_call_ids = set()
        for block_index, block in enumerate(blocks):
            if block["type"] == "text":
                require_condition(block["text"].strip(), "text content blocks must be non-empty")
            elif block["type"] == "tool_use":
                require_condition(
                    re.fullmatch(r"[A-Za-z0-9_-]+", block["id"]), "tool_use.id: String should match pattern"
                )
                require_condition(block["id"] not in seen, "tool_use ids must be unique")
                pending_call_ids.add(block["id"])
                seen.add(block["id"])
            elif block["type"] == "thinking":
                _check_signature(request, message_index, block_index, block)
    require_condition(not pending_call_ids, "Each tool_use must have one tool_result in the next message")
    if messages[-1]["role"] == "assistant":
        require_condition(
            matches_model(request, BUDGET_ONLY) and not is_thinking,
            "This model does not support assistant message prefill",
        )
        text = to_blocks(messages[-1]["content"])[-1].get("text", "")
        require_condition(text == text.rstrip(), "final assistant content cannot end with trailing whitespace")


def _check_signature(request, message_index, block_index, block):
    block_signature, _, prefix = block["signature"].partition(".")
    require_condition(
        block_signature == compute_signature(request, block["thinking"], block_index),
        "Invalid `signature` in `thinking` block",
    )
    if matches_model(request, BINDS_THINKING_TO_HISTORY) and "block_binding" not in request.body.get("thinking", {}):
        require_condition(
            prefix == _sign_history_prefix(request, message_index),
            "The thinking block is bound to a different conversation",
        )


def _sign_history_prefix(request, index):
    body = request.body
    return compute_signature(
        request, *remove_markers([get_system_blocks(body), body.get("tools"), body["messages"][:index]])
    )


def build_error(error_response):
    details = {"details": {"error_code": error_response.code}} if error_response.code else {}
    kind = ERROR_TYPES.get(error_response.status, "api_error")
    return {
        "type": "error",
        "error": {"type": kind, "message": error_response.message, **details},
        "request_id": "req_1",
    }


def build_error_events(error_response):
    return [build_error(error_response)]


def build_invalid_key_error(key):
    return ErrorResponse(401, "invalid x-api-key")


def build_model_list(request, models):
    """Return a page of two models, regardless of the requested page size."""
    start = models.index(request.query["after_id"]) + 1 if "after_id" in request.query else 0
    metadata = {"type": "model", "created_at": "2026-01-01T00:00:00Z", "lifecycle": "active"}
    limits = {"max_input_tokens": 200_000, "max_tokens": 64_000}
    data = [{"id": model, "display_name": model, **metadata, **limits} for model in models[start : start + 2]]
    for entry in data:
        sdk.ModelInfo.model_validate(entry)
    return {"data": data, "has_more": start + 2 < len(models), "last_id": data[-1]["id"] if data else None}


def build_unary_response(request, completion):
    content = []

    def append_thinking():
        if completion.thinking:
            signature = (
                f"{compute_signature(request, completion.thinking, len(content))}.{_sign_history_prefix(request, None)}"
            )
            content.append({"type": "thinking", "thinking": completion.thinking, "signature": signature})

    append_thinking()
    content += [{"type": "text", "text": completion.text}] if completion.text else []
    for index, call in enumerate(completion.calls):
        if index:
            append_thinking()
        call_id = call.id or f"toolu_{uuid.uuid4().hex[:24]}"
        content.append({"type": "tool_use", "id": call_id, "name": call.name, "input": call.arguments})
    tokens = completion.tokens or TokenUsage(0, 0)
    usage = {
        "input_tokens": tokens.input - tokens.cache_read - tokens.cache_write,
        "cache_read_input_tokens": tokens.cache_read,
        "cache_creation_input_tokens": tokens.cache_write,
        "output_tokens": tokens.output,
        "output_tokens_details": {"thinking_tokens": tokens.reasoning},
    }
    finish = FINISH_REASONS.get(completion.finish, completion.finish) or (
        "tool_use" if completion.calls else "end_turn"
    )
    response = {"id": "msg_1", "type": "message", "role": "assistant", "model": request.model, "content": content}
    response |= {"stop_reason": finish, "stop_sequence": None, "usage": usage}
    sdk.Message.model_validate(response)
    return response


def build_stream_events(request, completion):
    final = build_unary_response(request, completion)
    totals = {name: final["usage"].pop(name) for name in ("output_tokens", "output_tokens_details")}
    started = final | {"content": [], "stop_reason": None, "usage": final["usage"] | {"output_tokens": 1}}
    leading_events, trailing_events = [{"type": "message_start", "message": started}], []
    for index, block in enumerate(final["content"]):
        (trailing_events if trailing_events or block["type"] == "tool_use" else leading_events).extend(
            _iter_block_events(index, block)
        )
    outcome = {"stop_reason": final["stop_reason"], "stop_sequence": None}
    trailing_events.append({"type": "message_delta", "delta": outcome, "usage": totals | {"input_tokens": None}})
    trailing_events.append({"type": "message_stop"})
    for event in leading_events + trailing_events:
        get_type_adapter(sdk.RawMessageStreamEvent).validate_python(event)
    return [leading_events[0], {"type": "ping"}, *leading_events[1:]], trailing_events


def _iter_block_events(index, block):
    match block["type"]:
        case "thinking":
            empty_fields = {"thinking": "", "signature": ""}
            deltas = [{"type": "thinking_delta", "thinking": fragment} for fragment in split_text(block["thinking"])]
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        case "text":
            empty_fields, deltas = (
                {"text": ""},
                [{"type": "text_delta", "text": fragment} for fragment in split_text(block["text"])],
            )
        case _:
            pieces = ["", *split_text(orjson.dumps(block["input"]).decode() if block["input"] else "")]
            empty_fields, deltas = (
                {"input": {}},
                [{"type": "input_json_delta", "partial_json": fragment} for fragment in pieces],
            )
    yield {"type": "content_block_start", "index": index, "content_block": block | empty_fields}
    yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
    yield {"type": "content_block_stop", "index": index}
