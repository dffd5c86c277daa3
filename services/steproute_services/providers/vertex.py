"""Google Vertex AI."""

import re
from dataclasses import replace

from steproute.adapter.v1.adapter_pb2 import ListedModel
from steproute.admin.v1.config_pb2 import Provider
from steproute.common.v1.conversation_pb2 import WireFormat
from steproute_services.providers import anthropic, gemini, openai
from steproute_services.providers.cloud import CloudSpec, ErrorRule, adapt_claude_body
from steproute_services.providers.spec import ModelPage
from steproute_services.wire.egress.errors import ErrorCause
from steproute_services.wire.json_values import Json

ANTHROPIC_VERSION = "vertex-2023-10-16"
MULTI_REGIONS = ("us", "eu")
LISTED_PUBLISHERS = ("google", "anthropic", "openai")
# A publisher's list also has models that must first be deployed, and models for images, speech and embeddings.
LISTED_MODELS = re.compile(r"(gemini|claude|gpt)-(?!.*(embedding|oss|tts|live))")
SURCHARGED_CLAUDE = r"claude-(?!3|4-|\w+-4(-[01])?$)"
SURCHARGED_GEMINI = r"gemini-([4-9]|helium)"


def _resolve_base_url(provider: Provider) -> str:
    region = provider.region
    if region in MULTI_REGIONS:
        host = f"aiplatform.{region}.rep.googleapis.com"
    else:
        host = "aiplatform.googleapis.com" if region == "global" else f"{region}-aiplatform.googleapis.com"
    return provider.base_url or f"https://{host}/v1"


def _build_beta_url(provider: Provider) -> str:
    return provider.base_url + "beta1" if provider.base_url.endswith("/v1") else provider.base_url


def _build_location_path(provider: Provider) -> str:
    return f"/projects/{provider.project}/locations/{provider.region}"


def _build_claude_path(wire_format: WireFormat.ValueType, upstream_id: str, is_streamed: bool) -> str:
    return f"/models/{upstream_id}:{'streamRawPredict' if is_streamed else 'rawPredict'}"


def _parse_model_page(body: Json) -> ModelPage:
    model_ids = [entry["name"].rpartition("/")[2] for entry in body.get("publisherModels", ())]
    models = [ListedModel(upstream_id=model_id) for model_id in model_ids if LISTED_MODELS.match(model_id)]
    return ModelPage(models, {"pageToken": token} if (token := body.get("nextPageToken")) else None)


def _get_surcharged_models(region: str) -> str:
    if region in MULTI_REGIONS:
        return f"{SURCHARGED_CLAUDE}|{SURCHARGED_GEMINI}"
    return "" if region == "global" else SURCHARGED_CLAUDE


CLOUD = CloudSpec(
    price_vendor="google",
    required_settings={"project": "acme-prod", "region": "global"},
    optional_settings=("token_scope",),
    region_pattern=re.compile(r"global|us|eu|[a-z]+-[a-z]+\d+"),
    resolve_base_url=_resolve_base_url,
    list_catalogue_urls=lambda provider: [
        f"{_build_beta_url(provider)}/publishers/{publisher}/models" for publisher in LISTED_PUBLISHERS
    ],
    error_rules=[
        ErrorRule(
            {401, 403},
            r"API keys are not supported",
            ErrorCause.MODEL_INACCESSIBLE,
            "this API takes no API key; remove the provider's key to use the machine's identity",
        ),
        ErrorRule(
            {401},
            "",
            ErrorCause.BAD_CREDENTIAL,
            "the credential is invalid or expired; replace the key, or renew the Application Default Credentials",
        ),
        ErrorRule({403}, r'"BILLING_DISABLED"', ErrorCause.NO_CREDIT, "enable billing for the project"),
        ErrorRule(
            {403},
            "",
            ErrorCause.MODEL_INACCESSIBLE,
            "access was denied; check project, enable its Vertex AI API, and grant the role Vertex AI User",
        ),
        ErrorRule(
            {400, 404},
            r"not servable in region|Publisher Model .{0,300} not found|^ <!DOCTYPE",
            ErrorCause.MODEL_INACCESSIBLE,
            "the region has no such model; check region and upstream_id, and enable the model in Model Garden",
        ),
    ],
    unreachable_remedy="check the provider's region",
    surcharged_models=_get_surcharged_models,
)
_COMMON_FIELDS: Json = {
    "cloud": CLOUD,
    "defaults": None,
    "maker": "",
    "static_headers": {},
    "build_auth_headers": gemini.SPEC.build_auth_headers,
    "upstream_id_pattern": gemini.SPEC.upstream_id_pattern,
    "supports_embeddings": False,
    "supports_cache_key": False,
}
_GEMINI_SPEC = replace(
    gemini.SPEC,
    **_COMMON_FIELDS,
    # Version v1 rejects the ids of function calls. Google's SDK also uses v1beta1.
    build_api_url=lambda provider: f"{_build_beta_url(provider)}{_build_location_path(provider)}/publishers/google",
)
_CLAUDE_SPEC = replace(
    anthropic.SPEC,
    **_COMMON_FIELDS,
    build_api_url=lambda provider: f"{provider.base_url}{_build_location_path(provider)}/publishers/anthropic",
    build_path=_build_claude_path,
    adapt_body=lambda state, body: adapt_claude_body(state, body, ANTHROPIC_VERSION),
)
_OPENAI_SPEC = replace(
    openai.SPEC,
    **_COMMON_FIELDS,
    build_api_url=lambda provider: f"{provider.base_url}{_build_location_path(provider)}/publishers/openai/v1",
)
SPEC = replace(
    openai.COMPATIBLE_SPEC,
    **_COMMON_FIELDS,
    build_api_url=lambda provider: f"{provider.base_url}{_build_location_path(provider)}/endpoints/openapi",
    parse_model_page=_parse_model_page,
    specs_by_maker={"google": _GEMINI_SPEC, "anthropic": _CLAUDE_SPEC, "openai": _OPENAI_SPEC},
)
