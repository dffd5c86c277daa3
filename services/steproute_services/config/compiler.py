"""Compiles the saved configuration into the snapshot that every service reads."""

from datetime import UTC, date, datetime

from steproute.admin.v1 import config_pb2 as pb
from steproute.admin.v1 import document_pb2 as doc
from steproute.admin.v1.state_pb2 import State
from steproute_services.common.pricing import NANO
from steproute_services.config import registry, validation
from steproute_services.config.deployments import list_configured_providers
from steproute_services.config.validation import create_config_error
from steproute_services.config.workspaces import compile_workspace

DEFAULT_CREDIT_USD = "5"
DEFAULT_CAP_IN_GRANTS = 10
MAX_SNAPSHOT_BYTES = 24 * 1024 * 1024


def compile_state(state: State, now: datetime, version: int = 0) -> pb.Snapshot:
    """Return the snapshot of `state` with defaults and prices as of `now`. Raise INVALID_CONFIG at the first error."""
    today = now.astimezone(UTC).date()
    snapshot = pb.Snapshot(version=version, platform=_compile_platform(state.config.platform, today))
    platform_providers = [provider.name for provider in snapshot.platform.providers]
    key_paths_by_digest: dict[bytes, str] = {}
    total_bytes = 0
    for workspace_path, config in validation.iterate_named_entries("workspaces", state.config.workspaces):
        workspace = compile_workspace(workspace_path, config, platform_providers, today)
        for provider in workspace.providers:
            provider.sealed_api_key = state.credentials.get(build_secret_id(workspace.name, provider.name), b"")
        _add_key_secrets(workspace, state, now)
        for key in workspace.keys:
            key_path = validation.format_entry_path(f"{workspace_path}.keys", key.name)
            if key.secret_sha256 and key_paths_by_digest.setdefault(key.secret_sha256, key_path) != key_path:
                raise create_config_error(
                    f"{key_path}.secret_env", f"has the same secret as {key_paths_by_digest[key.secret_sha256]}"
                )
        if (total_bytes := total_bytes + workspace.ByteSize()) > MAX_SNAPSHOT_BYTES:
            raise create_config_error(
                "workspaces", f"together they exceed the limit of {MAX_SNAPSHOT_BYTES // 2**20} MB"
            )
        snapshot.workspaces.append(workspace)
    return snapshot


def build_secret_id(workspace: str, name: str) -> str:
    """Return `workspace/name`, the id of a key's secret or a provider's credential. Workspace names have no slash."""
    return f"{workspace}/{name}"


def _add_key_secrets(workspace: pb.Workspace, state: State, now: datetime) -> None:
    """Set each key's secret hash, and add a second entry for a rotated secret that is still valid at `now`."""
    for key in list(workspace.keys):
        if secret := state.secrets.get(build_secret_id(workspace.name, key.name)):
            key.secret_sha256 = secret.sha256
            if secret.previous_expire_seconds > now.timestamp():
                previous = workspace.keys.add()
                previous.CopyFrom(key)
                previous.secret_sha256 = secret.previous_sha256
                previous.expire_seconds = secret.previous_expire_seconds


def _compile_platform(config: doc.PlatformConfig, today: date) -> pb.Platform:
    providers = registry.compile_providers("platform.providers", config.providers)
    models = list(config.models)
    for provider in config.providers:
        if not any(provider.name in list_configured_providers(model) for model in config.models):
            models += registry.list_default_models(provider, models)
    grant = validation.parse_nano_usd(
        "platform.discovery_credit_usd", config.discovery_credit_usd or DEFAULT_CREDIT_USD
    )
    cap = min(grant * DEFAULT_CAP_IN_GRANTS, validation.MAX_USD * NANO)
    if config.workspace_credit_cap_usd:
        cap = validation.parse_nano_usd("platform.workspace_credit_cap_usd", config.workspace_credit_cap_usd)
    return pb.Platform(
        providers=providers.values(),
        models=registry.compile_models("platform.models", models, providers, today).values(),
        discovery_credit_nano_usd=grant,
        workspace_credit_cap_nano_usd=cap,
    )
