"""Expands a fallback chain into one target for each deployment, and counts each deployment's usage."""

from collections.abc import Iterator

from cachetools import LRUCache

from steproute.adapter.v1.adapter_pb2 import DispatchRequest
from steproute.admin.v1.config_pb2 import Deployment
from steproute.common.v1.routing_pb2 import Target
from steproute_services.adapter.affinity import AffinityKeys, rank_deployments
from steproute_services.adapter.capacity import UsageWindow
from steproute_services.common.errors import build_invalid_request_error
from steproute_services.common.snapshot import WorkspaceView

MAX_WINDOWS = 50_000


class DeploymentSelector:
    def __init__(self) -> None:
        self._affinity_keys = AffinityKeys()
        # Windows outlive snapshots, so that a configuration change does not reset a limit.
        self._windows = LRUCache[tuple[str, str], UsageWindow](MAX_WINDOWS)

    def expand_chain(self, view: WorkspaceView, request: DispatchRequest) -> Iterator[Target]:
        """Yield the request's targets in order, with each model's permitted deployments in order of preference."""
        affinity_key = None
        for target in request.chain:
            deployments = view.get_deployments(target)
            if not deployments:
                yield target
                continue
            names = target.deployments[:]
            if not names or not deployments.keys() >= set(names):
                raise build_invalid_request_error(f"target.deployments must name deployments of {target.model!r}.")
            if affinity_key is None:
                affinity_key = self._affinity_keys.assign_key(request)
            model, platform, output_limit = target.model, target.platform, target.max_output_tokens
            for name in rank_deployments(
                map(deployments.__getitem__, names), affinity_key, request.previous_deployment
            ):
                yield Target(model=model, platform=platform, max_output_tokens=output_limit, deployments=[name])

    def find_window(self, view: WorkspaceView, target: Target) -> tuple[UsageWindow, Deployment] | None:
        """Return the usage and the limits of the single deployment in `target`; None if it has no limit."""
        if not target.deployments:
            return None
        deployment = view.get_deployments(target)[target.deployments[0]]
        if not (deployment.requests_per_minute or deployment.tokens_per_minute):
            return None
        key = ("" if target.platform else view.name, deployment.name)
        return self._windows.get(key) or self._windows.setdefault(key, UsageWindow()), deployment
