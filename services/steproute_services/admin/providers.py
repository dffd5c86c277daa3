"""Connecting and disconnecting a workspace's providers."""

from collections.abc import Iterator, Sequence
from copy import copy
from datetime import date

from steproute.adapter.v1.adapter_pb2 import ListedModel
from steproute.admin.v1 import config_pb2 as pb
from steproute.admin.v1 import document_pb2 as doc
from steproute.admin.v1.admin_pb2 import ConnectProviderRequest, Offer
from steproute.admin.v1.state_pb2 import State
from steproute.common.v1.access_pb2 import ACCESS_OPERATOR
from steproute_services.admin import entries
from steproute_services.admin.conflicts import BaseVersion
from steproute_services.common.encryption import encrypt_credential
from steproute_services.common.enum_codec import CAPABILITY
from steproute_services.common.errors import SteprouteError
from steproute_services.config import registry
from steproute_services.config.compiler import build_secret_id
from steproute_services.config.deployments import list_configured_providers
from steproute_services.config.provider_settings import parse_kind_name, uses_machine_credential
from steproute_services.config.validation import create_config_error
from steproute_services.mesh.access import Caller
from steproute_services.providers.hosts import HOSTS, UNKNOWN_HOST

MAX_CREDENTIAL_CHARACTERS = 8192


def has_same_destination(first: doc.ProviderConfig, second: doc.ProviderConfig) -> bool:
    """Compare kind, `base_url` and `api_key_env`. A stored credential is valid only while all three are unchanged."""
    return (first.kind.lower(), first.base_url, first.api_key_env) == (
        second.kind.lower(),
        second.base_url,
        second.api_key_env,
    )


def _has_operator_settings(provider: doc.ProviderConfig) -> bool:
    # A self-hosted kind's default address is on the operator's machine.
    is_self_hosted = HOSTS.get(parse_kind_name("provider.kind", provider.kind), UNKNOWN_HOST).is_self_hosted
    return is_self_hosted or any((provider.base_url, provider.api_key_env, provider.headers, provider.headers_env))


def _reset_fields(provider: doc.ProviderConfig, paths: Sequence[str]) -> None:
    """Clear each of `paths`: a field name, or a header as `headers.<name>` or `headers_env.<name>`."""
    for path in paths:
        field_name, _, header_name = path.partition(".")
        if header_name and field_name in ("headers", "headers_env"):
            getattr(provider, field_name).pop(header_name, None)
        elif path in provider.DESCRIPTOR.fields_by_name:
            provider.ClearField(path)  # type: ignore[arg-type]
        else:
            raise create_config_error("reset", f"{path[:80]!r} is not a provider setting")


def connect_provider(
    state: State,
    workspace: doc.WorkspaceConfig,
    request: ConnectProviderRequest,
    encryption_key: str,
    caller: Caller,
    base: BaseVersion | None,
) -> None:
    """Add or update `request.provider`, and store `request.api_key` encrypted. A new destination drops the old key."""
    if base:
        # A credential is meant for the destination that its author saw, so the whole entry must be unchanged.
        base.check_entry(workspace, "providers", request.provider.name)
        base.check_credential(state, request.provider.name)
    provider = entries.find_entry(workspace.providers, request.provider.name) or workspace.providers.add()
    before = doc.ProviderConfig()
    before.CopyFrom(provider)
    _reset_fields(provider, request.reset)
    provider.MergeFrom(request.provider)
    is_changed = provider != before
    if is_changed and (_has_operator_settings(provider) or (before.name and _has_operator_settings(before))):
        caller.require_access(ACCESS_OPERATOR)
    if request.api_key.strip() and uses_machine_credential(provider) and not provider.cloud_identity:
        # Otherwise deleting the stored credential would hand the provider the machine's own.
        provider.cloud_identity = False
    if is_changed and uses_machine_credential(provider):
        caller.require_access(ACCESS_OPERATOR)
    if not has_same_destination(before, provider):
        state.credentials.pop(build_secret_id(workspace.name, provider.name), None)
    if credential := request.api_key.strip():
        if not (credential.isascii() and credential.isprintable() and len(credential) <= MAX_CREDENTIAL_CHARACTERS):
            raise create_config_error(
                "api_key", f"must be at most {MAX_CREDENTIAL_CHARACTERS:,} printable ASCII characters"
            )
        state.credentials[build_secret_id(workspace.name, provider.name)] = encrypt_credential(
            encryption_key, credential
        )
    if request.default_models:
        workspace.models.extend(registry.list_default_models(provider, workspace.models))


def disconnect_provider(state: State, workspace: doc.WorkspaceConfig, name: str, base: BaseVersion | None) -> None:
    """Remove the provider `name` with its deployments, the models that only it serves, and its stored credential."""
    models = [model for model in workspace.models if name in list_configured_providers(model)]
    if base:
        base.check_entry(workspace, "providers", name)
        base.check_credential(state, name)
        for model in models:
            base.check_entry(workspace, "models", model.name)
    entries.remove_entry("provider", workspace.providers, name)
    for model in models:
        if remaining := [copy(entry) for entry in model.deployments if entry.provider != name]:
            del model.deployments[:]
            model.deployments.extend(remaining)
        else:
            workspace.models.remove(model)
    state.credentials.pop(build_secret_id(workspace.name, name), None)


def iterate_catalogue_offers(
    saved: doc.WorkspaceConfig, provider: pb.Provider, listed_models: Sequence[ListedModel], today: date
) -> Iterator[Offer]:
    """Yield each usable model of `listed_models`, compiled, with the configuration entry that would enable it."""
    saved_models = {model.upstream_id or model.name: model for model in saved.models if model.provider == provider.name}
    for listed_model in listed_models:
        if (
            listed_model.retires_on
            and listed_model.retires_on <= today.isoformat()
            and listed_model.upstream_id not in saved_models
        ):
            continue  # The model is retired.
        entry = saved_models.get(listed_model.upstream_id) or _build_model_entry(listed_model, provider.name, saved)
        try:
            model = registry.compile_model("model", entry, {provider.name: provider}, today)
        except SteprouteError:
            continue  # No workspace could enable it either.
        model.enabled &= listed_model.upstream_id in saved_models
        offer = Offer(model=model, entry=entry)
        offer.entry.enabled = True
        yield offer


def _build_model_entry(listed_model: ListedModel, provider: str, saved: doc.WorkspaceConfig) -> doc.ModelConfig:
    entry = registry.create_model_config(provider, listed_model.upstream_id, saved.models)
    entry.capabilities.extend(
        capability_name
        for capability in listed_model.capabilities
        if (capability_name := CAPABILITY.names.get(capability))
    )
    if listed_model.context_window:
        entry.context_window = listed_model.context_window
    if listed_model.max_output_tokens:
        entry.max_output_tokens = min(
            listed_model.max_output_tokens, listed_model.context_window or listed_model.max_output_tokens
        )
    if listed_model.embedding:
        entry.embedding = True
    return entry
