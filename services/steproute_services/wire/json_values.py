"""Helpers for JSON values and image URLs that all formats use."""

from typing import Any

import orjson

from steproute.common.v1.conversation_pb2 import Image, ToolCall
from steproute_services.common.errors import build_invalid_request_error

Json = dict[str, Any]


def dump_json(value: object) -> str:
    return orjson.dumps(value).decode()


def parse_json_object(text: str, field_name: str) -> Json:
    """Parse `text` as a JSON object, or raise INVALID_REQUEST with a message that names `field_name`."""
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise build_invalid_request_error(f"{field_name} is not JSON: {error}.") from None
    if not isinstance(value, dict):
        raise build_invalid_request_error(f"{field_name} must be a JSON object.")
    return value


def try_parse_json_object(text: str) -> Json | None:
    """Return the JSON object in `text`, or None if `text` is invalid JSON or another type."""
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError:
        return None
    return value if type(value) is dict else None


def build_tool_call_key(call: ToolCall) -> str:
    """Return the id, name and canonical arguments of `call`, for use in a storage key.

    Providers reuse ids such as `call_0`, and clients reformat the arguments' JSON.
    """
    arguments = call.arguments_json or "{}"
    try:
        canonical = orjson.dumps(orjson.loads(arguments), option=orjson.OPT_SORT_KEYS).decode()
    except orjson.JSONDecodeError, orjson.JSONEncodeError:
        canonical = arguments
    return f"{call.id}\0{call.name}\0{canonical}"


def is_http_url(url: str) -> bool:
    return url[:8].lower().startswith(("https://", "http://"))


def build_image_url(image: Image) -> str:
    """Return the URL of `image`, or a `data:` URL if it is inline."""
    return image.url or f"data:{image.media_type};base64,{image.base64}"
