"""Chat Completions: OpenAI's rules for its own models, and compatible servers' for theirs."""

import orjson
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.chat.completion_create_params import CompletionCreateParamsBase

from tests.providers import openai_rules
from tests.providers.openai_rules import (  # noqa: F401
    build_embeddings,
    build_error,
    build_invalid_key_error,
    build_model_list,
    parse_metadata,
)
from tests.providers.script import split_text
from tests.providers.strictness import check_params, matches_model, require_condition

# vLLM's and Mistral's, which a caller may pass through.
EXTRA_FIELDS = {"stream", "top_k", "min_p", "chat_template_kwargs", "random_seed"}
REASONING_FIELDS = {"reasoning_content", "reasoning"}
FINISH_REASONS = {"length": "length", "filtered": "content_filter"}


def validate_request(request):
    body = request.body
    require_condition(request.path == "/v1/chat/completions", "Unknown path.", status=404)
    messages = [
        {key: value for key, value in entry.items() if key not in REASONING_FIELDS} for entry in body["messages"]
    ]
    typed_fields = {name: value for name, value in body.items() if name not in EXTRA_FIELDS}
    check_params(CompletionCreateParamsBase, typed_fields | {"messages": messages})
    _check_history(request)
    require_condition(request.streamed or "stream_options" not in body, "stream_options needs stream.")
    require_condition(
        "tools" in body or not body.keys() & {"tool_choice", "parallel_tool_calls"}, "tool_choice needs tools."
    )
    require_condition(len(body.get("stop", ())) <= 4, "At most 4 stop sequences.")
    is_thinking = openai_rules.check_effort(request, body.get("reasoning_effort"))
    if matches_model(request, "gpt-[56]"):
        require_condition(not body.keys() & {"max_tokens", "n"}, "Unsupported parameter: max_tokens or n.")
        require_condition(
            not ("stop" in body and matches_model(request, r"gpt-6-luna|gpt-6\.3-astra")),
            "Unsupported parameter: stop.",
        )
        uses_reasoning = "reasoning_effort" in body if matches_model(request, r"gpt-5\.5") else is_thinking
        require_condition(not (uses_reasoning and "tools" in body), "Function tools with reasoning need /v1/responses.")
    for tool in body.get("tools", ()):
        openai_rules.check_function(tool["function"])
    openai_rules.check_format(body.get("response_format", {}), messages)


def _check_history(request):
    pending_call_ids = []
    for index, message in enumerate(request.body["messages"]):
        if message["role"] == "tool":
            require_condition(
                message["tool_call_id"] in pending_call_ids, "A tool message must answer a preceding call."
            )
            pending_call_ids.remove(message["tool_call_id"])
            continue
        require_condition(not pending_call_ids, "Every tool call must be followed by its result.")
        pending_call_ids = [call["id"] for call in message.get("tool_calls", ())]
        require_condition(
            all(0 < len(entry) <= 40 for entry in pending_call_ids), "A tool call's id has at most 40 characters."
        )
        require_condition(
            pending_call_ids or message.get("content") is not None, "A message needs content or tool calls."
        )
        if pending_call_ids and matches_model(request, "deepseek|kimi"):
            require_condition("reasoning_content" in message, "reasoning_content is missing in a tool call message.")
        if matches_model(request, "qwen"):
            require_condition(
                not (index and message["role"] == "system"), "The system message must be at the beginning."
            )
    require_condition(not pending_call_ids, "Every tool call must be followed by its result.")


def build_unary_response(request, completion):
    message = {"role": "assistant", "content": completion.text or None}
    if completion.thinking:
        message["reasoning_content"] = completion.thinking
    if completion.calls:
        message["tool_calls"] = [
            _build_tool_call(call, orjson.dumps(call.arguments).decode()) for call in completion.calls
        ]
    choice = {"index": 0, "message": message, "finish_reason": _get_finish_reason(completion)}
    response = _build_envelope(request, "chat.completion", [choice]) | {"usage": _build_usage(completion.tokens)}
    ChatCompletion.model_validate(response)
    return response


def build_stream_events(request, completion):
    def build_chunk(delta, finish=None):
        return _build_envelope(
            request, "chat.completion.chunk", [{"index": 0, "delta": delta, "finish_reason": finish}]
        )

    leading_events = [build_chunk({"role": "assistant", "content": ""})]
    leading_events += [build_chunk({"reasoning_content": fragment}) for fragment in split_text(completion.thinking)]
    leading_events += [build_chunk({"content": fragment}) for fragment in completion.text_fragments]
    trailing_events = []
    for index, call in enumerate(completion.calls):
        trailing_events.append(build_chunk({"tool_calls": [_build_tool_call(call, "") | {"index": index}]}))
        for fragment in split_text(orjson.dumps(call.arguments).decode() if call.arguments else ""):
            trailing_events.append(build_chunk({"tool_calls": [{"index": index, "function": {"arguments": fragment}}]}))
    trailing_events.append(build_chunk({}, _get_finish_reason(completion)))
    if completion.tokens and request.body.get("stream_options", {}).get("include_usage"):
        trailing_events.append(
            _build_envelope(request, "chat.completion.chunk", []) | {"usage": _build_usage(completion.tokens)}
        )
    for entry in leading_events + trailing_events:
        ChatCompletionChunk.model_validate(entry)
    return leading_events, [*trailing_events, "[DONE]"]


def build_error_events(error_response):
    return [
        {"error": build_error(error_response)["error"] | {"code": error_response.code or error_response.status}},
        "[DONE]",
    ]


def _build_envelope(request, kind, choices):
    return {"id": "chatcmpl-1", "object": kind, "created": 1, "model": request.model, "choices": choices}


def _build_tool_call(call, arguments):
    return {
        "id": openai_rules.get_or_create_call_id(call),
        "type": "function",
        "function": {"name": call.name, "arguments": arguments},
    }


def _get_finish_reason(completion):
    return FINISH_REASONS.get(completion.finish, completion.finish) or ("tool_calls" if completion.calls else "stop")


def _build_usage(tokens):
    return tokens and {
        "prompt_tokens": tokens.input,
        "completion_tokens": tokens.output,
        "total_tokens": tokens.input + tokens.output,
        "prompt_tokens_details": {"cached_tokens": tokens.cache_read, "cache_write_tokens": tokens.cache_write},
        "completion_tokens_details": {"reasoning_tokens": tokens.reasoning},
    }
