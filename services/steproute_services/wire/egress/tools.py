"""A tool's schema and a call's arguments, in forms that every provider accepts."""

import orjson

from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.wire.json_values import Json, dump_json, parse_json_object, try_parse_json_object


def parse_tool_parameters(tool: pb.Tool) -> Json:
    """Return the tool's schema with `type` and `properties` defaulted, as some providers require both."""
    schema = parse_json_object(tool.parameters_json or "{}", f"The schema of tool {tool.name[:80]!r}")
    schema.setdefault("type", "object")
    schema.setdefault("properties", {})
    return schema


def encode_tool_arguments(call: pb.ToolCall) -> orjson.Fragment:
    """Return the arguments of `call` as a JSON object. Any other text is wrapped in `invalid_arguments`."""
    text = call.arguments_json or "{}"
    is_valid = try_parse_json_object(text) is not None
    # The text itself is sent, so that numbers keep every digit.
    return orjson.Fragment(text if is_valid else dump_json({"invalid_arguments": text}))
