"""Validates a provider's cloud settings and extra headers."""

import re
from collections.abc import Mapping

from steproute.admin.v1 import config_pb2 as pb
from steproute.admin.v1 import document_pb2 as doc
from steproute_services.common.enum_codec import format_suggestion
from steproute_services.config import validation
from steproute_services.config.validation import create_config_error
from steproute_services.providers.hosts import HOSTS
from steproute_services.providers.kinds import KIND_BY_NAME, PROVIDER_KIND, PROVIDER_SPECS

MAX_HEADERS = 32
HEADER_NAME_PATTERN = re.compile(r"[a-z0-9][a-z0-9_-]{0,127}")
HEADER_VALUE_PATTERN = re.compile(r"[!-~]([ -~]{0,8190}[!-~])?")
# The transport sets these, and AWS rejects an `x-amz-` header that is not signed.
RESERVED_HEADERS = re.compile(r"host|connection|te|upgrade|(content|transfer|x-amz)-.*|accept-encoding")
# An id, a number, or an id within a domain.
PROJECT_PATTERN = re.compile(r"([a-z0-9][a-z0-9.-]{0,100}:)?[a-z0-9][a-z0-9-]{0,62}")
SCOPE_PATTERN = re.compile(r"[!-~]{1,500}")


def parse_kind_name(field_path: str, text: str) -> str:
    """Return the key of `KIND_BY_NAME` that `text` spells, ignoring case and `_` versus `-`."""
    name = validation.require_text(field_path, text).strip().lower().replace("_", "-")
    if name not in KIND_BY_NAME:
        raise create_config_error(
            field_path, f"{text[:80]!r} is not one of {', '.join(KIND_BY_NAME)}{format_suggestion(text, KIND_BY_NAME)}"
        )
    return name


def compile_cloud_settings(field_path: str, config: doc.ProviderConfig, provider: pb.Provider) -> None:
    """Copy the cloud settings of `config` to `provider`, and complete its `base_url`."""
    cloud, kind_name = PROVIDER_SPECS[provider.kind].cloud, provider.host or PROVIDER_KIND.names[provider.kind]
    supported = (*cloud.required_settings, *cloud.optional_settings, "cloud_identity") if cloud else ()
    if provider.host:
        supported = ("cloud_identity",)
    for name in ("region", "project", "token_scope", "cloud_identity"):
        if getattr(config, name) and name not in supported:
            raise create_config_error(f"{field_path}.{name}", f"does not apply to the kind {kind_name}")
    if not cloud:
        return
    for name, example in cloud.required_settings.items():
        if not getattr(config, name):
            raise create_config_error(f"{field_path}.{name}", f"is required for {kind_name}, such as {example}")
    for name, pattern in (
        ("region", cloud.region_pattern),
        ("project", PROJECT_PATTERN),
        ("token_scope", SCOPE_PATTERN),
    ):
        if (value := getattr(config, name)) and not (len(value) <= 500 and pattern.fullmatch(value)):
            hint = f", such as {example}" if (example := cloud.required_settings.get(name, "")) else ""
            raise create_config_error(f"{field_path}.{name}", f"{value[:80]!r} is not a {kind_name} {name}{hint}")
        setattr(provider, name, value)
    provider.cloud_identity = uses_machine_credential(config)
    provider.base_url = cloud.resolve_base_url(provider)


def uses_machine_credential(config: doc.ProviderConfig) -> bool:
    """Return whether, with no stored credential, it uses the machine's cloud identity or the host's usual variable."""
    kind_name = parse_kind_name("provider.kind", config.kind)
    has_source = kind_name in HOSTS or bool(PROVIDER_SPECS[KIND_BY_NAME[kind_name]].cloud)
    is_allowed = config.cloud_identity or not config.HasField("cloud_identity")
    return has_source and is_allowed and not config.api_key_env


def compile_headers(field_path: str, config: doc.ProviderConfig, provider: pb.Provider) -> None:
    """Copy the headers of `config` to `provider`, with lowercase names. Errors omit values, which may be secrets."""
    if len(config.headers) + len(config.headers_env) > MAX_HEADERS:
        raise create_config_error(f"{field_path}.headers", f"has more than {MAX_HEADERS} headers")
    for name, value in sorted(config.headers.items()):
        name = _validate_header_name(f"{field_path}.headers", name, provider.headers)
        if not HEADER_VALUE_PATTERN.fullmatch(value):
            raise create_config_error(f"{field_path}.headers.{name}", "must be 1 to 8,192 printable ASCII characters")
        provider.headers[name] = value
    for name, variable in sorted(config.headers_env.items()):
        name = _validate_header_name(f"{field_path}.headers_env", name, {**provider.headers, **provider.headers_env})
        variable_path = f"{field_path}.headers_env.{name}"
        validation.require_text(variable_path, variable)
        provider.headers_env[name] = validation.validate_variable_name(variable_path, variable)


def _validate_header_name(field_path: str, name: str, existing: Mapping[str, str]) -> str:
    if not HEADER_NAME_PATTERN.fullmatch(name := name.lower()):
        raise create_config_error(field_path, "has a name that is not letters, digits, dashes and underscores")
    if RESERVED_HEADERS.fullmatch(name):
        raise create_config_error(f"{field_path}.{name}", "is set by Steproute")
    if name in existing:
        raise create_config_error(f"{field_path}.{name}", "is set twice")
    return name
