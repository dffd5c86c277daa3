"""One request per ingress format, using every field that the ingress decodes."""

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
PIXEL_URL = f"data:image/png;base64,{PIXEL}"
CITY_SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
CACHE_MARKER = {"cache_control": {"type": "ephemeral"}}

CHAT = {
    "model": "auto",
    "messages": [
        {"role": "system", "content": [{"type": "text", "text": "Be brief.", **CACHE_MARKER}]},
        {
            "role": "user",
            "content": [{"type": "text", "text": "Weather?"}, {"type": "image_url", "image_url": {"url": PIXEL_URL}}],
        },
        {
            "role": "assistant",
            "content": "Looking.",
            "refusal": None,
            "annotations": [],
            "tool_calls": [
                {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": '{"city":"Oslo"}'}}
            ],
        },
        {"role": "tool", "tool_call_id": "c1", "content": "Snow"},
    ],
    "tools": [{"type": "function", "function": {"name": "weather", "description": "Now.", "parameters": CITY_SCHEMA}}],
    "tool_choice": {"type": "function", "function": {"name": "weather"}},
    "parallel_tool_calls": False,
    "response_format": {"type": "json_schema", "json_schema": {"schema": CITY_SCHEMA}},
    "max_completion_tokens": 500,
    "temperature": 0.5,
    "top_p": 0.9,
    "reasoning_effort": "low",
}
MESSAGES = {
    "model": "auto",
    "system": [{"type": "text", "text": "Be brief.", **CACHE_MARKER}],
    "messages": [
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "Weather?"},
                {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL}},
            ],
        },
        {
            "role": "assistant",
            "content": [
                {"type": "text", "text": "Looking.", "citations": None},
                {"type": "tool_use", "id": "c1", "name": "weather", "input": {"city": "Oslo"}},
            ],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "Snow"}]},
    ],
    "tools": [{"name": "weather", "description": "Now.", "input_schema": CITY_SCHEMA}],
    "tool_choice": {"type": "tool", "name": "weather", "disable_parallel_tool_use": True},
    "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": CITY_SCHEMA}},
    "thinking": {"type": "adaptive"},
    "max_tokens": 500,
    "temperature": 0.5,
    "top_p": 0.9,
}
RESPONSES = {
    "model": "auto",
    "input": [
        {"role": "developer", "content": [{"type": "input_text", "text": "Be brief.", **CACHE_MARKER}]},
        {
            "role": "user",
            "content": [{"type": "input_text", "text": "Weather?"}, {"type": "input_image", "image_url": PIXEL_URL}],
        },
        {
            "type": "message",
            "id": "msg_1",
            "status": "completed",
            "role": "assistant",
            "content": [{"type": "output_text", "text": "Looking.", "annotations": []}],
        },
        {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "weather", "arguments": '{"city":"Oslo"}'},
        {"type": "function_call_output", "call_id": "c1", "output": "Snow"},
    ],
    "tools": [{"type": "function", "name": "weather", "description": "Now.", "parameters": CITY_SCHEMA}],
    "tool_choice": {"type": "function", "name": "weather"},
    "parallel_tool_calls": False,
    "text": {"format": {"type": "json_schema", "schema": CITY_SCHEMA}},
    "reasoning": {"effort": "low"},
    "max_output_tokens": 500,
    "temperature": 0.5,
    "top_p": 0.9,
}
EMBEDDINGS = {"model": "embedder", "input": ["one", "two"], "dimensions": 4, "encoding_format": "float", "user": "u"}
