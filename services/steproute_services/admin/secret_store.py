"""Keys' secrets and providers' stored credentials across an apply, a restart and a rollback."""

from collections.abc import Iterator, Mapping

from steproute.admin.v1 import document_pb2 as doc
from steproute.admin.v1.state_pb2 import State
from steproute.common.v1.errors_pb2 import ERROR_REASON_CONFLICT
from steproute_services.admin.providers import has_same_destination
from steproute_services.admin.store import MAX_STORED_VERSIONS
from steproute_services.common.errors import SteprouteError
from steproute_services.common.snapshot import hash_secret_variable
from steproute_services.config.compiler import build_secret_id
from steproute_services.config.validation import create_config_error, format_entry_path, validate_variable_name

MAX_ITEMS_IN_ERROR = 10


def create_apply_conflict(summary: str, items: list[str], remedy: str) -> SteprouteError:
    """Return a CONFLICT error with `summary`, the first `MAX_ITEMS_IN_ERROR` of `items`, and `remedy`."""
    lines = [f"  {item}" for item in items[:MAX_ITEMS_IN_ERROR]]
    if len(items) > MAX_ITEMS_IN_ERROR:
        lines.append(f"  and {len(items) - MAX_ITEMS_IN_ERROR:,} more")
    return SteprouteError(ERROR_REASON_CONFLICT, "\n".join([f"{summary}:", *lines, f"Nothing was saved. {remedy}"]))


def index_keys(config: doc.Configuration) -> dict[str, tuple[str, doc.KeyConfig]]:
    """Return each key's field path and settings, by secret id."""
    return {
        build_secret_id(workspace.name, key.name): (
            format_entry_path(format_entry_path("workspaces", workspace.name) + ".keys", key.name),
            key,
        )
        for workspace in config.workspaces
        for key in workspace.keys
    }


def update_key_secrets(
    state: State,
    previous_config: doc.Configuration,
    sent_digests: Mapping[str, bytes],
    environment: Mapping[str, str],
    *,
    rotate_keys: bool,
) -> list[str]:
    """Set each key's secret hash from its `secret_env` variable, and return notes.

    `sent_digests` has the client's hashes by variable name, which override `environment`. Changing an existing secret
    raises CONFLICT unless `rotate_keys` is set.
    """
    previous_variables = {secret_id: key.secret_env for secret_id, (_, key) in index_keys(previous_config).items()}
    notes, rotated = [], []
    for secret_id, (path, key) in index_keys(state.config).items():
        local_digest = hash_secret_variable(environment, key.secret_env)
        digest = sent_digests.get(key.secret_env, b"")
        if previous_variables.get(secret_id) != key.secret_env:
            if not validate_variable_name(f"{path}.secret_env", key.secret_env):
                raise create_config_error(
                    f"{path}.secret_env", "is required; it names the variable that holds the key's secret"
                )
            if not (digest := digest or local_digest):
                raise create_config_error(f"{path}.secret_env", f"the variable {key.secret_env} is not set")
        if not key.secret_env:
            continue
        secret, is_new_key = state.secrets[secret_id], secret_id not in previous_variables
        # An unchanged variable must not undo a newer secret that a sender supplied, or a rollback.
        if not digest and local_digest != secret.environment_sha256:
            digest = local_digest
        secret.environment_sha256 = local_digest or secret.environment_sha256
        if is_new_key:
            secret.previous_expire_seconds = 0
        if digest in state.revoked_sha256:
            notes.append(f"The secret in {key.secret_env} was revoked or rotated, so it is not valid for {secret_id}.")
            digest = b"" if is_new_key else secret.sha256
        elif not digest:
            continue
        if secret.sha256 and digest != secret.sha256 and not is_new_key:
            rotated.append(f"{secret_id}, from the variable {key.secret_env}")
        _replace_secret(state, secret_id, digest)
    if rotated and not rotate_keys:
        raise create_apply_conflict(
            "This would change the secret of these keys, and reject their current callers",
            rotated,
            "Unset each variable or set it to the current secret, or pass --rotate-keys to change the secret.",
        )
    return notes


def drop_credentials(state: State, previous_config: doc.Configuration) -> list[str]:
    """Removes the stored credential of each provider that was removed or has a new destination. Returns their ids."""
    providers, dropped = dict(_iterate_providers(state.config)), []
    for secret_id, previous in _iterate_providers(previous_config):
        if secret_id in providers and has_same_destination(previous, providers[secret_id]):
            continue
        if credential := state.credentials.pop(secret_id, b""):
            state.replaced_secrets.add(
                secret_id=secret_id, version=state.version, credential=credential, provider=previous
            )
            dropped.append(secret_id)
    return dropped


def restore_secrets(state: State, version: int) -> None:
    """Restores what an apply or a rollback replaced since `version`, which `state.config` must already be."""
    records = [record for record in state.replaced_secrets if record.version >= version]
    providers = dict(_iterate_providers(state.config))
    for record in reversed(records):
        provider = providers.get(record.secret_id)
        is_missing = record.credential and record.secret_id not in state.credentials
        if is_missing and provider and has_same_destination(provider, record.provider):
            state.credentials[record.secret_id] = record.credential
    # A key's earliest record holds its secret at `version`.
    digests = {record.secret_id: record.sha256 for record in reversed(records) if record.sha256}
    for secret_id in index_keys(state.config):
        if secret_id in digests and digests[secret_id] not in state.revoked_sha256:
            _replace_secret(state, secret_id, digests[secret_id])


def expire_replaced_secrets(state: State) -> None:
    """Deletes the records that no rollback can reach."""
    oldest_version = min(state.version - MAX_STORED_VERSIONS, state.undo_version)
    del state.replaced_secrets[: sum(record.version < oldest_version for record in state.replaced_secrets)]


def _replace_secret(state: State, secret_id: str, digest: bytes) -> None:
    secret = state.secrets[secret_id]
    if secret.sha256 and secret.sha256 != digest:
        state.replaced_secrets.add(secret_id=secret_id, version=state.version, sha256=secret.sha256)
    secret.sha256 = digest


def _iterate_providers(config: doc.Configuration) -> Iterator[tuple[str, doc.ProviderConfig]]:
    for workspace in config.workspaces:
        for provider in workspace.providers:
            yield build_secret_id(workspace.name, provider.name), provider
