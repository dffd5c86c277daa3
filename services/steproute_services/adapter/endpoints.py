"""The credential, URLs, quirks and circuit breakers of each target, computed once per snapshot."""

import hashlib
from collections.abc import Hashable

import httpx
from cachetools import LRUCache

from steproute.admin.v1.config_pb2 import Model
from steproute.common.v1.conversation_pb2 import WIRE_FORMAT_EMBEDDINGS, WireFormat
from steproute.common.v1.errors_pb2 import ERROR_REASON_UNKNOWN_MODEL
from steproute.common.v1.routing_pb2 import Target
from steproute_services.adapter.auth.identity import IdentityRegistry
from steproute_services.adapter.breakers import CircuitBreaker
from steproute_services.adapter.connection import ProviderConnection
from steproute_services.adapter.deployments import DeploymentSelector
from steproute_services.common.deployments import get_base_model
from steproute_services.common.errors import SteprouteError
from steproute_services.common.snapshot import WorkspaceView
from steproute_services.providers.cloud import strip_cloud_affixes
from steproute_services.providers.codecs import COMPLETION_CODECS, EMBEDDING_CODECS
from steproute_services.providers.quirks import resolve_quirks

type Format = WireFormat.ValueType

MAX_BREAKERS = 50_000


class Endpoint:
    """One model on one provider connection."""

    def __init__(
        self,
        model: Model,
        connection: ProviderConnection,
        credential_breaker: CircuitBreaker,
        model_breaker: CircuitBreaker,
    ) -> None:
        self.model = model
        self.connection = connection
        self.credential_breaker = credential_breaker
        self.model_breaker = model_breaker
        self.format = WIRE_FORMAT_EMBEDDINGS if model.embedding else connection.format
        spec = connection.spec
        embedding_codecs = EMBEDDING_CODECS if spec.supports_embeddings else {}
        self.codec = (embedding_codecs if model.embedding else COMPLETION_CODECS).get(connection.format)
        model_id = strip_cloud_affixes(get_base_model(model)) if spec.cloud else get_base_model(model)
        quirks = resolve_quirks(connection.format, model_id, model.quirks_json, connection.host.name)
        self.quirks = spec.adapt_quirks(quirks, model_id)
        self.issuer = hashlib.sha256(connection.fingerprint + model.upstream_id.encode()).digest()[:16]
        """Tags the reasoning state that only this model, on this credential, can read."""
        self.rejected_thinking_keys: set[Hashable] = set()
        """The results of `build_thinking_key` that the provider has rejected."""
        self.upstream_id = model.upstream_id
        self.url, self.stream_url = (
            httpx.URL(connection.api_url + spec.build_path(self.format, model.upstream_id, is_streamed))
            for is_streamed in (False, True)
        )

    def is_cooling_down(self, now: float) -> bool:
        return self.model_breaker.is_open(now) or self.credential_breaker.is_open(now)

    def get_remaining_cooldown(self, now: float) -> float:
        """Return the seconds from `now` until all cooldowns and any `Retry-After` have expired."""
        model, credential = self.model_breaker, self.credential_breaker
        return max(model.cooldown_until, model.retry_after_until, credential.cooldown_until, now) - now

    def is_available(self, now: float) -> bool:
        return not (
            self.connection.credential_error or self.is_cooling_down(now) or now < self.model_breaker.retry_after_until
        )


class EndpointRegistry:
    def __init__(self, sealing_key: str) -> None:
        self._sealing_key = sealing_key
        self.identities = IdentityRegistry()
        self.selector = DeploymentSelector()
        # Breakers outlive snapshots. A new credential gets new ones.
        self._breakers = LRUCache[tuple[str, bytes, str], CircuitBreaker](MAX_BREAKERS)

    def get_endpoint(self, view: WorkspaceView, target: Target, required_format: Format | None) -> Endpoint:
        """Return the cached endpoint of `target`, in `required_format` if that is set and the provider supports it."""
        cache = view.get_derived(_create_endpoint_cache)
        key: tuple[Hashable, ...] = (target.model, target.platform, required_format)
        if view.deployments:
            key += tuple(target.deployments)
        if key not in cache:
            cache[key] = self._build_endpoint(view, target, required_format)
        return cache[key]

    def _build_endpoint(self, view: WorkspaceView, target: Target, required_format: Format | None) -> Endpoint:
        try:
            model = view.get_model(target)
        except KeyError:
            raise SteprouteError(ERROR_REASON_UNKNOWN_MODEL, f"There is no model {target.model[:80]!r}.") from None
        connection = ProviderConnection(
            view.get_provider(target), self._sealing_key, self.identities, get_base_model(model), required_format
        )
        owner = "" if target.platform else view.name
        credential_breaker, model_breaker = (
            self._breakers.setdefault((owner, connection.fingerprint, scope), CircuitBreaker())
            for scope in ("", model.upstream_id)
        )
        return Endpoint(model, connection, credential_breaker, model_breaker)


def _create_endpoint_cache(view: WorkspaceView) -> dict[tuple[Hashable, ...], Endpoint]:
    return {}
