"""Bodies and values for the fields where a value generated from the SDK's type would be invalid or the default.

A key is the end of a path. A key that ends in `.*` adds fields to every object at that path.
"""

from tests.wire.ingress.samples import CITY_SCHEMA, PIXEL, PIXEL_URL

# Generated strings are "sample" or "other", so every history has a tool call with each id.
CALL_IDS = ("sample", "other", "answered")
QUESTION = {"role": "user", "content": "Weather?"}
SCHEMA = CITY_SCHEMA | {"additionalProperties": False}
OTHER_SCHEMA = SCHEMA | {"properties": {"city": {"type": "integer"}}}
PDF_URL = "data:application/pdf;base64,JVBERi0xLjQK"
FUNCTION = {"name": "weather", "parameters": SCHEMA}
GEMINI_CALL = {"id": "sample", "name": "weather"}
GRAMMAR = {"syntax": "regex", "definition": "a+"}
ASSISTANT_BLOCK_TYPES = ("tool_use", "thinking", "redacted_thinking")
HEADER_NAMES = {
    "betas": "anthropic-beta",
    "user_profile_id": "anthropic-user-profile-id",
    "workspace_id": "anthropic-workspace-id",
}

BASE_REQUESTS = {
    "chat": {
        "tools": [{"type": "function", "function": FUNCTION}],
        "messages": [
            QUESTION,
            {
                "role": "assistant",
                "tool_calls": [{"id": call_id, "function": {"name": "weather"}} for call_id in CALL_IDS],
            },
            {"role": "tool", "tool_call_id": "answered", "content": "Snow"},
        ],
    },
    "responses": {
        "tools": [{"type": "function", **FUNCTION}],
        "input": [
            QUESTION,
            *({"type": "function_call", "call_id": call_id, "name": "weather"} for call_id in CALL_IDS),
            {"type": "function_call_output", "call_id": "answered", "output": "Snow"},
        ],
    },
    "messages": {
        "tools": [{"name": "weather", "input_schema": SCHEMA}],
        "messages": [
            QUESTION,
            {
                "role": "assistant",
                "content": [
                    {"type": "tool_use", "id": call_id, "name": "weather", "input": {}} for call_id in CALL_IDS
                ],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "answered", "content": "Snow"}]},
        ],
    },
}
REQUEST_VALUES = {
    **dict.fromkeys(("parameters", "input_schema", "schema"), SCHEMA),
    **dict.fromkeys(("image_url.url", "content[input_image].image_url"), PIXEL_URL),
    **dict.fromkeys(("effort", "reasoning_effort"), "high"),
    "arguments": "{}",
    "caller": {"type": "program", "caller_id": "sample"},
    "detail": "auto",
    "json_schema.*": {"schema": SCHEMA},
    "messages.*": {"content": "sample"},
    "tools[function].function.*": {"parameters": SCHEMA},
    "file.*": {"file_data": PDF_URL},
    "content[input_file].*": {"file_data": PDF_URL},
    "content[input_image].*": {"image_url": PIXEL_URL},
    "content[image].source": {"type": "base64", "media_type": "image/png", "data": PIXEL},
    "content[document].source": {"type": "base64", "media_type": "application/pdf", "data": "JVBERi0xLjQK"},
    "input[function_call_output].*": {"call_id": "sample"},
    "input[reasoning].*": {"encrypted_content": "c2FtcGxl"},
    "tools[function].strict": False,
    "tools[namespace].tools": [{"type": "function", "name": "member"}],
    "tools[custom].custom.format": {"type": "grammar", "grammar": GRAMMAR},
    "tools[custom].format": {"type": "grammar", **GRAMMAR},
    "output_config.format": {"type": "json_schema", "schema": SCHEMA},
    "messages.output_config": {"effort": "low"},
}
CHANGED_REQUEST_VALUES = {
    **dict.fromkeys(("parameters", "input_schema", "schema"), OTHER_SCHEMA),
    **dict.fromkeys(("image_url.url", "content[input_image].image_url"), "data:image/gif;base64,R0lGODlh"),
    "arguments": '{"city":"Oslo"}',
    "billing_policy": {"type": "billing_policy", "bill_to": "user_profile"},
    "budget_tokens": 20_000,
    "content[image].source": {"type": "base64", "media_type": "image/gif", "data": "R0lGODlh"},
    "content[document].source": {"type": "text", "media_type": "text/plain", "data": "Snow"},
    "content[tool_use].input": {"city": "Oslo"},
    "detail": "low",
    "file_data": f"{PDF_URL}JSVFT0YK",
    "include": ["web_search_call.action.sources"],
    "modalities": ["audio"],
    "n": 2,
    "parallel_tool_calls": False,
    "role": "assistant",
    "service_tier": "flex",
    "speed": "fast",
    "store": True,
    "strict": True,
}

BASE_RESPONSES = {
    "chat": {"choices": [{"message": {"content": "Snow"}, "finish_reason": "stop"}]},
    "responses": {
        "status": "completed",
        "output": [{"type": "message", "content": [{"type": "output_text", "text": "Snow"}]}],
    },
    "messages": {"content": [{"type": "text", "text": "Snow"}], "stop_reason": "end_turn"},
    "gemini": {"candidates": [{"content": {"parts": [{"text": "Snow"}]}, "finishReason": "STOP"}]},
}
RESPONSE_VALUES = {
    "output[message].content": [{"type": "output_text", "text": "Rain"}],
    "output[reasoning].*": {"summary": [{"type": "summary_text", "text": "Check."}]},
    "functionCall": GEMINI_CALL,
    "inlineData": {"mimeType": "image/png", "data": PIXEL},
}
CHANGED_RESPONSE_VALUES = {
    "choices.logprobs": {"content": [{"token": "Snow", "logprob": -0.1}]},
    "context_management": {"applied_edits": [{"type": "clear_thinking_20251015"}]},
    "finish_reason": "length",
    "finishReason": "MAX_TOKENS",
    "groundingMetadata": {"groundingChunks": [{"web": {"uri": "https://example.com"}}]},
    "incomplete_details": {"reason": "content_filter"},
    "promptFeedback": {"blockReason": "SAFETY"},
    "service_tier": "flex",
    "status": "incomplete",
    "stop_details": {"type": "refusal", "explanation": "sample"},
    "stop_reason": "max_tokens",
    "usageMetadata": {"promptTokenCount": 7},
}
# Fields that have an effect only beside another. Each function edits both bodies of a pair.
RESPONSE_CONTEXTS = {
    "incomplete_details": lambda body: body.update(status="incomplete"),
    "service_tier": lambda body: body.update(usage={"input_tokens": 7, "output_tokens": 1}),
    "thought": lambda body: body["candidates"][0]["content"]["parts"][-1].update(text="Check."),
    "thoughtSignature": lambda body: body["candidates"][0]["content"]["parts"][-1].update(functionCall=GEMINI_CALL),
    "promptFeedback": lambda body: "promptFeedback" in body and body.pop("candidates"),
}
