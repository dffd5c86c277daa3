"""Converts the connection settings in `litellm_params` to providers."""

import re
from typing import Any, NamedTuple

from steproute.admin.v1 import config_pb2 as pb
from steproute.admin.v1.document_pb2 import ProviderConfig
from steproute_services.config import registry
from steproute_services.config.catalogue import OPENAI_REGIONAL_URL
from steproute_services.config.litellm.section import Section, parse_variable_reference
from steproute_services.config.validation import create_config_error
from steproute_services.providers.families import get_maker_provider_kind
from steproute_services.providers.hosts import HOSTS
from steproute_services.providers.kinds import DEFAULTS_BY_NAME

KIND_BY_PREFIX = {
    **{name: name for name in (*HOSTS, "openai", "anthropic", "gemini", "azure", "bedrock")},
    **dict.fromkeys(("custom_openai", "openai_like", "litellm_proxy", "lm_studio", "llamafile"), "openai-compatible"),
    "azure_ai": "azure",
    "bedrock_converse": "bedrock",
    "fireworks_ai": "fireworks",
    "hosted_vllm": "vllm",
    "ollama_chat": "ollama",
    "together_ai": "together",
    "vertex_ai": "vertex",
    "vertex_ai_beta": "vertex",
}
PREFIX_BY_MAKER_KIND = {
    pb.PROVIDER_KIND_OPENAI: "openai",
    pb.PROVIDER_KIND_ANTHROPIC: "anthropic",
    pb.PROVIDER_KIND_GEMINI: "vertex_ai",
}
BEDROCK_ID = re.compile(r"([a-z-]+\.)?(anthropic|amazon|meta|mistral|cohere|openai|deepseek)\.")
# LiteLLM's selection of an API, which Steproute makes from the model.
API_SELECTOR = re.compile(r"^(responses|converse|invoke|o_series|gpt5_series)/")
PLACEHOLDER_KEYS = frozenset({"none", "empty", "dummy", "dummy-key", "fake-key", "not-needed", "ollama", "lm-studio"})
AZURE_IDENTITY_SETTINGS = ("azure_ad_token", "tenant_id", "client_id")
AWS_KEY_SETTINGS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")


class Secret(NamedTuple):
    """A credential that the operator must put in a new variable."""

    field_path: str
    value: str
    """Only tells providers apart, and is never printed."""
    header: str = ""
    description: str = "the value"


def split_model(params: Section) -> tuple[str, str]:
    """Return the provider prefix and the upstream id of `params.model`."""
    model, field_path = params.pop_resolved("model"), params.format_path("model")
    if prefix := params.pop_text("custom_llm_provider"):
        upstream_id = model.removeprefix(f"{prefix}/")
    elif "/" in model:
        prefix, _, upstream_id = model.partition("/")
    else:
        maker_prefix = PREFIX_BY_MAKER_KIND.get(get_maker_provider_kind(model) or pb.PROVIDER_KIND_UNSPECIFIED, "")
        prefix, upstream_id = "bedrock" if BEDROCK_ID.match(model) else maker_prefix, model
    if not (prefix and upstream_id):
        raise create_config_error(field_path, "must be PROVIDER/MODEL")
    if prefix not in KIND_BY_PREFIX:
        raise create_config_error(
            field_path, f"there is no kind for {prefix[:40]!r}; add it as openai-compatible if it has that API"
        )
    return prefix, API_SELECTOR.sub("", upstream_id)


class ProviderTable:
    """One provider for each distinct address and credential."""

    def __init__(self) -> None:
        self.configs: dict[str, ProviderConfig] = {}
        self.compiled: dict[str, pb.Provider] = {}
        self.notes: dict[str, list[str]] = {}
        self._names: dict[tuple[object, ...], str] = {}

    def add_provider(self, prefix: str, params: Section) -> ProviderConfig:
        """Return the provider that `params` describes, adding it if it is new."""
        config = ProviderConfig(**_read_destination(prefix, params))
        secrets = [*_read_credential(prefix, params, config), *_read_headers(params, config)]
        identity = config.SerializeToString(deterministic=True), *((secret.header, secret.value) for secret in secrets)
        if identity not in self._names:
            count = sum(other.kind == config.kind for other in self.configs.values())
            config.name = f"{config.kind}-{count + 1}" if count else config.kind
            notes = [_assign_variable(config, secret) for secret in secrets]
            self.compiled |= registry.compile_providers("providers", [config])
            self._names[identity], self.configs[config.name], self.notes[config.name] = config.name, config, notes
        return self.configs[self._names[identity]]


def _read_destination(prefix: str, params: Section) -> dict[str, Any]:
    kind = KIND_BY_PREFIX[prefix]
    variable_prefix = prefix.removesuffix("_chat").upper()
    url_setting = next((name for name in ("aws_bedrock_runtime_endpoint", "base_url") if name in params.unread), "")
    url = params.pop_resolved(url_setting or "api_base", f"{variable_prefix}_API_BASE", f"{variable_prefix}_BASE_URL")
    url = re.sub(r"/(chat/completions|messages|embeddings)$", "", url.rstrip("/"))
    settings = {}
    match kind:
        case "openai" if url and not (url.startswith("https://api.openai.com/") or OPENAI_REGIONAL_URL.match(url)):
            kind = "openai-compatible"
        case "anthropic" | "ollama" if url:
            url = url.removesuffix("/v1") + "/v1"
        case "azure":
            params.pop_text("api_version")  # The v1 API has no versions.
            url = re.sub(r"(?<!/)/(openai|anthropic|models)([/?].*)?$", "", url)
        case "bedrock":
            settings["region"] = params.pop_resolved(
                "aws_region_name", "AWS_REGION_NAME", "AWS_REGION", "AWS_DEFAULT_REGION"
            )
        case "vertex":
            name = "vertex_ai" if "vertex_ai_project" in params.unread else "vertex"
            settings["project"] = params.pop_resolved(f"{name}_project", "VERTEXAI_PROJECT")
            settings["region"] = params.pop_resolved(f"{name}_location", "VERTEXAI_LOCATION") or "us-central1"
    return {"kind": kind, "base_url": url, **settings}


def _read_credential(prefix: str, params: Section, config: ProviderConfig) -> list[Secret]:
    """Set `config.api_key_env`, or return the secret that needs a new variable."""
    api_key = params.pop_text("api_key")
    if variable := parse_variable_reference(api_key):
        config.api_key_env = variable
    elif api_key.lower() in PLACEHOLDER_KEYS:
        if config.kind in HOSTS and HOSTS[config.kind].api_key_variable:
            config.cloud_identity = False  # or `base_url` would receive the key in the host's usual variable
    elif api_key:
        return [Secret(params.format_path("api_key"), api_key)]
    elif config.kind == "bedrock":
        return _read_aws_keys(params)
    elif config.kind == "azure":
        if params.unread.keys().isdisjoint(AZURE_IDENTITY_SETTINGS):
            config.api_key_env = f"{prefix.upper()}_API_KEY"
    elif defaults := DEFAULTS_BY_NAME.get(config.kind):
        candidates = (f"{prefix.upper()}_API_KEY", f"{prefix.replace('_', '').upper()}_API_KEY")
        set_variables = filter(params.environment.get, (*candidates, *defaults.api_key_variables))
        config.api_key_env = next(set_variables, None) or next(iter(defaults.api_key_variables), "")
    return []


def _read_aws_keys(params: Section) -> list[Secret]:
    values = {name: value for name in AWS_KEY_SETTINGS if (value := params.pop_text(name))}
    if all(parse_variable_reference(value) == name.upper() for name, value in values.items()):
        return []  # The default credential chain reads these variables.
    field_path = params.format_path(AWS_KEY_SETTINGS[0])
    return [Secret(field_path, ":".join(values.values()), description="ACCESS_KEY_ID:SECRET_ACCESS_KEY")]


def _read_headers(params: Section, config: ProviderConfig) -> list[Secret]:
    """Set `config.headers_env`. Any literal value may be a secret, so each needs a new variable."""
    secrets = []
    for headers in (params.pop_section("headers"), params.pop_section("extra_headers")):
        for name in list(headers.unread):
            if variable := parse_variable_reference(value := headers.pop_text(name)):
                config.headers_env[name] = variable
            else:
                secrets.append(Secret(headers.format_path(name), value, name))
    return secrets


def _assign_variable(config: ProviderConfig, secret: Secret) -> str:
    """Make `config` read `secret` from a new variable, and return the note for the operator."""
    variable = re.sub(r"[^A-Z0-9]", "_", f"imported_{config.name}_{secret.header or 'api_key'}".upper())
    if secret.header:
        config.headers_env[secret.header] = variable
    else:
        config.api_key_env = variable
    return f"{secret.field_path}: not copied; put {secret.description} in the variable {variable}"
