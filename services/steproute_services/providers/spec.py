"""The description of a provider kind, which each kind's module fills in."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from steproute.adapter.v1.adapter_pb2 import ListedModel
from steproute.admin.v1.config_pb2 import Provider
from steproute.common.v1.conversation_pb2 import Usage, WireFormat
from steproute_services.providers.cloud import CloudSpec
from steproute_services.wire.egress.quirks import Quirks
from steproute_services.wire.egress.sse import SseParser
from steproute_services.wire.egress.state import TranslationState
from steproute_services.wire.json_values import Json

# Providers that cache implicitly do not cache a shorter prompt.
MIN_CACHED_TOKENS = 1024


class ProviderDefaults(NamedTuple):
    """The configuration of a vendor's own API, used when the operator gives none."""

    base_url: str
    api_key_variables: tuple[str, ...]
    models: Sequence[str]
    """The cheap, mid and flagship models."""
    base_url_variable: str
    """The environment variable from which the vendor's SDK reads a base URL."""
    version_path: str = ""
    """The path that the vendor's SDK appends to that base URL."""


class ModelPage(NamedTuple):
    models: list[ListedModel]
    next_query: dict[str, str] | None = None
    """The query parameters for the next page; None on the last page."""


class StreamParser(Protocol):
    """Splits a response stream into the JSON of its events."""

    def feed(self, chunk: bytes) -> Iterable[bytes]: ...

    def flush(self) -> Iterable[bytes]: ...


def estimate_implicitly_cached_tokens(usage: Usage) -> int:
    """Return the prompt tokens in the cache after a call, at a provider that caches every long prompt."""
    return usage.input_tokens if usage.input_tokens >= MIN_CACHED_TOKENS else 0


@dataclass(frozen=True, slots=True, kw_only=True)
class ProviderSpec:
    formats: tuple[WireFormat.ValueType, ...]
    """The first is the default. Another is used only for a request that the default cannot express."""
    build_path: Callable[[WireFormat.ValueType, str, bool], str]
    """From the wire format, the upstream id and whether to stream, to the part of the URL after the API's URL."""
    build_auth_headers: Callable[[str], dict[str, str]]
    """From a non-empty credential."""
    parse_model_page: Callable[[Json], ModelPage]
    """From the body of a response to `GET /models`."""
    model_list_query: Mapping[str, str] = field(default_factory=dict)
    static_headers: Mapping[str, str] = field(default_factory=dict)
    count_cached_tokens: Callable[[Usage], int] = estimate_implicitly_cached_tokens
    """From a call's usage, to the prompt tokens that the next call can read from the provider's cache."""
    upstream_id_pattern: re.Pattern[str] | None = None
    """What an upstream id must match, if `build_path` puts it in the URL."""
    defaults: ProviderDefaults | None = None
    maker: str = ""
    """The maker whose closed-weight models only this kind serves. The price catalogue uses the same name."""
    cloud: CloudSpec | None = None
    specs_by_maker: Mapping[str, ProviderSpec] = field(default_factory=dict)
    """The API for each maker's closed-weight models, at a cloud that has several. The maker "" is an unknown one."""
    build_api_url: Callable[[Provider], str] = lambda provider: provider.base_url
    adapt_body: Callable[[TranslationState, Json], None] | None = None
    """Edits an encoded request in place, where the host deviates from the wire format."""
    adapt_quirks: Callable[[Quirks, str], Quirks] = lambda quirks, model_id: quirks
    """Removes what the model supports at its maker and not at this host."""
    create_stream_parser: Callable[[], StreamParser] = SseParser
    supports_embeddings: bool = True
    supports_cache_key: bool = False
    """Whether the API documents `prompt_cache_key`."""

    def select_format(self, required_format: WireFormat.ValueType | None) -> WireFormat.ValueType:
        """Return `required_format` if this kind supports it, and otherwise the default format."""
        return required_format if required_format and required_format in self.formats else self.formats[0]

    def build_headers(self, credential: str) -> dict[str, str]:
        """Return the headers of every request. An empty `credential` sends no authentication."""
        headers = {"content-type": "application/json", "user-agent": "steproute", **self.static_headers}
        return headers | self.build_auth_headers(credential) if credential else headers
