"""The fallback chain of one dispatch: each target's endpoint, and whether a fallback remains."""

from collections.abc import Iterator
from time import monotonic

from steproute.adapter.v1.adapter_pb2 import DispatchRequest
from steproute.common.v1.conversation_pb2 import Usage
from steproute.common.v1.routing_pb2 import Target
from steproute_services.adapter.capacity import UsageWindow, WindowEntry
from steproute_services.adapter.endpoints import Endpoint, EndpointRegistry
from steproute_services.common.enum_codec import THINKING
from steproute_services.common.snapshot import WorkspaceView
from steproute_services.routing import attempt_costs
from steproute_services.wire.egress.request import has_only_sampling_features


class FallbackChain:
    def __init__(self, endpoints: EndpointRegistry, view: WorkspaceView, request: DispatchRequest) -> None:
        self._endpoints = endpoints
        self._view = view
        self._request = request
        native = request.prompt.native
        self._required_format = native.format if native.features else None
        self._window_entry: tuple[UsageWindow, WindowEntry] | None = None
        self.targets = list(endpoints.selector.expand_chain(view, request)) if view.deployments else request.chain[:]
        """The chain, with one target for each permitted deployment."""

    def get_endpoint(self, target: Target) -> Endpoint:
        """Return the endpoint of `target`, in the prompt's own format if the prompt's features require that."""
        endpoint = self._endpoints.get_endpoint(self._view, target, self._required_format)
        if self._required_format and has_only_sampling_features(self._request.prompt.native):
            quirks = endpoint.quirks
            if quirks.sampling != "always" and quirks.is_thinking_enabled(THINKING.names.get(self._request.thinking)):
                # The model rejects the sampling fields in any format, so its default format serves.
                return self._endpoints.get_endpoint(self._view, target, None)
        return endpoint

    def has_fallback(self, index: int, now: float) -> bool:
        """Return whether any target after `index` is available at the monotonic time `now`."""
        for target in self.targets[index + 1 :]:
            if self._is_available(target, now):
                return True
        return self._request.is_cascade_member

    def has_fallback_after_timeout(self, index: int, spent_nano_usd: int, now: float) -> bool:
        """Like `has_fallback`, once the target at `index` has timed out and been charged its worst case."""
        if not self.has_fallback(index, now):
            return False
        if not self._request.single_charge:
            return True
        spent_nano_usd += attempt_costs.compute_max_cost(self._view, self._request, self.targets[index])
        return any(
            self._is_available(target, now) for target in self.select_affordable_fallbacks(index, spent_nano_usd)
        )

    def select_affordable_fallbacks(self, index: int, spent_nano_usd: int) -> Iterator[Target]:
        """Yield the targets after `index` that the cost limit, less `spent_nano_usd`, still covers."""
        fallbacks = self.targets[index + 1 :]
        return attempt_costs.select_affordable_fallbacks(self._view, self._request, fallbacks, spent_nano_usd)

    def has_other_deployment(self, index: int) -> bool:
        """Return whether the target after `index` is another deployment of the request's first chain entry."""
        return index + 1 < len(self._request.chain[0].deployments)

    def compute_capacity_delay(self, target: Target, now: float) -> float:
        """Return the seconds until the limits of the target's deployment admit this request; 0 if they do now."""
        if self._view.deployments and (found := self._endpoints.selector.find_window(self._view, target)):
            window, limits = found
            return window.compute_delay(limits, self._estimate_token_count(), now)
        return 0.0

    def record_request(self, target: Target, now: float) -> None:
        """Count a request, with its estimated tokens, against the limits of the target's deployment."""
        if self._view.deployments:
            found = self._endpoints.selector.find_window(self._view, target)
            self._window_entry = found and (found[0], found[0].add_request(self._estimate_token_count(), now))

    def record_usage(self, usage: Usage) -> None:
        """Replace the estimated tokens of the latest request with `usage`."""
        if self._window_entry:
            window, entry = self._window_entry
            window.update_token_count(entry, usage.input_tokens + usage.output_tokens, monotonic())

    def _estimate_token_count(self) -> int:
        return self._request.input_tokens + self._request.expected_output_tokens

    def _is_available(self, target: Target, now: float) -> bool:
        return self.get_endpoint(target).is_available(now) and not self.compute_capacity_delay(target, now)
