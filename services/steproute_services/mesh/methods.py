"""A service's RPCs, as its proto declares them, bound to the object that implements them.

A servicer is a plain object with one method per RPC, `(request, caller)`: a coroutine, or an async generator for a
streamed response. It raises `SteprouteError`, and never changes a request, which in one process is the caller's own.
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from steproute.common.v1 import access_pb2
from steproute.mesh.v1 import options_pb2
from steproute_services.mesh.access import Caller

Handler = Callable[[Any, Caller], Any]


@dataclass(frozen=True)
class RpcMethod:
    descriptor: MethodDescriptor
    handler: Handler
    access: access_pb2.Access.ValueType
    request_type: type[Message]

    @property
    def is_streaming(self) -> bool:
        return bool(self.descriptor.server_streaming)

    @property
    def is_subscription(self) -> bool:
        return bool(self.descriptor.GetOptions().Extensions[options_pb2.subscription])


def get_service_descriptor(service: str) -> ServiceDescriptor:
    module = importlib.import_module(f"steproute.{service}.v1.{service}_pb2")
    return cast(ServiceDescriptor, module.DESCRIPTOR.services_by_name[f"{service.capitalize()}Service"])


def get_rpc_path(rpc: MethodDescriptor) -> str:
    """Return `/<package>.<Service>/<Method>`."""
    return f"/{rpc.containing_service.full_name}/{rpc.name}"


def get_required_access(rpc: MethodDescriptor) -> access_pb2.Access.ValueType:
    """Return the minimum role that may call `rpc`; `ACCESS_UNSPECIFIED` means services only."""
    return rpc.GetOptions().Extensions[access_pb2.access]


def bind_method(rpc: MethodDescriptor, handler: Handler) -> RpcMethod:
    return RpcMethod(rpc, handler, get_required_access(rpc), GetMessageClass(rpc.input_type))


def bind_methods(service: str, servicer: object) -> dict[str, RpcMethod]:
    """Return every RPC of `service`, bound to the method of `servicer` with the same name, by RPC path."""
    return {
        get_rpc_path(rpc): bind_method(rpc, getattr(servicer, rpc.name))
        for rpc in get_service_descriptor(service).methods
    }
