"""An incremental parser of AWS event streams, which Bedrock sends instead of server-sent events."""

import struct
from binascii import a2b_base64
from collections.abc import Iterator
from zlib import crc32

import orjson

from steproute_services.wire.egress.errors import ErrorCause, ProviderError, parse_in_band_error

# The frame length, the length of the headers, and the checksum of those two.
PRELUDE = struct.Struct(">III")
CHECKSUM_BYTES = 4
# The size of each fixed-size header type. The other types, bytes and string, start with a 2-byte length.
VALUE_BYTES_BY_TYPE = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
STATUS_BY_EXCEPTION = {
    "validationexception": 400,
    "modeltimeoutexception": 408,
    "throttlingexception": 429,
    "serviceunavailableexception": 503,
}


class EventStreamParser:
    """Yields each event as JSON: the wrapped event of an InvokeModel `chunk`, or else `{event_type: payload}`."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """Yield the events that `chunk` completes. Raise `ProviderError` on reaching an error frame."""
        buffer = self._buffer
        buffer += chunk
        while len(buffer) >= PRELUDE.size:
            frame_length, headers_length, prelude_checksum = PRELUDE.unpack_from(buffer)
            if crc32(buffer[:8]) != prelude_checksum or frame_length < PRELUDE.size + headers_length + CHECKSUM_BYTES:
                raise ValueError("an event stream frame has an invalid prelude")
            if len(buffer) < frame_length:
                return
            frame = bytes(buffer[: frame_length - CHECKSUM_BYTES])
            if crc32(frame) != int.from_bytes(buffer[len(frame) : frame_length]):
                raise ValueError("an event stream frame has an invalid checksum")
            del buffer[:frame_length]
            payload_start = PRELUDE.size + headers_length
            yield _decode_frame(_parse_headers(frame[PRELUDE.size : payload_start]), frame[payload_start:])

    def flush(self) -> list[bytes]:
        """Raise `ProviderError` if the stream ended inside a frame."""
        if self._buffer:
            raise ProviderError(ErrorCause.UNAVAILABLE, "the provider's stream closed inside a frame")
        return []


def _parse_headers(data: bytes) -> dict[bytes, bytes]:
    headers, offset = {}, 0
    while offset < len(data):
        type_offset = offset + 1 + data[offset]
        start, length = type_offset + 1, VALUE_BYTES_BY_TYPE.get(data[type_offset])
        if length is None:
            start, length = start + 2, int.from_bytes(data[start : start + 2])
        headers[data[offset + 1 : type_offset]] = data[start : start + length]
        offset = start + length
    return headers


def _decode_frame(headers: dict[bytes, bytes], payload: bytes) -> bytes:
    if headers[b":message-type"] == b"event":
        if (event_type := headers[b":event-type"]) == b"chunk":
            return a2b_base64(orjson.loads(payload)["bytes"])
        return b"{%b:%b}" % (orjson.dumps(event_type.decode()), payload)
    name = (headers.get(b":exception-type") or headers[b":error-code"]).decode()
    message = orjson.loads(payload).get("message") if payload else headers.get(b":error-message", b"").decode()
    raise parse_in_band_error({"code": STATUS_BY_EXCEPTION.get(name.lower(), 500), "message": f"{name}: {message}"})
