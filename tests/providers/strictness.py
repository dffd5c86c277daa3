"""Request validation shared by the four fake providers."""

import hashlib
import re
from functools import cache

import jsonschema_rs
import orjson
import pydantic

from tests.providers.script import ErrorResponse


class RequestRejectedError(Exception):
    def __init__(self, message, status=400, code=None):
        super().__init__(message)
        self.response = ErrorResponse(status, message, code)


def require_condition(condition, message, **details):
    if not condition:
        raise RequestRejectedError(message, **details)


def matches_model(request, pattern):
    return re.match(pattern, request.model) is not None


def check_params(params_type, body):
    """Validate `body` against an SDK's TypedDict `params_type`, allowing no unknown field at any depth."""
    validator = _build_validator(params_type)
    if not validator.is_valid(body):
        error = next(validator.iter_errors(body))
        raise RequestRejectedError(f"{'.'.join(map(str, error.instance_path))}: {error.message[:500]}")


@cache
def _build_validator(params_type):
    schema = pydantic.TypeAdapter(params_type).json_schema()
    for node in [schema, *schema.get("$defs", {}).values()]:
        if "properties" in node:
            node.setdefault("additionalProperties", False)
    return jsonschema_rs.validator_for(schema)


@cache
def get_type_adapter(response_type):
    return pydantic.TypeAdapter(response_type)


def compute_signature(request, *content):
    """Return an opaque signature that is valid only for the request's key and this `content`."""
    return hashlib.sha256(orjson.dumps([request.key, *content])).hexdigest()


def iter_subschemas(schema):
    """Yield `schema` and every schema nested in it."""
    yield schema
    children = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    children += [*schema.get("anyOf", ()), *schema.get("allOf", ()), schema.get("items")]
    for child in children:
        if isinstance(child, dict):
            yield from iter_subschemas(child)


def check_tool_schema_root(schema):
    """OpenAI and Anthropic both require a plain object at the root of a tool's schema."""
    is_plain = schema.get("type") == "object" and not schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "not"}
    require_condition(is_plain, "A tool schema does not support oneOf, allOf, or anyOf at the top level.")
