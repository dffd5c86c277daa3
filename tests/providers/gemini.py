"""Gemini's generateContent."""

import re

import orjson
import pydantic
from google.genai import types as sdk

from tests.providers.script import ErrorResponse, split_text
from tests.providers.strictness import (
    RequestRejectedError,
    compute_signature,
    iter_subschemas,
    matches_model,
    require_condition,
)

HAS_MINIMAL_THINKING = r"gemini-(helium|3(\.[156])?-flash)"
CAN_DISABLE_THINKING = r"gemini-(helium|2\.5-flash-lite)"
FINISH_REASONS = {"": "STOP", "length": "MAX_TOKENS", "filtered": "SAFETY"}
STATUSES = {400: "INVALID_ARGUMENT", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE"}
UNSUPPORTED_KEYWORDS = {"pattern", "const", "allOf", "minLength", "maxLength"}


class RequestBody(pydantic.BaseModel, extra="forbid"):
    contents: list[sdk.Content]
    systemInstruction: sdk.Content | None = None
    tools: list[sdk.Tool] = []
    toolConfig: sdk.ToolConfig | None = None
    generationConfig: sdk.GenerationConfig | None = None


def parse_metadata(request):
    request.key = request.headers.get("x-goog-api-key", "")
    request.model = request.path.rpartition("/")[2].partition(":")[0]
    request.streamed = request.path.endswith(":streamGenerateContent")


def validate_request(request):
    body = request.body
    require_condition(
        re.fullmatch(r"/v1beta/models/[^/]+:(streamG|g)enerateContent", request.path), "Unknown path.", status=404
    )
    require_condition(request.query == ({"alt": "sse"} if request.streamed else {}), "Unexpected query.")
    try:
        RequestBody.model_validate_json(orjson.dumps(body))
    except pydantic.ValidationError as validation_error:
        raise RequestRejectedError(f"Invalid JSON payload received: {str(validation_error)[:500]}") from None
    _check_config(request, body.get("generationConfig", {}))
    require_condition(
        "tools" in body or "toolConfig" not in body, "Function calling config is set without declarations."
    )
    for tool in body.get("tools", ()):
        for entry in tool["functionDeclarations"]:
            require_condition(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}", entry["name"]), "Invalid function name.")
            require_condition(not {"parameters", "parametersJsonSchema"} <= entry.keys(), "Set only one schema.")
    _check_history(request, body["contents"])


def _check_config(request, config):
    require_condition(
        not config.keys() & {"presencePenalty", "frequencyPenalty"}, "Penalty is not enabled for this model."
    )
    require_condition(len(config.get("stopSequences", ())) <= 5, "At most 5 stop sequences.")
    thinking = config.get("thinkingConfig", {})
    require_condition(
        not (thinking and matches_model(request, r"gemini-2\.0")), "Thinking is not supported by this model."
    )
    require_condition(not {"thinkingLevel", "thinkingBudget"} <= thinking.keys(), "Set a level or a budget.")
    require_condition(
        thinking.get("thinkingLevel") != "MINIMAL" or matches_model(request, HAS_MINIMAL_THINKING),
        "Unsupported thinking level.",
    )
    require_condition(
        thinking.get("thinkingBudget") != 0 or matches_model(request, CAN_DISABLE_THINKING), "Budget 0 is invalid."
    )
    if "responseMimeType" in config:
        require_condition(
            not ("tools" in request.body and matches_model(request, "gemini-2")), "JSON with tools is unsupported."
        )
    for node in iter_subschemas(config.get("responseJsonSchema", {})):
        require_condition(not node.keys() & UNSUPPORTED_KEYWORDS, "Unsupported schema keyword.")
        require_condition("$ref" not in node or len(node) == 1, "A $ref may have no other keyword beside it.")


def _check_history(request, contents):
    require_condition(contents, "contents is not specified")
    calls, previous_role = [], None
    for content in contents:
        parts = content["parts"]
        require_condition(parts and content["role"] in ("user", "model"), "A content needs parts and a valid role.")
        require_condition(all(part.get("text") != "" for part in parts), "A part must not be empty.")
        results = [part["functionResponse"] for part in parts if "functionResponse" in part]
        ids_and_names = [[(entry.get("id"), entry["name"]) for entry in side] for side in (results, calls)]
        require_condition(
            ids_and_names[0] == ids_and_names[1],
            "The number of function response parts must equal that of the call turn.",
        )
        require_condition(not any(_has_ref(entry["response"]) for entry in results), "A referenced name was not found.")
        call_parts = [part for part in parts if "functionCall" in part]
        if call_parts:
            require_condition(
                previous_role == "user", "A function call turn must come after a user or function response turn."
            )
            call = call_parts[0]["functionCall"]
            valid_signatures = (
                "skip_thought_signature_validator",
                compute_signature(request, call["name"], call["args"]),
            )
            signature = call_parts[0].get("thoughtSignature")
            require_condition(
                signature or matches_model(request, r"gemini-2\.0"), "Function call is missing a thought_signature."
            )
            require_condition(signature in (None, *valid_signatures), "Corrupted thought signature.")
        calls, previous_role = [part["functionCall"] for part in call_parts], content["role"]
    require_condition(not calls, "The number of function response parts must equal that of the call turn.")


def _has_ref(value):
    if isinstance(value, dict):
        return "$ref" in value or any(map(_has_ref, value.values()))
    return isinstance(value, list) and any(map(_has_ref, value))


def build_error(error_response):
    details = error_response.details or ([{"reason": error_response.code}] if error_response.code else [])
    status = STATUSES.get(error_response.status, "INTERNAL")
    return {
        "error": {
            "code": error_response.status,
            "status": status,
            "message": error_response.message,
            "details": details,
        }
    }


def build_error_events(error_response):
    return [build_error(error_response)]


def build_invalid_key_error(key):
    return ErrorResponse(400, "API key not valid. Please pass a valid API key.", "API_KEY_INVALID")


def build_model_list(request, models):
    """Return a page of two models, regardless of the requested page size."""
    start = int(request.query.get("pageToken", 0))
    metadata = {
        "inputTokenLimit": 200_000,
        "outputTokenLimit": 64_000,
        "supportedGenerationMethods": ["generateContent"],
    }
    page = {"models": [{"name": f"models/{model}", **metadata} for model in models[start : start + 2]]}
    return page | ({"nextPageToken": str(start + 2)} if start + 2 < len(models) else {})


def build_embeddings(request):
    """Return vectors whose first element is the length of the input."""
    vectors = []
    for entry in request.body["requests"]:
        require_condition(entry["model"] == f"models/{request.model}", "The model must match the path.")
        text = sdk.Content.model_validate(entry["content"]).parts[0].text
        vectors.append({"values": [float(len(text)), 0.5, 0.25][: entry.get("outputDimensionality", 3)]})
    return {"embeddings": vectors}


def build_unary_response(request, completion):
    parts = [{"text": completion.thinking, "thought": True}] if completion.thinking else []
    parts += [{"text": completion.text}] if completion.text else []
    return _build_response(
        request,
        parts + _build_call_parts(request, completion),
        _build_usage(completion.tokens),
        FINISH_REASONS.get(completion.finish, completion.finish),
    )


def build_stream_events(request, completion):
    usage = _build_usage(completion.tokens)
    # The prompt's counts come early, and the last chunk leaves one of them out.
    prompt_usage = {name: usage[name] for name in ("promptTokenCount", "cachedContentTokenCount") if name in usage}
    parts = [{"text": fragment, "thought": True} for fragment in split_text(completion.thinking)] + [
        {"text": entry} for entry in completion.text_fragments
    ]
    leading_events = [_build_response(request, [], prompt_usage)] + [
        _build_response(request, [part], prompt_usage) for part in parts
    ]
    usage.pop("cachedContentTokenCount", None)
    last = _build_response(
        request,
        _build_call_parts(request, completion) or [{"text": ""}],
        usage,
        FINISH_REASONS.get(completion.finish, completion.finish),
    )
    return leading_events, [last]


def _build_call_parts(request, completion):
    parts = [
        {"functionCall": {"name": call.name, "args": call.arguments} | ({"id": call.id} if call.id else {})}
        for call in completion.calls
    ]
    for part, call in zip(parts[:1], completion.calls, strict=False):
        part["thoughtSignature"] = compute_signature(request, call.name, call.arguments)
    return parts


def _build_usage(tokens):
    if tokens is None:
        return {}
    return {
        "promptTokenCount": tokens.input,
        "cachedContentTokenCount": tokens.cache_read,
        "candidatesTokenCount": tokens.output - tokens.reasoning,
        "thoughtsTokenCount": tokens.reasoning,
        "totalTokenCount": tokens.input + tokens.output,
    }


def _build_response(request, parts, usage, finish=None):
    candidate = {"content": {"role": "model", "parts": parts}} | ({"finishReason": finish} if finish else {})
    response = {"candidates": [candidate], "usageMetadata": dict(usage), "modelVersion": request.model}
    sdk.GenerateContentResponse.model_validate_json(orjson.dumps(response))
    return response
