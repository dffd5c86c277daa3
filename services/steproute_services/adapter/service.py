"""The adapter service."""

from collections.abc import AsyncGenerator
from time import monotonic

from steproute.adapter.v1 import adapter_pb2 as pb
from steproute.common.v1.conversation_pb2 import FINISH_REASON_STOP
from steproute.common.v1.routing_pb2 import Dispatched, Target
from steproute_services.adapter.catalogue import fetch_model_list
from steproute_services.adapter.connection import ProviderConnection
from steproute_services.adapter.dispatch import Dispatch, DispatchResources
from steproute_services.adapter.endpoints import EndpointRegistry
from steproute_services.adapter.prompt_cache import PromptCache
from steproute_services.adapter.reasoning import ReasoningStore
from steproute_services.adapter.transport import PyqwestTransport
from steproute_services.mesh.access import Caller
from steproute_services.mesh.node import Node
from steproute_services.mesh.price_refresh import PriceRefresher


async def start(node: Node) -> AdapterService:
    transport = await node.resources.enter_async_context(PyqwestTransport())
    endpoints = EndpointRegistry(node.settings.sealing_key)
    node.resources.callback(endpoints.identities.close)
    resources = DispatchResources(transport, endpoints, await ReasoningStore.open(node), await PromptCache.open(node))
    # The adapter reads the catalogue when a provider reports another model than the requested one.
    (await node.get_shared(PriceRefresher.open)).start_refreshing()
    return AdapterService(node, resources)


class AdapterService:
    def __init__(self, node: Node, resources: DispatchResources) -> None:
        self._node = node
        self._resources = resources

    async def Dispatch(self, request: pb.DispatchRequest, caller: Caller) -> pb.DispatchResponse:
        view = await self._node.snapshots.get_workspace(request.workspace, request.config_version)
        response = pb.DispatchResponse()
        dispatch = Dispatch(self._resources, view, request, response.result, is_streamed=False)
        try:
            if attempt := await dispatch.run_chain():
                await dispatch.finish_attempt(attempt)
                answer, decoder = response.answer, attempt.decoder
                answer.parts.extend(decoder.collect_parts())
                answer.finish_reason, answer.stop_sequence = decoder.finish_reason, decoder.stop_sequence
            else:
                if not response.result.HasField("failure"):
                    response.answer.finish_reason = FINISH_REASON_STOP
                dispatch.write_continuation(response.continuation)
        finally:
            await dispatch.close()
        return response

    async def DispatchStream(
        self, request: pb.DispatchStreamRequest, caller: Caller
    ) -> AsyncGenerator[pb.DispatchStreamResponse]:
        view = await self._node.snapshots.get_workspace(request.dispatch.workspace, request.dispatch.config_version)
        result, event = Dispatched(), pb.DispatchStreamResponse()
        dispatch = Dispatch(self._resources, view, request.dispatch, result, is_streamed=True)
        try:
            if attempt := await dispatch.run_chain():
                dispatch.write_opening_event(attempt, event)
                decoder, sent_count = attempt.decoder, 0
                while not (decoder.has_ended or result.HasField("failure")):
                    if len(decoder.deltas) > sent_count:
                        event.deltas.extend(decoder.deltas[sent_count:])
                        sent_count = len(decoder.deltas)
                        yield event
                        event = pb.DispatchStreamResponse()
                    await dispatch.read_chunk(attempt)
                event.deltas.extend(decoder.deltas[sent_count:])
                if not result.HasField("failure"):
                    await dispatch.finish_attempt(attempt)
                    event.finish_reason, event.stop_sequence = decoder.finish_reason, decoder.stop_sequence
            else:
                if not result.HasField("failure"):
                    event.finish_reason = FINISH_REASON_STOP
                dispatch.write_continuation(event.continuation)
        finally:
            await dispatch.close()
        event.result.CopyFrom(result)
        yield event

    async def ListCatalogue(self, request: pb.ListCatalogueRequest, caller: Caller) -> pb.ListCatalogueResponse:
        provider, resources = request.provider, self._resources
        connection = ProviderConnection(provider, self._node.settings.sealing_key, resources.endpoints.identities)
        return pb.ListCatalogueResponse(models=await fetch_model_list(resources.transport, provider, connection))

    async def ListOpenBreakers(
        self, request: pb.ListOpenBreakersRequest, caller: Caller
    ) -> pb.ListOpenBreakersResponse:
        view, now = self._node.snapshots.current.get_workspace(request.workspace), monotonic()
        targets = {name: Target(model=name) for name, model in view.models.items() if not model.deployments}
        for name, model in view.models.items():
            targets |= {entry.name: Target(model=name, deployments=[entry.name]) for entry in model.deployments}
        return pb.ListOpenBreakersResponse(
            seconds_left={
                name: seconds
                for name, target in targets.items()
                if (seconds := self._resources.endpoints.get_endpoint(view, target, None).get_remaining_cooldown(now))
            }
        )
