"""Tracking of open requests: admission, detection of disconnected or stalled clients, and draining."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from granian.rsgi import HTTPProtocol, Scope

from steproute_services.common.errors import build_overloaded_error
from steproute_services.mesh.settings import MAX_BYTES_IN_FLIGHT, STALL_TIMEOUT_SECONDS
from steproute_services.router.http.errors import send_error
from steproute_services.router.http.transport.context import ByteQuota, HttpContext

MAX_OPEN_REQUESTS = 8192
# A body this small is read on granian's thread, so that the loop wakes once for the whole request.
SMALL_BODY_BYTES = 256 * 1024
TICK_SECONDS = 0.1
KEEP_ALIVE_SECONDS = 15
KEEP_ALIVE = b": keep-alive\n\n"


class RequestTracker:
    """Tracks open requests with one shared tick: a per-request timer and disconnect watch cost more than parsing."""

    def __init__(self, handler: Callable[[HttpContext], Awaitable[None]]) -> None:
        self._handler = handler
        self._loop = asyncio.get_running_loop()
        self._quota = ByteQuota(MAX_BYTES_IN_FLIGHT)
        self._open_requests: set[HttpContext] = set()
        self._uploads: dict[HttpContext, Callable[[], None] | None] = {}
        """Requests whose small body is still arriving, each with the callback that aborts the read."""

    def admit(self, protocol: HTTPProtocol, scope: Scope) -> None:
        """Start a request, or reject it at `MAX_OPEN_REQUESTS`. Runs on granian's thread."""
        context = HttpContext(protocol, scope, self._quota)
        size = context.content_length
        if len(self._open_requests) + len(self._uploads) >= MAX_OPEN_REQUESTS:
            send_error(
                context,
                build_overloaded_error(f"This router has {MAX_OPEN_REQUESTS} requests open; try again shortly."),
            )
        elif size and size <= SMALL_BODY_BYTES and context.try_reserve_bytes(size):
            context.stalled_ticks = 0
            self._uploads[context] = protocol.read(
                partial(self._on_upload_complete, context), partial(self._abort_upload, context)
            )
        else:
            self._loop.call_soon_threadsafe(self._start_handler, context)

    def _on_upload_complete(self, context: HttpContext, body: bytes) -> None:
        """Schedule the handler once a small body has arrived. Runs on granian's thread."""
        if self._uploads.pop(context, None):
            context.body, context.is_body_read = body, True
            self._loop.call_soon_threadsafe(self._start_handler, context)

    def _abort_upload(self, upload: HttpContext) -> None:
        """Respond 408 and close `upload`. Runs on either thread: the one that pops it from `_uploads` owns it."""
        if abort := self._uploads.pop(upload, None):
            abort()
            upload.send_response(408, [("connection", "close")], b"")
            upload.close()

    def _start_handler(self, context: HttpContext) -> None:
        self._open_requests.add(context)
        context.stalled_ticks = None
        context.task = self._loop.create_task(self._run_handler(context))

    async def _run_handler(self, context: HttpContext) -> None:
        try:
            await self._handler(context)
        finally:
            self._open_requests.discard(context)
            context.close()

    async def monitor_requests(self) -> None:
        while True:
            open_at_last_tick = self._open_requests.copy()
            await asyncio.sleep(TICK_SECONDS)
            for context in list(self._uploads):
                if _advance_stall_timer(context):
                    self._abort_upload(context)
            for context in self._open_requests & open_at_last_tick:
                self._check_request(context)

    def _check_request(self, context: HttpContext) -> None:
        """Watch for a disconnect, cancel the request if it has stalled, and send a keep-alive on an idle stream."""
        if context.cancel_disconnect_watch is None:
            context.cancel_disconnect_watch = context.protocol.watch(partial(self._on_disconnect, context))
        if _advance_stall_timer(context):
            _cancel_request(context)
        elif context.writer and context.stalled_ticks is None:
            context.idle_ticks += 1
            if context.idle_ticks * TICK_SECONDS >= KEEP_ALIVE_SECONDS:
                context.idle_ticks = 0
                if abort := context.writer.write_bytes(KEEP_ALIVE, _ignore_result, _ignore_result):
                    abort()

    def _on_disconnect(self, context: HttpContext) -> None:
        """Schedule cancellation of the request. Runs on granian's thread."""
        self._loop.call_soon_threadsafe(_cancel_request, context)

    async def drain(self, grace_seconds: float) -> None:
        """Wait up to `grace_seconds` for open requests to end, then cancel the rest."""
        deadline = self._loop.time() + grace_seconds
        while (self._open_requests or self._uploads) and self._loop.time() < deadline:  # noqa: ASYNC110 (two threads end them)
            await asyncio.sleep(TICK_SECONDS / 10)
        for upload in list(self._uploads):
            self._abort_upload(upload)
        tasks = [context.task for context in self._open_requests if context.task]
        for context in self._open_requests:
            _cancel_request(context)
        if tasks:
            await asyncio.wait(tasks)


def _advance_stall_timer(context: HttpContext) -> bool:
    """Count one tick of waiting for the client, and return whether the wait has reached `STALL_SECONDS`."""
    ticks = context.stalled_ticks
    if ticks is None:
        return False
    context.stalled_ticks = ticks + 1
    return ticks * TICK_SECONDS >= STALL_TIMEOUT_SECONDS


def _cancel_request(context: HttpContext) -> None:
    """Cancel the handler, and abort its stream or send an error, so that a truncated response never looks complete."""
    if context.task is None or context.task.cancelling():
        return
    if context.writer:
        context.writer.abort()
    else:
        send_error(
            context, build_overloaded_error("The request was cancelled: the client stalled, or the router is stopping.")
        )
    context.task.cancel()


def _ignore_result() -> None:
    pass
