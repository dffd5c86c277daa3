"""Typed stubs for the other services, wherever they run."""

from collections.abc import Mapping
from typing import cast

import grpc

from steproute.adapter.v1.adapter_pb2_grpc import AdapterServiceStub
from steproute.admin.v1.admin_pb2_grpc import AdminServiceStub
from steproute.analytics.v1.analytics_pb2_grpc import AnalyticsServiceStub
from steproute.classifier.v1.classifier_pb2_grpc import ClassifierServiceStub
from steproute.discovery.v1.discovery_pb2_grpc import DiscoveryServiceStub
from steproute.outcomes.v1.outcomes_pb2_grpc import OutcomesServiceStub
from steproute.policy.v1.policy_pb2_grpc import PolicyServiceStub
from steproute.resolver.v1.resolver_pb2_grpc import ResolverServiceStub
from steproute_services.mesh.access import Authenticator
from steproute_services.mesh.channels import LocalChannel, RemoteChannel
from steproute_services.mesh.methods import RpcMethod
from steproute_services.mesh.settings import SERVICES, Settings


class Peers:
    """A service in `settings.addresses` is called remotely, and any other in this process. Channels connect lazily."""

    def __init__(
        self, settings: Settings, local_methods: Mapping[str, RpcMethod], authenticator: Authenticator
    ) -> None:
        self.channels = {
            service: RemoteChannel(service, settings.addresses[service], settings.service_token, settings.tls)
            if service in settings.addresses
            else LocalChannel(service, local_methods, authenticator)
            for service in SERVICES
        }
        channels = cast(dict[str, grpc.aio.Channel], self.channels)
        self.adapter = AdapterServiceStub(channels["adapter"])
        self.admin = AdminServiceStub(channels["admin"])
        self.analytics = AnalyticsServiceStub(channels["analytics"])
        self.classifier = ClassifierServiceStub(channels["classifier"])
        self.discovery = DiscoveryServiceStub(channels["discovery"])
        self.outcomes = OutcomesServiceStub(channels["outcomes"])
        self.policy = PolicyServiceStub(channels["policy"])
        self.resolver = ResolverServiceStub(channels["resolver"])

    async def close(self) -> None:
        for channel in self.channels.values():
            if isinstance(channel, RemoteChannel):
                await channel.close()
