"""The recently applied revisions of each file, which are the bases of later merges."""

from steproute.admin.v1 import document_pb2 as doc
from steproute.admin.v1.state_pb2 import AppliedFile, State
from steproute_services.admin.bootstrap import FIRST_WORKSPACE
from steproute_services.admin.entries import find_entry
from steproute_services.config import registry
from steproute_services.config.compiler import build_secret_id
from steproute_services.config.diff import count_differences, get_fields, index_by_name, is_entry_list, iterate_fields

MAX_APPLIED_FILES = 16


def find_record(state: State, file: AppliedFile) -> AppliedFile | None:
    """Return the latest applied revision of `file`: by path, or else by name among records without a path."""
    candidates = [record for record in reversed(state.applied_files) if record.path in (file.path, "")]
    by_path = (record for record in candidates if record.path)
    by_name = (record for record in candidates if not record.path and record.name == file.name)
    return next(by_path, None) or next(by_name, None)


def record_file(state: State, file: AppliedFile) -> None:
    """Append `file` to the applied revisions. Older ones stay as merge bases for stale copies at other paths."""
    records = state.applied_files
    if (previous := find_record(state, file)) and previous.config == file.config:
        records.remove(previous)
    records.append(file)
    while len(records) > MAX_APPLIED_FILES:
        superseded = (index for index, record in enumerate(records) if find_record(state, record) != record)
        del records[next(superseded, 0)]


def get_merge_base(state: State, file: AppliedFile) -> doc.Configuration:
    """Return the base for a three-way merge of `file`: its last revision, or else the most similar applied file."""
    if record := find_record(state, file):
        return record.config
    if not state.applied_files:
        return _get_bootstrap_base(state, file.config)
    if not (file.path or file.name):
        return state.applied_files[-1].config
    # A new file counts as an edited copy of the most similar one, but it cannot drop what it never listed.
    candidates = (_intersect_sections(record.config, file.config) for record in reversed(state.applied_files))
    return min(candidates, key=lambda candidate: count_differences(candidate, file.config))


def recover_file(state: State, saved: doc.Configuration) -> doc.Configuration:
    """Reconstruct the file behind `saved`, a version from release 0.1.0, by removing entries that no file listed."""
    config = doc.Configuration(platform=saved.platform if saved.HasField("platform") else None)
    for workspace in saved.workspaces:
        keys = [key for key in workspace.keys if key.secret_env]
        if workspace.name == FIRST_WORKSPACE and not keys:
            continue
        used_providers = {model.provider for model in workspace.models}
        providers = [
            provider
            for provider in workspace.providers
            if provider.name in used_providers
            or build_secret_id(workspace.name, provider.name) not in state.credentials
        ]
        config.workspaces.add(**get_fields(workspace) | {"keys": keys, "providers": providers})
    return config


def _get_bootstrap_base(state: State, file: doc.Configuration) -> doc.Configuration:
    """Return a merge base with the automatically connected providers, so that `file` replaces them."""
    base = doc.Configuration()
    current = find_entry(state.config.workspaces, FIRST_WORKSPACE)
    if current and find_entry(file.workspaces, FIRST_WORKSPACE):
        workspace = base.workspaces.add(name=FIRST_WORKSPACE)
        for provider in current.providers:
            if provider.name in state.bootstrap.connected_kinds:
                workspace.providers.append(provider)
                workspace.models.extend(registry.list_default_models(provider, workspace.models))
    return base


def _intersect_sections[Section: (doc.Configuration, doc.PlatformConfig, doc.WorkspaceConfig)](
    section: Section, other: Section
) -> Section:
    """Return the entries and settings of `section` that `other` also has, with any value."""
    fields, other_fields = get_fields(section), get_fields(other)
    result = {}
    for _, field in iterate_fields("", section):
        if field.name not in fields or field.name not in other_fields:
            continue
        value, other_value = fields[field.name], other_fields[field.name]
        if is_entry_list(field):
            others = index_by_name(other_value)
            value = [entry for entry in value if entry.name in others]
            if field.name == "workspaces":
                value = [_intersect_sections(entry, others[entry.name]) for entry in value]
        elif field.name == "platform":
            value = _intersect_sections(value, other_value)
        result[field.name] = value
    return type(section)(**result)
