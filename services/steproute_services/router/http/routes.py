"""The HTTP route table and request dispatch."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from steproute.common.v1.errors_pb2 import ERROR_REASON_NOT_FOUND
from steproute_services.common.enum_codec import format_suggestion
from steproute_services.common.errors import SteprouteError
from steproute_services.mesh.node import Node
from steproute_services.mesh.status import to_steproute_error
from steproute_services.router.http.errors import send_error
from steproute_services.router.http.history import ConversationStore
from steproute_services.router.http.inference import InferenceHandler
from steproute_services.router.http.ingresses import INGRESS_TYPES
from steproute_services.router.http.models import get_model, list_models
from steproute_services.router.http.outcomes import report_outcomes
from steproute_services.router.http.transport.context import HttpContext
from steproute_services.router.pipeline import Pipeline

Handler = Callable[[HttpContext], Awaitable[None]]
"""Sends a response on the context, or raises `SteprouteError`."""
Routes = Mapping[tuple[str, str], Handler]
"""Handlers by method and path. A path that ends in `/*` matches by prefix, and the longest match wins."""


async def build_api_routes(node: Node, pipeline: Pipeline) -> Routes:
    inference = InferenceHandler(node.authenticator, pipeline, await ConversationStore.open(node))
    routes: dict[tuple[str, str], Handler] = {}
    for ingress_type in INGRESS_TYPES:
        routes["POST", ingress_type.path] = partial(inference.handle_call, ingress_type)
        if ingress_type.token_count_path:
            routes["POST", ingress_type.token_count_path] = partial(inference.count_tokens, ingress_type)
    return routes | {
        ("POST", "/v1/outcomes"): partial(report_outcomes, node.authenticator, pipeline),
        ("GET", "/v1/models"): partial(list_models, node.authenticator),
        ("GET", "/v1/models/*"): partial(get_model, node.authenticator),
        ("GET", "/readyz"): partial(_serve_readiness, pipeline),
    }


async def dispatch_request(routes: Routes, context: HttpContext) -> None:
    """Run the handler for `context`. On an exception, send an error response, or abort a stream that has started."""
    try:
        await (routes.get((context.method, context.path)) or _find_fallback_handler(routes, context))(context)
    except Exception as exception:
        error = to_steproute_error(exception)
    else:
        return
    # Outside the `except`, whose traceback would keep a rejected body in memory.
    error.__traceback__ = None
    if context.writer:
        context.writer.abort()
    else:
        send_error(context, error)
        await context.discard_body()


def _find_fallback_handler(routes: Routes, context: HttpContext) -> Handler:
    """Match a HEAD request, a trailing slash or a `/*` route. Otherwise raise NOT_FOUND with a suggestion."""
    method, path = "GET" if context.method == "HEAD" else context.method, context.path
    if handler := routes.get((method, path.rstrip("/") or "/")):
        return handler
    wildcard_paths = [
        route_path
        for route_method, route_path in routes
        if route_method == method and route_path.endswith("/*") and path.startswith(route_path[:-1])
    ]
    if wildcard_paths:
        return routes[method, max(wildcard_paths, key=len)]
    allowed_methods = [route_method for route_method, route_path in routes if route_path == path]
    hint = (
        f"; use {allowed_methods[0]}."
        if allowed_methods
        else format_suggestion(path, [route_path for _, route_path in routes]) or "."
    )
    raise SteprouteError(ERROR_REASON_NOT_FOUND, f"Steproute has no {method} {path[:200]}{hint}")


async def _serve_readiness(pipeline: Pipeline, context: HttpContext) -> None:
    ready = pipeline.is_ready()
    context.send_json({"ready": ready}, 200 if ready else 503)
