"""The gRPC ingress."""

from collections.abc import AsyncGenerator
from functools import partial

from steproute.router.v1 import router_pb2 as pb
from steproute_services.classification.sample import estimate_tokens
from steproute_services.common.conversation import join_text
from steproute_services.common.ids import generate_id
from steproute_services.events.log import EventLog
from steproute_services.mesh.access import Caller
from steproute_services.mesh.node import Node
from steproute_services.router.call import GRPC_INGRESS
from steproute_services.router.console.routes import build_console_routes
from steproute_services.router.http.metrics import serve_metrics
from steproute_services.router.http.transport.server import serve_http
from steproute_services.router.pipeline import Pipeline
from steproute_services.router.prompt_optimizer import optimize_prompt_async
from steproute_services.router.rpc_proxy import forward_public_rpcs


class RouterService:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline

    async def Route(self, request: pb.RouteRequest, caller: Caller) -> pb.RouteResponse:
        answer, routing = await self._pipeline.route(caller, request, generate_id("call"), GRPC_INGRESS)
        return pb.RouteResponse(answer=answer, routing=routing, text=join_text(answer.parts[:]))

    def RouteStream(self, request: pb.RouteStreamRequest, caller: Caller) -> AsyncGenerator[pb.RouteStreamResponse]:
        return self._pipeline.stream(caller, request, generate_id("call"), GRPC_INGRESS)

    async def Decide(self, request: pb.DecideRequest, caller: Caller) -> pb.DecideResponse:
        return await self._pipeline.decide(caller, request)

    async def ReportOutcome(self, request: pb.ReportOutcomeRequest, caller: Caller) -> pb.ReportOutcomeResponse:
        await self._pipeline.report_outcomes(caller, request.outcomes)
        return pb.ReportOutcomeResponse()

    async def Optimize(self, request: pb.OptimizeRequest, caller: Caller) -> pb.OptimizeResponse:
        prompt = await optimize_prompt_async(request.prompt)
        original_tokens = estimate_tokens(request.prompt)
        saved_tokens = max(original_tokens - estimate_tokens(prompt), 0)
        return pb.OptimizeResponse(prompt=prompt, original_tokens=original_tokens, saved_tokens=saved_tokens)


async def start(node: Node) -> RouterService:
    pipeline = await Pipeline.open(node)
    forward_public_rpcs(node)
    metrics = partial(serve_metrics, node, pipeline, await node.get_shared(EventLog.open))
    await serve_http(node, pipeline, {("GET", "/metrics"): metrics, **build_console_routes(node)})
    return RouterService(pipeline)
