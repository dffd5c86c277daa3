"""OpenAI's Responses API."""

import uuid

import orjson
from openai.types import responses as sdk
from openai.types.responses.response_create_params import ResponseCreateParamsBase

from tests.providers import openai_rules
from tests.providers.openai_rules import (  # noqa: F401
    build_embeddings,
    build_error,
    build_invalid_key_error,
    build_model_list,
    parse_metadata,
)
from tests.providers.script import split_text
from tests.providers.strictness import (
    check_params,
    compute_signature,
    get_type_adapter,
    matches_model,
    require_condition,
)

# Codex always sends the second, which the SDK lacks.
UNTYPED_FIELDS = ("stream", "client_metadata")
INCOMPLETE_REASONS = {"length": "max_output_tokens", "filtered": "content_filter"}


def validate_request(request):
    body = request.body
    require_condition(request.path == "/v1/responses", "Unknown path.", status=404)
    check_params(ResponseCreateParamsBase, {name: value for name, value in body.items() if name not in UNTYPED_FIELDS})
    require_condition(body.get("max_output_tokens", 16) >= 16, "max_output_tokens must be at least 16.")
    openai_rules.check_effort(request, body.get("reasoning", {}).get("effort"))
    for tool in body.get("tools", ()):
        if tool["type"] == "function":
            openai_rules.check_function(tool)
    openai_rules.check_format(body.get("text", {}).get("format", {}), body["input"])
    markers = orjson.dumps(body["input"]).count(b'"prompt_cache_breakpoint":{')
    if markers or "prompt_cache_options" in body:
        require_condition(markers <= 4 and matches_model(request, r"gpt-(5\.6|6)"), "Unsupported cache options.")
    _check_items(request, body["input"] if isinstance(body["input"], list) else [])


def _check_items(request, items):
    pending_call_ids, seen = set(), set()
    for item, next_item in zip(items, [*items[1:], {"role": "user"}], strict=False):
        kind = item.get("type")
        if kind == "reasoning":
            is_authentic = item.get("encrypted_content") == compute_signature(request, item["id"])
            require_condition(
                is_authentic, "The encrypted content could not be verified.", code="invalid_encrypted_content"
            )
            require_condition(
                next_item.get("role", "assistant") == "assistant", "Reasoning lacks its required following item."
            )
        elif kind in ("function_call", "custom_tool_call"):
            require_condition("id" not in item, "A call was provided without its required 'reasoning' item.")
            require_condition(
                0 < len(item["call_id"]) <= 64 and item["call_id"] not in seen, "Invalid or duplicate call_id."
            )
            openai_rules.check_function(item)
            pending_call_ids.add(item["call_id"])
            seen.add(item["call_id"])
        elif kind in ("function_call_output", "custom_tool_call_output"):
            require_condition(item["call_id"] in pending_call_ids, "No tool call found for the output.")
            pending_call_ids.remove(item["call_id"])
    require_condition(not pending_call_ids, "No tool output found for a function call.")


def build_unary_response(request, completion):
    response = _build_response(request, completion, _build_items(request, completion))
    sdk.Response.model_validate(response)
    return response


def build_stream_events(request, completion):
    items = _build_items(request, completion)
    final = _build_response(request, completion, items)
    started = final | {"status": "in_progress", "output": [], "usage": None}
    leading_events = [
        {"type": "response.created", "response": started},
        {"type": "response.in_progress", "response": started},
    ]
    trailing_events = []
    for index, item in enumerate(items):
        is_trailing = trailing_events or item["type"].endswith("_call")
        (trailing_events if is_trailing else leading_events).extend(_iter_item_events(index, item))
    trailing_events.append({"type": f"response.{final['status']}", "response": final})
    for number, event in enumerate(leading_events + trailing_events):
        event["sequence_number"] = number
        get_type_adapter(sdk.ResponseStreamEvent).validate_python(event)
    return leading_events, trailing_events


def build_error_events(error_response):
    code = error_response.code or {400: "invalid_prompt", 429: "rate_limit_exceeded"}.get(
        error_response.status, "server_error"
    )
    event = {"type": "error", "code": code, "message": error_response.message, "param": None, "sequence_number": 99}
    sdk.ResponseErrorEvent.model_validate(event)
    return [event]


def _build_items(request, completion):
    def build_reasoning_items():
        item_id = f"rs_{uuid.uuid4().hex}"
        summary = [{"type": "summary_text", "text": completion.thinking}]
        item = {
            "type": "reasoning",
            "id": item_id,
            "summary": summary,
            "encrypted_content": compute_signature(request, item_id),
        }
        return [item] if completion.thinking else []

    items = build_reasoning_items()
    if completion.text:
        content = [{"type": "output_text", "text": completion.text, "annotations": []}]
        items.append({"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content})
    owners = [request.body, *(item for item in request.body.get("input", ()) if isinstance(item, dict))]
    tools = [member for owner in owners for tool in owner.get("tools", ()) for member in tool.get("tools", [tool])]
    custom = {tool["name"] for tool in tools if tool["type"] == "custom"}
    for index, call in enumerate(completion.calls):
        items += build_reasoning_items() if index else []
        item = {"id": f"fc_{index}", "call_id": openai_rules.get_or_create_call_id(call), "name": call.name}
        if call.name in custom:
            items.append(item | {"type": "custom_tool_call", "input": call.arguments["input"]})
        else:
            items.append(item | {"type": "function_call", "arguments": orjson.dumps(call.arguments).decode()})
    return items


def _iter_item_events(index, item):
    item_locator = {"output_index": index, "item_id": item["id"]}
    match item["type"]:
        case "reasoning":
            empty_fields, text = {"summary": [], "encrypted_content": "partial"}, item["summary"][0]["text"]
            delta = {"type": "response.reasoning_summary_text.delta", "summary_index": 0}
        case "message":
            empty_fields, text = {"content": [], "status": "in_progress"}, item["content"][0]["text"]
            delta = {"type": "response.output_text.delta", "content_index": 0, "logprobs": []}
        case "function_call":
            empty_fields, text = {"arguments": ""}, item["arguments"]
            delta = {"type": "response.function_call_arguments.delta"}
        case _:
            empty_fields, text, delta = {"input": ""}, item["input"], {"type": "response.custom_tool_call_input.delta"}
    yield {"type": "response.output_item.added", "output_index": index, "item": item | empty_fields}
    yield from (item_locator | delta | {"delta": fragment} for fragment in split_text(text))
    yield {"type": "response.output_item.done", "output_index": index, "item": item}


def _build_response(request, completion, items):
    tokens = completion.tokens
    usage = tokens and {
        "input_tokens": tokens.input,
        "input_tokens_details": {"cached_tokens": tokens.cache_read, "cache_write_tokens": tokens.cache_write},
        "output_tokens": tokens.output,
        "output_tokens_details": {"reasoning_tokens": tokens.reasoning},
        "total_tokens": tokens.input + tokens.output,
    }
    return {
        "id": "resp_1",
        "object": "response",
        "created_at": 1,
        "model": request.model,
        "status": "incomplete" if completion.finish in INCOMPLETE_REASONS else completion.finish or "completed",
        "incomplete_details": {"reason": INCOMPLETE_REASONS[completion.finish]}
        if completion.finish in INCOMPLETE_REASONS
        else None,
        "output": items,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": usage,
        "service_tier": request.body.get("service_tier", "default"),
    }
