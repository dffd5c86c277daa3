"""What the cloud kinds share: their settings, their error rules, and the limits of Claude outside Anthropic's API."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from steproute.admin.v1.config_pb2 import Provider
from steproute_services.wire.egress.errors import MAX_ERROR_CHARACTERS, ErrorCause, ProviderError, parse_error_response
from steproute_services.wire.egress.state import TranslationState
from steproute_services.wire.json_values import Json

# Bedrock's inference profile and vendor prefixes, any ARN before them, and its version suffix.
_BEDROCK_AFFIXES = re.compile(r"^(arn:.*/)?([a-z-]+\.)?(anthropic|openai)\.|-v\d+(:\w+)+$|(?<=-\d)-v1$")


class ErrorRule(NamedTuple):
    statuses: set[int]
    pattern: str
    """Searched for, ignoring case, in the `x-amzn-errortype` header followed by the body."""
    cause: ErrorCause
    diagnosis: str
    """What is wrong, and the remedy."""


class CloudSpec(NamedTuple):
    price_vendor: str
    """The cloud's id in the price catalogue."""
    required_settings: Mapping[str, str]
    """The provider settings that must be set, each with an example."""
    optional_settings: Sequence[str]
    region_pattern: re.Pattern[str]
    """What `region` must match. It becomes part of a host name, and a workspace admin may set it."""
    resolve_base_url: Callable[[Provider], str]
    """From a provider whose `base_url` may be empty."""
    list_catalogue_urls: Callable[[Provider], Sequence[str]]
    error_rules: Sequence[ErrorRule]
    """The first match applies."""
    unreachable_remedy: str
    surcharged_models: Callable[[str], str] = lambda region: ""
    """From a region, to a pattern for the catalogue ids that cost more there than the catalogue says; or ""."""

    def parse_error(self, status: int, headers: Mapping[str, str], body: bytes) -> ProviderError:
        """Like `parse_error_response`, with the cause and the remedy from `error_rules`."""
        error = parse_error_response(status, headers, body)
        text = f"{headers.get('x-amzn-errortype', '')} {body[:MAX_ERROR_CHARACTERS].decode(errors='replace')}"
        for rule in self.error_rules:
            if status in rule.statuses and re.search(rule.pattern, text, re.IGNORECASE):
                # An authentication error may quote the signed request, with its session token.
                detail = "" if rule.cause is ErrorCause.BAD_CREDENTIAL else f": {error}"
                return ProviderError(
                    rule.cause, f"{rule.diagnosis} ({status})", error.retry_after_seconds, provider_detail=detail
                )
        return error


def strip_cloud_affixes(upstream_id: str) -> str:
    """Return the maker's own id for a Bedrock or Vertex id, such as `us.anthropic.claude-sonnet-5-v1:0`."""
    return _BEDROCK_AFFIXES.sub("", upstream_id).replace("@", "-")


def adapt_claude_body(state: TranslationState, body: Json, default_version: str) -> None:
    """Edit a Messages `body` for Bedrock or Vertex, which take the model in the URL and the version in the body."""
    del body["model"]
    version = state.headers.pop("anthropic-version", "")
    # Each cloud has its own name for Anthropic's first version.
    body["anthropic_version"] = default_version if version in ("", "2023-06-01") else version
    for turn in body["messages"]:
        for block in turn["content"]:
            for inner in content if isinstance(content := block.get("content"), list) else (block,):
                if isinstance(source := inner.get("source"), dict) and source.get("type") == "url":
                    raise state.build_unsupported_error(f"{inner['type']} URLs; send the content inline")
