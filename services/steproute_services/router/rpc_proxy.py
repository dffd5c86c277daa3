"""Proxies the other services' public RPCs on the router's port, so that clients need only one endpoint."""

from contextlib import suppress
from typing import Any

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message_factory import GetMessageClass

from steproute_services.common.errors import SteprouteError
from steproute_services.mesh.access import Caller
from steproute_services.mesh.channels import RemoteChannel, build_auth_metadata
from steproute_services.mesh.methods import (
    Handler,
    bind_method,
    get_required_access,
    get_rpc_path,
    get_service_descriptor,
)
from steproute_services.mesh.node import Node


def forward_public_rpcs(node: Node) -> None:
    """Register a proxy for each public RPC of the remote services; in-process services are already on this port."""
    for service, channel in node.peers.channels.items():
        if service != "router" and isinstance(channel, RemoteChannel):
            for rpc in filter(get_required_access, get_service_descriptor(service).methods):
                node.methods[get_rpc_path(rpc)] = bind_method(rpc, _create_proxy_handler(node, channel, rpc))


def _create_proxy_handler(node: Node, channel: RemoteChannel, rpc: MethodDescriptor) -> Handler:
    request_type, response_type = GetMessageClass(rpc.input_type), GetMessageClass(rpc.output_type)
    stub = channel.unary_stream if rpc.server_streaming else channel.unary_unary
    invoke_rpc = stub(get_rpc_path(rpc), request_type.SerializeToString, response_type.FromString)

    def forward_request(request: object, caller: Caller) -> Any:
        # The caller's own key is forwarded, so the service applies its role and workspace.
        return invoke_rpc(request, metadata=build_auth_metadata(caller.secret))

    async def forward_config_change(request: object, caller: Caller) -> Any:
        # Whoever changed the configuration expects their next call to see it.
        response = await forward_request(request, caller)
        with suppress(SteprouteError):
            await node.snapshots.wait_for_version(response.change.version)
        return response

    return forward_config_change if "change" in rpc.output_type.fields_by_name else forward_request
