"""Decompression of a request body by its `Content-Encoding`, within the size limit."""

import zlib
from collections.abc import Callable
from compression import zstd
from functools import partial
from typing import Protocol

import brotli

from steproute.common.v1.errors_pb2 import ERROR_REASON_REQUEST_TOO_LARGE
from steproute_services.common.errors import SteprouteError, build_invalid_request_error
from steproute_services.mesh.settings import MAX_REQUEST_BYTES

MAX_CODINGS = 2
MAX_MEMBERS = 16


class _Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...

    @property
    def unused_data(self) -> bytes: ...

    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


class _BrotliDecompressor:
    unused_data = b""

    def __init__(self) -> None:
        self._decompressor = brotli.Decompressor()

    @property
    def eof(self) -> bool:
        return bool(self._decompressor.is_finished())

    def decompress(self, data: bytes, max_length: int, /) -> bytes:
        return bytes(self._decompressor.process(data, output_buffer_limit=max_length))


_create_gzip_decompressor = partial(zlib.decompressobj, wbits=16 + zlib.MAX_WBITS)
DECOMPRESSOR_FACTORIES: dict[str, Callable[[], _Decompressor]] = {
    "gzip": _create_gzip_decompressor,
    "x-gzip": _create_gzip_decompressor,
    "deflate": zlib.decompressobj,
    "br": _BrotliDecompressor,
    "zstd": zstd.ZstdDecompressor,
}


def decompress_body(body: bytes, content_encoding: str) -> bytes:
    """Undo the codings in `content_encoding`. Decompression stops as soon as the output exceeds the size limit."""
    names = [name.strip() for name in content_encoding.lower().split(",")]
    codings = [name for name in names if name not in ("", "identity")]
    if len(codings) > MAX_CODINGS or not DECOMPRESSOR_FACTORIES.keys() >= set(codings):
        raise build_invalid_request_error(
            f"Content-Encoding {content_encoding[:40]!r} is not supported; "
            f"use at most {MAX_CODINGS} of {', '.join(DECOMPRESSOR_FACTORIES)}."
        )
    for coding in reversed(codings):
        try:
            body = _decompress_members(body, DECOMPRESSOR_FACTORIES[coding])
        except (ValueError, zlib.error, zstd.ZstdError, brotli.error) as error:
            raise build_invalid_request_error(f"The body is not valid {coding} data: {error}.") from None
    return body


def _decompress_members(data: bytes, create_decompressor: Callable[[], _Decompressor]) -> bytes:
    """Decompress `data`, which gzip and zstd allow to be several concatenated members."""
    output = b""
    for _ in range(MAX_MEMBERS):
        decompressor = create_decompressor()
        output += decompressor.decompress(data, MAX_REQUEST_BYTES + 1 - len(output))
        if len(output) > MAX_REQUEST_BYTES:
            message = f"A request may be at most {MAX_REQUEST_BYTES >> 20} MB after decompression."
            raise SteprouteError(ERROR_REASON_REQUEST_TOO_LARGE, message)
        if not decompressor.eof:
            raise ValueError("it is truncated")
        if not (data := decompressor.unused_data):
            return output
    raise ValueError(f"it has more than {MAX_MEMBERS} members")
