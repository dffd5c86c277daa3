"""Azure OpenAI and Microsoft Foundry. An upstream id is the name of a deployment."""

import re
from dataclasses import replace
from urllib.parse import urlsplit

from steproute.admin.v1.config_pb2 import Provider
from steproute_services.providers import anthropic, openai
from steproute_services.providers.cloud import CloudSpec, ErrorRule
from steproute_services.wire.egress.errors import ErrorCause

OPENAI_PATH = "/openai/v1"


def _resolve_base_url(provider: Provider) -> str:
    """Complete the resource's endpoint as the portal shows it, which has no version path."""
    url = provider.base_url
    return url.removesuffix("/openai") + OPENAI_PATH if urlsplit(url).path in ("", "/openai") else url


def _build_claude_url(provider: Provider) -> str:
    resource_url = provider.base_url.removesuffix(OPENAI_PATH)
    return (
        re.sub(r"\.(openai|cognitiveservices)\.azure\.com$", ".services.ai.azure.com", resource_url) + "/anthropic/v1"
    )


CLOUD = CloudSpec(
    price_vendor="azure",
    required_settings={"base_url": "https://RESOURCE.openai.azure.com/openai/v1"},
    optional_settings=("region", "token_scope"),
    region_pattern=re.compile(r"[a-z0-9]+"),
    resolve_base_url=_resolve_base_url,
    list_catalogue_urls=lambda provider: [f"{provider.base_url}/models"],
    error_rules=[
        ErrorRule(
            {401, 403},
            r"PermissionDenied|lacks the required data action",
            ErrorCause.MODEL_INACCESSIBLE,
            "access was denied; give the identity the role Cognitive Services User on the resource",
        ),
        ErrorRule(
            {401},
            "",
            ErrorCause.BAD_CREDENTIAL,
            "the credential is invalid or expired; use a key of the resource in base_url, or check token_scope",
        ),
        ErrorRule(
            {400, 404},
            r'"(DeploymentNotFound|unknown_model|unavailable_model)"',
            ErrorCause.MODEL_INACCESSIBLE,
            "the resource has no such deployment; set upstream_id to a deployment's name",
        ),
        ErrorRule(
            {400},
            r'"OperationNotSupported"',
            ErrorCause.MODEL_INACCESSIBLE,
            "the deployment does not support this API; set base_model to the model that it runs",
        ),
    ],
    unreachable_remedy="check the resource name in base_url",
    surcharged_models=lambda region: "" if region in ("", "global") else ".",
)
_RESPONSES_SPEC = replace(openai.SPEC, defaults=None, maker="", cloud=CLOUD)
_CLAUDE_SPEC = replace(
    anthropic.SPEC,
    defaults=None,
    maker="",
    cloud=CLOUD,
    build_api_url=_build_claude_url,
    # Foundry does not document the beta that drops stale reasoning.
    adapt_quirks=lambda quirks, model_id: replace(quirks, binds_state=False),
)
SPEC = replace(
    openai.COMPATIBLE_SPEC,
    cloud=CLOUD,
    # A deployment whose name shows no maker most likely runs an OpenAI model.
    specs_by_maker={"openai": _RESPONSES_SPEC, "": _RESPONSES_SPEC, "anthropic": _CLAUDE_SPEC},
)
