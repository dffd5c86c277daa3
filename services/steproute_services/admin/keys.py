"""Creates, rotates and revokes keys. A caller may not change a key whose role is higher than its own."""

import secrets
import time

from steproute.admin.v1 import document_pb2 as doc
from steproute.admin.v1.state_pb2 import KeySecret, State
from steproute.common.v1.errors_pb2 import ERROR_REASON_CONFLICT
from steproute_services.admin import entries
from steproute_services.admin.conflicts import BaseVersion
from steproute_services.common.errors import SteprouteError
from steproute_services.common.snapshot import hash_secret
from steproute_services.config.compiler import build_secret_id
from steproute_services.config.entry_compiler import parse_key_role
from steproute_services.config.validation import create_config_error, require_range
from steproute_services.mesh.access import Caller

MAX_OVERLAP_SECONDS = 30 * 86_400


def generate_secret() -> str:
    return f"sr-{secrets.token_hex(24)}"


def create_key(state: State, workspace: doc.WorkspaceConfig, key: doc.KeyConfig, secret: str, caller: Caller) -> None:
    caller.require_access(parse_key_role(key))
    if key.secret_env:
        raise create_config_error(
            "key.secret_env", "is allowed only in a configuration file; CreateKey generates the secret"
        )
    if entries.find_entry(workspace.keys, key.name):
        raise SteprouteError(ERROR_REASON_CONFLICT, f"There is already a key {key.name!r}.")
    workspace.keys.append(key)
    state.secrets[build_secret_id(workspace.name, key.name)].CopyFrom(KeySecret(sha256=hash_secret(secret)))
    _delete_replaced_secrets(state, build_secret_id(workspace.name, key.name))


def rotate_key(
    state: State,
    workspace: doc.WorkspaceConfig,
    name: str,
    secret: str,
    overlap_seconds: int,
    caller: Caller,
    base: BaseVersion | None,
) -> None:
    """Set the secret of the key `name` to `secret`. The previous secret stays valid for `overlap_seconds`."""
    key_secret = _invalidate_secret(state, workspace, name, caller, base)
    require_range("overlap_seconds", overlap_seconds, 0, MAX_OVERLAP_SECONDS)
    key_secret.previous_sha256, key_secret.sha256 = key_secret.sha256, hash_secret(secret)
    key_secret.previous_expire_seconds = int(time.time()) + overlap_seconds


def revoke_key(
    state: State, workspace: doc.WorkspaceConfig, name: str, caller: Caller, base: BaseVersion | None
) -> None:
    _invalidate_secret(state, workspace, name, caller, base)
    entries.remove_entry("key", workspace.keys, name)
    del state.secrets[build_secret_id(workspace.name, name)]


def _invalidate_secret(
    state: State, workspace: doc.WorkspaceConfig, name: str, caller: Caller, base: BaseVersion | None
) -> KeySecret:
    """Authorize the change, bar files and rollbacks from restoring the key's current secret, and return its record."""
    if base:
        base.check_entry(workspace, "keys", name)
        base.check_key_secret(state, name)
    key = entries.require_entry("key", workspace.keys, name)
    caller.require_access(parse_key_role(key))
    key_secret = state.secrets[build_secret_id(workspace.name, name)]
    if key.secret_env and key_secret.sha256:
        state.revoked_sha256.append(key_secret.sha256)
    _delete_replaced_secrets(state, build_secret_id(workspace.name, name))
    return key_secret


def _delete_replaced_secrets(state: State, secret_id: str) -> None:
    """Delete the key's earlier secrets, so that no rollback restores one."""
    for record in list(state.replaced_secrets):
        if record.sha256 and record.secret_id == secret_id:
            state.replaced_secrets.remove(record)
