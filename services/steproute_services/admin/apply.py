"""Applying a file and rolling back, without losing changes that were made elsewhere."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from datetime import UTC, datetime

from steproute.admin.v1 import document_pb2 as doc
from steproute.admin.v1.admin_pb2 import ApplyRequest
from steproute.admin.v1.state_pb2 import AppliedFile, State
from steproute_services.admin import applied_files, secret_store
from steproute_services.admin.bootstrap import FIRST_WORKSPACE
from steproute_services.admin.entries import find_entry
from steproute_services.admin.secret_store import create_apply_conflict, index_keys
from steproute_services.common.errors import SteprouteError
from steproute_services.config.compiler import build_secret_id, compile_state
from steproute_services.config.diff import index_by_name, is_entry_list, iterate_fields
from steproute_services.config.merge import MergeResult, merge_configs
from steproute_services.config.references import check_references
from steproute_services.config.validation import create_config_error, iterate_named_entries


def apply_config(state: State, request: ApplyRequest, environment: Mapping[str, str]) -> list[str]:
    """Merge `request.config` into `state` and return notes. `environment` is the admin process's."""
    if not request.config.workspaces:
        raise create_config_error("workspaces", "needs at least one workspace")
    file = AppliedFile(name=request.source, path=request.path, config=request.config)
    before = deepcopy(state.config)
    merged = MergeResult(file.config, [], []) if request.prune else _merge_file(state, file, request.overwrite)
    state.config.CopyFrom(merged.config)
    state.ClearField("bootstrap")
    applied_files.record_file(state, file)

    notes = [f"Kept: {change}." for change in merged.retained]
    if notes:
        notes.append("To discard those, apply with --overwrite (what the file lists) or --prune (all of them).")
    previous_workspaces = index_by_name(before.workspaces)
    for workspace in state.config.workspaces:
        notes += check_references(workspace, previous_workspaces.get(workspace.name))
    secret_store.expire_replaced_secrets(state)
    notes += secret_store.update_key_secrets(
        state, before, request.secret_sha256, environment, rotate_keys=request.rotate_keys
    )
    if (dropped := secret_store.drop_credentials(state, before)) and not (request.rotate_keys or request.prune):
        raise create_apply_conflict(
            "This would delete the stored credential of these providers",
            dropped,
            "Keep each provider's kind, base_url and api_key_env, or pass --rotate-keys to delete the credential.",
        )
    if merged.retained:
        _validate_merge(state, file.config)
    return notes


def _merge_file(state: State, file: AppliedFile, overwrite: bool) -> MergeResult:
    _require_unique_names("", file.config)
    merged = merge_configs(applied_files.get_merge_base(state, file), state.config, file.config, overwrite=overwrite)
    if merged.conflicts:
        raise create_apply_conflict(
            "The file conflicts with changes made since it was last applied",
            merged.conflicts,
            "Copy those changes into the file (see `steproute config show`), or pass --overwrite to use the file's.",
        )
    return merged


def _require_unique_names(path: str, section: doc.Configuration | doc.PlatformConfig | doc.WorkspaceConfig) -> None:
    """Reject duplicate entry names in `section`, which the merge would hide by indexing entries by name."""
    for field_path, field in iterate_fields(path, section):
        if is_entry_list(field):
            for entry_path, entry in iterate_named_entries(field_path, getattr(section, field.name)):
                if field.name == "workspaces":
                    _require_unique_names(entry_path, entry)
        elif field.name == "platform":
            _require_unique_names(field_path, getattr(section, field.name))


def _validate_merge(state: State, file: doc.Configuration) -> None:
    """Compile the merged `state`. Raise INVALID_CONFIG if `file` alone is invalid, or CONFLICT if only the merge is."""
    now = datetime.now(UTC)
    try:
        compile_state(state, now)
    except SteprouteError as error:
        compile_state(State(config=file, secrets=state.secrets), now)
        raise create_apply_conflict(
            "The file is valid alone, but not together with changes made elsewhere",
            [str(error)],
            "Change the file or that entry (see `steproute config show`), or discard those changes with "
            "`steproute apply --prune`.",
        ) from None


def restore_version(state: State, config: doc.Configuration, version: int) -> list[str]:
    """Restore `config`, the content of `version`, and return notes. Applied files stay, so no apply undoes this."""
    before = deepcopy(state.config)
    created_roles = {name: key.role for name, (_, key) in index_keys(before).items() if not key.secret_env}
    state.config.CopyFrom(config)
    state.ClearField("bootstrap")
    notes = list(_retain_api_entries(state, before))
    secret_store.drop_credentials(state, before)
    secret_store.restore_secrets(state, version)
    for workspace in state.config.workspaces:
        for key in list(workspace.keys):
            name = build_secret_id(workspace.name, key.name)
            if name not in state.secrets or state.secrets[name].sha256 in state.revoked_sha256:
                workspace.keys.remove(key)
                notes.append(f"Did not restore the key {name}, which was revoked.")
            elif name in created_roles:
                # A new key may reuse an old name, and must not inherit the old key's role.
                key.role, key.secret_env = created_roles[name], ""
    return notes


def _retain_api_entries(state: State, before: doc.Configuration) -> Iterator[str]:
    """Copy the keys, stored providers and first workspace that no file created from `before`; yield a note each."""
    after = {workspace.name: workspace for workspace in state.config.workspaces}
    for old in before.workspaces:
        new = after.get(old.name)
        if new is None:
            if old.name == FIRST_WORKSPACE and not any(key.secret_env for key in old.keys):
                state.config.workspaces.append(old)
                yield f"Kept the workspace {old.name}, which no file created."
            continue
        key_names = {key.name for key in new.keys}
        for key in old.keys:
            if not key.secret_env and key.name not in key_names:
                new.keys.append(key)
                yield f"Kept the key {old.name}/{key.name}, which no file created."
        for provider in old.providers:
            if build_secret_id(old.name, provider.name) in state.credentials and not find_entry(
                new.providers, provider.name
            ):
                new.providers.append(provider)
                yield f"Kept the provider {old.name}/{provider.name} and its stored credential, but none of its models."
