"""What OpenAI's two formats share."""

import base64
import re
import struct
import uuid

import orjson
from openai.types import CreateEmbeddingResponse, Model
from openai.types.embedding_create_params import EmbeddingCreateParams

from tests.providers.script import ErrorResponse
from tests.providers.strictness import (
    check_params,
    check_tool_schema_root,
    iter_subschemas,
    matches_model,
    require_condition,
)

ALWAYS_THINKS = r"gpt-6(\.\d)?-astra|gpt-6\.\d-sol|gpt-5\.\d-pro"
THINKS_BY_DEFAULT = r"gpt-6|gpt-5\.[56]|gpt-5\.\d-pro"
SAMPLING = {"temperature", "top_p", "presence_penalty", "frequency_penalty", "logit_bias", "logprobs"}
ERROR_TYPES = {401: "authentication_error", 429: "rate_limit_error"}


def parse_metadata(request):
    request.key = request.headers.get("authorization", "").removeprefix("Bearer ")
    request.model, request.streamed = request.body.get("model", ""), bool(request.body.get("stream"))


def build_error(error_response):
    kind = ERROR_TYPES.get(
        error_response.status, "invalid_request_error" if error_response.status < 500 else "server_error"
    )
    return {"error": {"message": error_response.message, "type": kind, "code": error_response.code, "param": None}}


def build_invalid_key_error(key):
    return ErrorResponse(401, f"Incorrect API key provided: {key}.", "invalid_api_key")


def build_model_list(request, models):
    data = [{"id": model, "object": "model", "created": 1, "owned_by": "system"} for model in models]
    for entry in data:
        Model.model_validate(entry)
    return {"object": "list", "data": data}


def build_embeddings(request):
    """Return vectors whose first element is the length of the input."""
    body = request.body
    check_params(EmbeddingCreateParams, body)
    inputs = body["input"] if isinstance(body["input"], list) else [body["input"]]
    vectors = [[float(len(entry)), 0.5, 0.25][: body.get("dimensions", 3)] for entry in inputs]
    data = [{"object": "embedding", "index": index, "embedding": entry} for index, entry in enumerate(vectors)]
    usage = {"prompt_tokens": 7, "total_tokens": 7}
    response = {"object": "list", "model": request.model, "data": data, "usage": usage}
    CreateEmbeddingResponse.model_validate(response)
    for entry in data if body.get("encoding_format") == "base64" else ():
        entry["embedding"] = base64.b64encode(struct.pack(f"<{len(entry['embedding'])}f", *entry["embedding"])).decode()
    return response


def get_or_create_call_id(call):
    return call.id or f"call_{uuid.uuid4().hex[:24]}"


def check_effort(request, effort):
    """Validate `effort` for the request's model, and return whether the model will reason."""
    if not matches_model(request, "gpt-"):
        return False
    error_message = f"Unsupported value: 'reasoning_effort' does not support '{effort}' with this model."
    require_condition(not (effort and matches_model(request, "gpt-4")), error_message)
    require_condition(not (effort == "none" and matches_model(request, ALWAYS_THINKS)), error_message)
    require_condition(not (effort == "low" and matches_model(request, r"gpt-5\.\d-pro")), error_message)
    require_condition(effort != "minimal", error_message)
    is_thinking = effort != "none" if effort else matches_model(request, THINKS_BY_DEFAULT)
    require_condition(
        not (is_thinking and SAMPLING & request.body.keys()), "Unsupported parameter: sampling while reasoning."
    )
    return is_thinking


def check_function(function):
    require_condition(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", function["name"]), "Invalid function name.")
    if schema := function.get("parameters"):
        check_tool_schema_root(schema)
        arrays = [node for node in iter_subschemas(schema) if node.get("type") == "array"]
        require_condition(all("items" in node for node in arrays), "Invalid schema: array schema missing items.")
    if function.get("strict"):
        check_strict(function["parameters"])


def check_strict(schema):
    require_condition(schema.get("type") == "object", "Invalid schema: the root must be an object.")
    for node in iter_subschemas(schema):
        require_condition(
            not node.keys() & {"oneOf", "uniqueItems", "patternProperties"}, "Invalid schema: keyword not permitted."
        )
        if node.get("type") == "object":
            require_condition(
                node.get("additionalProperties") is False, "Invalid schema: additionalProperties must be false."
            )
            require_condition(
                set(node.get("required", ())) == set(node.get("properties", ())), "Invalid schema: all are required."
            )


def check_format(output, messages):
    if output.get("type") == "json_object":
        require_condition(b"json" in orjson.dumps(messages).lower(), "Messages must contain the word 'json'.")
    format_fields = output.get("json_schema", output)
    if format_fields.get("strict"):
        check_strict(format_fields["schema"])
