"""Applies the configuration file, or bootstraps a configuration, when the admin service starts."""

import hashlib
import os
import re
from collections.abc import Iterable

import structlog

from steproute.admin.v1.admin_pb2 import ApplyRequest
from steproute.admin.v1.state_pb2 import AppliedFile, State
from steproute_services.admin import applied_files, apply, bootstrap, keys, secret_store
from steproute_services.admin.store import ConfigStore
from steproute_services.config.loader import ConfigFile, read_config_file
from steproute_services.mesh.settings import FIRST_KEY_FILE, Settings

LOCAL_AUTHOR = "local"
APPLY_SUMMARY = re.compile(r"(?:Applied|Started with) (?:a configuration|(.*))")


async def initialize_config(store: ConfigStore, settings: Settings) -> None:
    """Apply `settings.config` if it changed since the last start; otherwise resume the stored configuration."""
    state, _ = await store.read_current()
    file = read_config_file(settings.config) if settings.config else None
    recovered = [] if state.applied_files else await _recover_applied_files(store, state)

    def edit_state(state: State) -> Iterable[str]:
        if not state.applied_files:
            state.applied_files.extend(recovered)
        return (
            _apply_startup_file(state, file, settings) if file and must_apply else _resume_config(state, file, settings)
        )

    must_apply = file is not None and (settings.overwrite or _hash_config(file) != state.start_file_sha256)
    if file and must_apply:
        with file.locate_errors():
            change = await store.commit_change(LOCAL_AUTHOR, f"Started with {file.path.name}", edit_state)
    else:
        change = await store.commit_change(LOCAL_AUTHOR, "Started", edit_state, undoable=settings.rotate_keys)
        if file and state.config != file.config:
            change.notes.append(f"{file.path} is unchanged since the last start, so later changes are kept.")
    for line in [*(change.diff if state.config.workspaces else ()), *change.notes]:
        structlog.get_logger().info(line)


async def _recover_applied_files(store: ConfigStore, state: State) -> list[AppliedFile]:
    """Rebuild the applied files from the version history, since release 0.1.0 did not record them."""
    latest_versions: dict[str, int] = {}
    for version in await store.list_versions():
        if (match := APPLY_SUMMARY.fullmatch(version.summary)) and len(
            latest_versions
        ) < applied_files.MAX_APPLIED_FILES:
            latest_versions.setdefault(match[1] or "", version.version)
    return [
        AppliedFile(name=name, config=applied_files.recover_file(state, (await store.read_version(number)).config))
        for name, number in reversed(latest_versions.items())
    ]


def _hash_config(file: ConfigFile) -> bytes:
    return hashlib.sha256(file.config.SerializeToString(deterministic=True)).digest()


def _apply_startup_file(state: State, file: ConfigFile, settings: Settings) -> Iterable[str]:
    state.start_file_sha256 = _hash_config(file)
    request = ApplyRequest(
        config=file.config,
        source=file.path.name,
        path=file.absolute_path,
        overwrite=settings.overwrite,
        rotate_keys=settings.rotate_keys,
    )
    return apply.apply_config(state, request, os.environ)


def _resume_config(state: State, file: ConfigFile | None, settings: Settings) -> Iterable[str]:
    """Bootstrap an empty configuration, or else reread key secrets from the environment. Return notes."""
    if file and all(record.path != file.absolute_path for record in state.applied_files):
        # The file was applied under another path, or by release 0.1.0.
        state.applied_files.insert(0, AppliedFile(name=file.path.name, path=file.absolute_path, config=file.config))
    if not state.config.workspaces:
        bootstrap.create_first_workspace(state, secret := keys.generate_secret())
        (settings.data_dir / FIRST_KEY_FILE).write_text(secret)
    if state.HasField("bootstrap"):
        return bootstrap.connect_default_providers(state, os.environ)
    return secret_store.update_key_secrets(state, state.config, {}, os.environ, rotate_keys=settings.rotate_keys)
