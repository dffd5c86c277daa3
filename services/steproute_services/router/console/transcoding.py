"""Conversion between messages and proto3 JSON. It runs in pure Python, so large messages use a worker thread."""

import asyncio
import re
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import orjson
from google.protobuf import json_format
from google.protobuf.message import Message

from steproute_services.common.errors import build_invalid_request_error

# Converting this much takes a fraction of a millisecond.
MAX_INLINE_BYTES = 512

# One thread, so that any number of open consoles compete with routing as one.
_executor = ThreadPoolExecutor(1, "console-json")


async def parse_message(fields: object, message_type: type[Message]) -> Message:
    if type(fields) is not dict:
        raise build_invalid_request_error("The body must be a JSON object.")
    try:
        future = _executor.submit(json_format.ParseDict, fields, message_type())
        return await asyncio.wrap_future(future)
    except json_format.ParseError as error:
        # The library names every enclosing field; the innermost is the invalid one.
        cause = re.sub(r"(?:Failed to parse (\w+) field: )+", r"\1: ", str(error).splitlines()[0])[:300]
        raise build_invalid_request_error(f"The body is not a valid {message_type.DESCRIPTOR.name}: {cause}") from None


async def serialize_message(message: Message) -> bytes:
    if message.ByteSize() <= MAX_INLINE_BYTES:
        return orjson.dumps(_convert_to_dict(message))
    return await asyncio.wrap_future(_executor.submit(_serialize_incrementally, message))


def _convert_to_dict(message: Message) -> dict[str, Any]:
    return json_format.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )


def _serialize_incrementally(message: Message) -> bytes:
    """Serialize `message`, releasing the GIL per submessage so that the loop does not wait 5 ms at each system call."""
    time.sleep(0)
    if message.ByteSize() <= MAX_INLINE_BYTES or message.DESCRIPTOR.file.package == "google.protobuf":
        return orjson.dumps(_convert_to_dict(message))
    remainder = type(message)()
    remainder.CopyFrom(message)
    fragments: dict[str, object] = {}
    for field, value in message.ListFields():
        if field.message_type and not field.message_type.GetOptions().map_entry:
            converted = [
                orjson.Fragment(_serialize_incrementally(item)) for item in (value if field.is_repeated else [value])
            ]
            fragments[field.name] = converted if field.is_repeated else converted[0]
            remainder.ClearField(field.name)
    return orjson.dumps(_convert_to_dict(remainder) | fragments)
