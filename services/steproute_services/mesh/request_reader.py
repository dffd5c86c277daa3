"""Reading and parsing of gRPC requests with bounded memory."""

import asyncio
from typing import Any
from weakref import WeakValueDictionary

import grpc
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError, Message

from steproute.common.v1.errors_pb2 import ERROR_REASON_CANCELLED, ERROR_REASON_REQUEST_TOO_LARGE
from steproute_services.common.errors import SteprouteError, build_invalid_request_error
from steproute_services.common.timeout import Timeout
from steproute_services.mesh.methods import RpcMethod
from steproute_services.mesh.settings import STALL_TIMEOUT_SECONDS

MAX_CONCURRENT_READS = 8
# Two bytes can declare a field that takes a hundred once parsed.
MAX_FIELDS = 1_000_000
VARINT, FIXED_64, LENGTH_DELIMITED, FIXED_32 = 0, 1, 2, 5


class RequestReader:
    """Limits concurrent reads per connection, because gRPC reports a request's size only after buffering it.

    Flow control holds the other requests at the client. A slow connection does not delay any other.
    """

    def __init__(self) -> None:
        self._semaphores: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def read(self, context: grpc.aio.ServicerContext[Any, Any]) -> bytes:
        """Return the call's serialized request. Raise CANCELLED if reading takes over `STALL_TIMEOUT_SECONDS`."""
        connection = context.peer()
        semaphore = self._semaphores.get(connection) or self._semaphores.setdefault(
            connection, asyncio.Semaphore(MAX_CONCURRENT_READS)
        )
        try:
            async with semaphore:
                with Timeout(STALL_TIMEOUT_SECONDS):
                    payload = await context.read()
        except TimeoutError:
            message = f"The request did not arrive within {STALL_TIMEOUT_SECONDS:g} s."
            raise SteprouteError(ERROR_REASON_CANCELLED, message) from None
        if not isinstance(payload, bytes):
            raise build_invalid_request_error("The client closed the stream without sending a request.")
        return payload


async def parse_request(method: RpcMethod, payload: bytes) -> Message:
    """Deserialize `payload` as the request of `method`, rejecting one with more than `MAX_FIELDS` fields."""
    request_type = method.descriptor.input_type
    try:
        if len(payload) > 2 * MAX_FIELDS and await asyncio.to_thread(_has_too_many_fields, payload, request_type):
            raise SteprouteError(ERROR_REASON_REQUEST_TOO_LARGE, f"A request may have at most {MAX_FIELDS:,} fields.")
        return method.request_type.FromString(payload)
    except DecodeError:
        raise build_invalid_request_error(f"The request is not a valid {request_type.full_name}.") from None


def _has_too_many_fields(payload: bytes, descriptor: Descriptor) -> bool:
    """Return whether `payload` has over `MAX_FIELDS` fields, nested ones included, without deserializing it."""
    offset, end = 0, len(payload)
    parents: list[tuple[Descriptor, int]] = []
    for _ in range(MAX_FIELDS + 1):
        while offset >= end:
            if not parents:
                return False
            descriptor, end = parents.pop()
        tag, offset = _read_varint(payload, offset)
        if (wire_type := tag & 7) == VARINT:
            _, offset = _read_varint(payload, offset)
        elif wire_type in (FIXED_32, FIXED_64):
            offset += 4 if wire_type == FIXED_32 else 8
        elif wire_type == LENGTH_DELIMITED:
            size, offset = _read_varint(payload, offset)
            field = descriptor.fields_by_number.get(tag >> 3 & 0x1FFFFFFF)
            if size and field and field.message_type:
                parents.append((descriptor, end))
                descriptor, end = field.message_type, offset + size
            else:
                offset += size
        else:
            raise DecodeError
    return True


def _read_varint(payload: bytes, offset: int) -> tuple[int, int]:
    """Return the varint at `offset` and the offset that follows it."""
    value = 0
    for index, byte in enumerate(payload[offset : offset + 10]):
        value |= (byte & 127) << 7 * index
        if byte < 128:
            return value, offset + index + 1
    raise DecodeError
