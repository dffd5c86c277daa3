"""`GET /metrics`."""

import hmac

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from steproute.common.v1.access_pb2 import ACCESS_OPERATOR
from steproute_services.events.log import EventLog
from steproute_services.mesh.node import Node
from steproute_services.router.http.requests import get_credential
from steproute_services.router.http.transport.context import HttpContext
from steproute_services.router.pipeline import Pipeline


async def serve_metrics(node: Node, pipeline: Pipeline, log: EventLog, context: HttpContext) -> None:
    """Respond with Prometheus metrics. They span workspaces, so this requires an operator key or the metrics token."""
    credential = get_credential(context)
    token = node.settings.metrics_token
    if not (token and hmac.compare_digest(credential.encode(), f"Bearer {token}".encode())):
        node.authenticator.authenticate(credential).require_access(ACCESS_OPERATOR)
    gauges = {
        ("steproute_ready", "Whether this router accepts calls."): pipeline.is_ready(),
        ("steproute_open_calls", "Calls in progress."): pipeline.open_call_count,
        ("steproute_event_backlog_bytes", "Events that wait in the local log."): log.backlog_bytes,
        ("steproute_event_backlog_seconds", "Age of the oldest event in the local log."): log.backlog_seconds,
        ("steproute_config_version", "The configuration in effect."): node.snapshots.current.version,
    }
    context.send_response(200, [("content-type", CONTENT_TYPE_PLAIN_0_0_4)], pipeline.metrics.render_exposition(gauges))
