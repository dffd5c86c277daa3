"""Amazon Bedrock: Claude by InvokeModel, OpenAI's closed-weight models by Responses, and the others by Converse."""

import re
from dataclasses import replace
from urllib.parse import quote

from steproute.adapter.v1.adapter_pb2 import ListedModel
from steproute.admin.v1.config_pb2 import Provider
from steproute.common.v1 import labels_pb2 as labels
from steproute.common.v1.conversation_pb2 import WIRE_FORMAT_CONVERSE
from steproute_services.providers import anthropic, openai
from steproute_services.providers.cloud import CloudSpec, ErrorRule, adapt_claude_body
from steproute_services.providers.spec import ModelPage, ProviderSpec
from steproute_services.wire.converse.event_stream import EventStreamParser
from steproute_services.wire.egress.errors import ErrorCause
from steproute_services.wire.egress.quirks import Quirks
from steproute_services.wire.egress.state import TranslationState
from steproute_services.wire.json_values import Json

ANTHROPIC_VERSION = "bedrock-2023-05-31"
# These enforce a JSON schema at Anthropic, and not on Bedrock.
CLAUDE_WITHOUT_CACHE = re.compile(r"claude-3-(haiku|sonnet|opus|5-sonnet)")
CLAUDE_WITHOUT_SCHEMAS = re.compile(r"claude-(opus-4-1|fable-5)")
NON_TEXT_PROFILES = re.compile(r"embed|stability\.|twelvelabs\.")


def _build_model_path(upstream_id: str, operation: str) -> str:
    return f"/model/{quote(upstream_id, safe='')}/{operation}"


def _list_catalogue_urls(provider: Provider) -> list[str]:
    control_url = provider.base_url.replace("//bedrock-runtime", "//bedrock", 1)
    return [f"{control_url}/foundation-models", f"{control_url}/inference-profiles"]


def _parse_model_page(body: Json) -> ModelPage:
    """Parse a page of foundation models or of inference profiles, keeping the ids that can be called for text."""
    models = [
        _parse_foundation_model(entry)
        for entry in body.get("modelSummaries", ())
        if entry.get("outputModalities") == ["TEXT"] and "ON_DEMAND" in entry.get("inferenceTypesSupported", ())
    ]
    models += [
        ListedModel(upstream_id=entry["inferenceProfileId"])
        for entry in body.get("inferenceProfileSummaries", ())
        if not NON_TEXT_PROFILES.search(entry["inferenceProfileId"])
    ]
    return ModelPage(models, {"nextToken": token} if (token := body.get("nextToken")) else None)


def _parse_foundation_model(entry: Json) -> ListedModel:
    capabilities = [labels.CAPABILITY_JSON_MODE, labels.CAPABILITY_TOOLS]
    if "IMAGE" in entry.get("inputModalities", ()):
        capabilities.append(labels.CAPABILITY_VISION)
    if entry.get("responseStreamingSupported"):
        capabilities.append(labels.CAPABILITY_STREAMING)
    return ListedModel(upstream_id=entry["modelId"], capabilities=capabilities)


def _adapt_claude_body(state: TranslationState, body: Json) -> None:
    adapt_claude_body(state, body, ANTHROPIC_VERSION)
    body.pop("stream", None)
    if betas := state.headers.pop("anthropic-beta", ""):
        body["anthropic_beta"] = [beta.strip() for beta in betas.split(",")]
    if "cache_control" in body:  # Models before Opus 4.7 reject it at the top level.
        body["messages"][-1]["content"][-1].setdefault("cache_control", body.pop("cache_control"))


def _adapt_claude_quirks(quirks: Quirks, model_id: str) -> Quirks:
    if CLAUDE_WITHOUT_CACHE.search(model_id):
        quirks = replace(quirks, cache_markers=False)
    return replace(quirks, json_schema="never") if CLAUDE_WITHOUT_SCHEMAS.search(model_id) else quirks


CLOUD = CloudSpec(
    price_vendor="aws",
    required_settings={"region": "us-east-1"},
    optional_settings=(),
    region_pattern=re.compile(r"[a-z]{2,4}(-[a-z]+){1,2}-\d+"),
    resolve_base_url=lambda provider: provider.base_url or f"https://bedrock-runtime.{provider.region}.amazonaws.com",
    list_catalogue_urls=_list_catalogue_urls,
    error_rules=[
        ErrorRule(
            {400, 401, 403},
            r"^ExpiredToken|(security|bearer) token.{0,40} expired",
            ErrorCause.BAD_CREDENTIAL,
            "the credential has expired; replace the API key, or renew the AWS session",
        ),
        ErrorRule(
            {401, 403},
            r"^(UnrecognizedClient|InvalidSignature|IncompleteSignature|MissingAuthentication)"
            r"|API Key is valid|Invalid API Key|invalid_api_key",
            ErrorCause.BAD_CREDENTIAL,
            "the credential was rejected; check it, the machine's clock, and that the account has enabled the region",
        ),
        ErrorRule(
            {403},
            "",
            ErrorCause.MODEL_INACCESSIBLE,
            "access was denied; allow bedrock:InvokeModel and bedrock:InvokeModelWithResponseStream for the model",
        ),
        ErrorRule(
            {400},
            r"on-demand throughput",
            ErrorCause.MODEL_INACCESSIBLE,
            "the model needs an inference profile; start upstream_id with a prefix such as global. or us.",
        ),
        ErrorRule(
            {400, 404},
            r"model identifier is invalid|^ResourceNotFound",
            ErrorCause.MODEL_INACCESSIBLE,
            "the region has no such model; check region and upstream_id",
        ),
        ErrorRule(
            {400},
            r"input is too long|too many (input|total) (text bytes|tokens)",
            ErrorCause.CONTEXT_TOO_LONG,
            "the prompt exceeds the model's context window",
        ),
        ErrorRule(
            {400},
            r"This model doesn.{1,6}t support",
            ErrorCause.UNSUPPORTED,
            "the model lacks a feature of the request; correct its capabilities or quirks",
        ),
        ErrorRule({400}, r"^ServiceQuotaExceeded", ErrorCause.RATE_LIMITED, "a service quota is exhausted"),
        ErrorRule({424}, "", ErrorCause.UNAVAILABLE, "the model failed"),
    ],
    unreachable_remedy="check that Bedrock is offered in the provider's region",
)
_COMMON_FIELDS: Json = {
    "cloud": CLOUD,
    "defaults": None,
    "maker": "",
    "static_headers": {},
    "build_auth_headers": openai.SPEC.build_auth_headers,
    # An id or an ARN. A dot segment would send the credential to another path.
    "upstream_id_pattern": re.compile(r"\w[\w.:/-]*", re.ASCII),
    "supports_embeddings": False,
    "supports_cache_key": False,
}
_CLAUDE_SPEC = replace(
    anthropic.SPEC,
    **_COMMON_FIELDS,
    build_path=lambda wire_format, upstream_id, is_streamed: _build_model_path(
        upstream_id, "invoke-with-response-stream" if is_streamed else "invoke"
    ),
    adapt_body=_adapt_claude_body,
    adapt_quirks=_adapt_claude_quirks,
    create_stream_parser=EventStreamParser,
)
_OPENAI_SPEC = replace(openai.SPEC, **_COMMON_FIELDS, build_api_url=lambda provider: f"{provider.base_url}/openai/v1")
SPEC = ProviderSpec(
    **_COMMON_FIELDS,
    formats=(WIRE_FORMAT_CONVERSE,),
    build_path=lambda wire_format, upstream_id, is_streamed: _build_model_path(
        upstream_id, "converse-stream" if is_streamed else "converse"
    ),
    parse_model_page=_parse_model_page,
    count_cached_tokens=anthropic.SPEC.count_cached_tokens,
    create_stream_parser=EventStreamParser,
    specs_by_maker={"anthropic": _CLAUDE_SPEC, "openai": _OPENAI_SPEC},
)
