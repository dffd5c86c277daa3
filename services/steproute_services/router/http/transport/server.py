"""Granian's HTTP worker, embedded in the router's event loop beside the gRPC server."""

import asyncio
import errno
import socket
import sys
from contextlib import suppress
from functools import partial
from typing import Any

from granian import _granian
from granian.http import HTTP1Settings, HTTP2Settings

from steproute_services.common.errors import StartupError
from steproute_services.mesh.lifecycle import DRAIN_SECONDS
from steproute_services.mesh.node import Node
from steproute_services.mesh.settings import STALL_TIMEOUT_SECONDS
from steproute_services.router.http.routes import Routes, build_api_routes, dispatch_request
from steproute_services.router.http.transport.request_tracker import RequestTracker
from steproute_services.router.pipeline import Pipeline

LISTEN_BACKLOG = 2048
FLUSH_TIMEOUT_SECONDS = 2
# Longer than clients and load balancers keep an idle connection, so that they close it first and lose no request.
IDLE_TIMEOUT_MS = 120_000

# Granian's `Server` classes share a taken port, replace the logging configuration and wake the loop three times a
# request, so this module drives their worker itself. The worker's stubs do not describe it.
granian: Any = _granian

# The worker closes its socket when it stops, and a freed holder would close that descriptor again, after its reuse.
_socket_holders: list[object] = []


async def serve_http(node: Node, pipeline: Pipeline, extra_routes: Routes | None = None) -> None:
    """Start listening, until `node` drains. Raise `StartupError` if the port cannot be bound."""
    tracker = RequestTracker(
        partial(dispatch_request, {**await build_api_routes(node, pipeline), **(extra_routes or {})})
    )
    loop, tls = asyncio.get_running_loop(), node.settings.tls
    stop, stopped = granian.WorkerSignal(), asyncio.Event()
    stop.add_cb(partial(_set_event_threadsafe, loop, stopped))
    worker = granian.RSGIWorker(
        worker_id=1,
        sock=(None, _open_listener(node.settings.host, node.settings.http_port)),
        ipc=None,
        backpressure=(LISTEN_BACKLOG, 1000, 503),
        http_mode="1",
        http1_opts=HTTP1Settings(header_read_timeout=IDLE_TIMEOUT_MS),
        http2_opts=HTTP2Settings(),
        ssl_enabled=tls.cert is not None,
        ssl_cert=tls.cert and str(tls.cert),
        ssl_key=tls.key and str(tls.key),
        ssl_protocol_min="tls1.2",
    )
    worker.serve_async(granian.App(tracker.admit, None), loop, stop)
    node.start_background_job("http clients", tracker.monitor_requests)
    is_drained = False

    async def drain_requests(grace_seconds: float) -> None:
        nonlocal is_drained
        if is_drained:
            return
        is_drained = True
        stop.set()
        await tracker.drain(grace_seconds)
        with suppress(TimeoutError):
            await asyncio.wait_for(stopped.wait(), FLUSH_TIMEOUT_SECONDS)

    node.drain_callbacks.append(partial(drain_requests, DRAIN_SECONDS))
    # A start that fails later runs no drain.
    node.resources.push_async_callback(drain_requests, 0)


def _open_listener(host: str, port: int) -> object:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host.strip("[]"), port), family=family, backlog=LISTEN_BACKLOG)
    except OSError as error:
        cause = "the port is taken" if error.errno == errno.EADDRINUSE else error.strerror
        raise StartupError(f"Cannot listen for HTTP on {host}:{port}: {cause}.") from None
    # Connections inherit both options.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if sys.platform == "linux":
        # Granian cannot close a connection whose client has stopped reading; the kernel can.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(STALL_TIMEOUT_SECONDS * 1000))
        _socket_holders.append(granian.SocketHolder(listener.detach(), False, LISTEN_BACKLOG))
    else:
        _socket_holders.append(granian.SocketHolder(listener.detach(), False))
    return _socket_holders[-1]


def _set_event_threadsafe(loop: asyncio.AbstractEventLoop, event: asyncio.Event) -> None:
    with suppress(RuntimeError):  # the loop closed before a slow client finished
        loop.call_soon_threadsafe(event.set)
