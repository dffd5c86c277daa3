"""One HTTP request and its response, over granian's callback protocol."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import orjson
from granian.rsgi import HTTPProtocol, Scope

from steproute.common.v1.errors_pb2 import ERROR_REASON_REQUEST_TOO_LARGE
from steproute_services.common.errors import SteprouteError, build_overloaded_error
from steproute_services.mesh.settings import MAX_REQUEST_BYTES
from steproute_services.router.http.transport.content_coding import decompress_body

LINGER_SECONDS = 5

Headers = list[tuple[str, str]]
JSON_CONTENT_TYPE = ("content-type", "application/json")
EVENT_STREAM_HEADERS = [
    ("content-type", "text/event-stream"),
    ("cache-control", "no-cache"),
    ("x-accel-buffering", "no"),
]


class ClientDisconnected(asyncio.CancelledError):
    """The connection was lost. It is a cancellation, so `except Exception` does not catch it."""


class ByteQuota:
    """Limits the total bytes of request bodies in memory. Shared by granian's thread and the event loop."""

    def __init__(self, limit: int) -> None:
        self._available_bytes = limit
        self._lock = threading.Lock()

    def try_acquire(self, size: int) -> bool:
        with self._lock:
            if size > self._available_bytes:
                return False
            self._available_bytes -= size
            return True

    def release(self, size: int) -> None:
        with self._lock:
            self._available_bytes += size


class HttpContext:
    __slots__ = (
        "_quota",
        "_reader",
        "body",
        "call_id",
        "cancel_disconnect_watch",
        "content_length",
        "headers",
        "idle_ticks",
        "is_body_read",
        "method",
        "path",
        "protocol",
        "reserved_bytes",
        "scope",
        "stalled_ticks",
        "task",
        "writer",
    )

    def __init__(self, protocol: HTTPProtocol, scope: Scope, quota: ByteQuota) -> None:
        self.protocol = protocol
        self.scope = scope
        self.method = scope.method
        self.path = scope.path
        self.headers = _merge_headers(scope.headers.items())
        """By lower-case name. Granian leaves out values that are not ASCII."""
        length = self.headers.get("content-length", "")
        self.content_length = int(length) if length.isdigit() and "transfer-encoding" not in self.headers else None
        self.body: bytes | None = None
        """A small body, read before the handler starts. `read_body` reads larger ones."""
        self.is_body_read = False
        self.call_id = ""
        """Sent as a header in an error response."""
        self.reserved_bytes = 0
        self.task: asyncio.Task[None] | None = None
        self.cancel_disconnect_watch: Callable[[], None] | None = None
        self.writer: Any = None
        self.stalled_ticks: int | None = None
        """Ticks for which a read or write has waited for the client; `None` if none is pending."""
        self.idle_ticks = 0
        self._quota = quota
        self._reader: Any = None

    def try_reserve_bytes(self, size: int) -> bool:
        is_reserved = self._quota.try_acquire(size)
        if is_reserved:
            self.reserved_bytes += size
        return is_reserved

    async def read_body(self) -> bytes:
        """Return the decompressed body, up to `MAX_REQUEST_BYTES`. Authenticate first: this may buffer as much."""
        body, self.body = self.body, None
        if body is None:
            body = await self._read_large_body()
        if content_encoding := self.headers.get("content-encoding"):
            body = await asyncio.to_thread(decompress_body, body, content_encoding)
            self._reserve_bytes(len(body))
        return body

    def _reserve_bytes(self, size: int) -> None:
        if not self.try_reserve_bytes(size):
            raise build_overloaded_error("The router's buffer for request bodies is full; try again shortly.")

    async def _read_large_body(self) -> bytes:
        chunks: list[bytes] = []
        size = 0
        while max(size, self.content_length or 0) <= MAX_REQUEST_BYTES:
            if self.is_body_read:
                return b"".join(chunks)
            chunks.append(chunk := await self._read_chunk())
            size += len(chunk)
            self._reserve_bytes(len(chunk))
        raise SteprouteError(ERROR_REASON_REQUEST_TOO_LARGE, f"A request may be at most {MAX_REQUEST_BYTES >> 20} MB.")

    async def discard_body(self) -> None:
        """Discard the unread body for up to `LINGER_SECONDS`: a client closed while writing loses the response."""
        with suppress(TimeoutError):
            async with asyncio.timeout(LINGER_SECONDS):
                while not self.is_body_read:
                    await self._read_chunk()

    def send_response(self, status: int, headers: Headers, body: bytes) -> None:
        self.protocol.write_bytes(status, headers, body)

    def send_json(self, value: object, status: int = 200) -> None:
        self.protocol.write_bytes(status, [JSON_CONTENT_TYPE], orjson.dumps(value))

    def open_stream(self, headers: Headers) -> None:
        self.writer = self.protocol.writer(200, [*EVENT_STREAM_HEADERS, *headers])

    async def send_chunk(self, data: bytes) -> None:
        """Write `data` to the open stream, waiting only under backpressure from the client."""
        self.idle_ticks = 0
        callbacks = _CallbackFuture()
        if abort := self.writer.write_bytes(data, callbacks.on_success, callbacks.on_failure):
            await self._wait_for_client(callbacks, abort)

    async def _read_chunk(self) -> bytes:
        self._reader = self._reader or self.protocol.reader()
        callbacks = _CallbackFuture()
        chunk, self.is_body_read = await self._wait_for_client(
            callbacks, self._reader.read(callbacks.on_success, callbacks.on_failure)
        )
        return bytes(chunk)

    async def _wait_for_client(self, callbacks: _CallbackFuture, abort: Callable[[], None]) -> Any:
        self.stalled_ticks = 0
        try:
            result = await callbacks.future
        except asyncio.CancelledError:
            abort()
            raise
        finally:
            self.stalled_ticks = None
        if result is None:
            raise ClientDisconnected
        return result

    def close(self) -> None:
        if self.cancel_disconnect_watch:
            self.cancel_disconnect_watch()
        # Granian ends a stream when its writer is freed.
        self.writer = self._reader = self.task = self.cancel_disconnect_watch = None
        self.protocol.close()
        self._quota.release(self.reserved_bytes)


class _CallbackFuture:
    """Passes a granian operation's result from its thread to `future` on the loop. A failure resolves to `None`."""

    __slots__ = ("future",)

    def __init__(self) -> None:
        self.future: asyncio.Future[tuple[Any, ...] | None] = asyncio.Future()

    def on_success(self, *result: Any) -> None:
        self.future.get_loop().call_soon_threadsafe(self._resolve, result)

    def on_failure(self) -> None:
        self.future.get_loop().call_soon_threadsafe(self._resolve, None)

    def _resolve(self, result: tuple[Any, ...] | None) -> None:
        if not self.future.done():
            self.future.set_result(result)


def _merge_headers(items: Headers) -> dict[str, str]:
    """Return `items` as a dict, joining the distinct values of a repeated header with commas."""
    headers = dict(items)
    if len(headers) < len(items):
        values: dict[str, dict[str, None]] = {}
        for name, value in items:
            values.setdefault(name, {})[value] = None
        return {name: ",".join(distinct) for name, distinct in values.items()}
    return headers
