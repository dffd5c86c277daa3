"""Single edits of one workspace. With a `base`, each raises CONFLICT if it would overwrite a later change."""

from collections.abc import Sequence
from copy import deepcopy
from typing import cast

from google.protobuf.descriptor import Descriptor
from google.protobuf.field_mask_pb2 import FieldMask
from google.protobuf.message import Message

from steproute.admin.v1 import admin_pb2 as pb
from steproute.admin.v1 import document_pb2 as doc
from steproute.common.v1.access_pb2 import ACCESS_OPERATOR
from steproute.common.v1.errors_pb2 import ERROR_REASON_CONFLICT
from steproute_services.admin import entries
from steproute_services.admin.conflicts import BaseVersion, create_conflict, diff_fields, reject_overwrites
from steproute_services.common.errors import SteprouteError, build_invalid_request_error
from steproute_services.config.entry_compiler import parse_key_role
from steproute_services.config.validation import create_config_error, format_entry_path
from steproute_services.mesh.access import Caller

LIST_NAME_BY_KIND = {
    "policy": "policies",
    "model": "models",
    "alias": "aliases",
    "agent": "agents",
    "budget": "budgets",
    "key": "keys",
}
NON_SETTING_FIELDS = frozenset({"name", "providers", *LIST_NAME_BY_KIND.values()})


def update_settings(
    workspace: doc.WorkspaceConfig, request: pb.UpdateSettingsRequest, base: BaseVersion | None
) -> None:
    """Clear the settings in `request.reset`, then merge `request.settings` into `workspace`."""
    settings, before = request.settings, deepcopy(workspace)
    for name in [field.name for field, _ in settings.ListFields()] + list(request.reset):
        if name in NON_SETTING_FIELDS:
            raise create_config_error(name, "is not a setting")
    _copy_fields(request.reset, doc.WorkspaceConfig(), workspace)
    if settings.HasField("weights"):
        workspace.ClearField("weights")
    if settings.classifier.model:
        workspace.classifier.ClearField("provider")
    workspace.MergeFrom(settings)
    if base:
        reject_overwrites("", base.workspace, before, workspace)


def get_entry_kind(request: pb.SaveEntryRequest | pb.DeleteEntryRequest) -> str:
    """Return the field that is set in the request's `entry` oneof, such as "policy"."""
    if (kind := request.WhichOneof("entry")) is None:
        raise build_invalid_request_error("The request names no entry.")
    return kind


def save_entry(
    workspace: doc.WorkspaceConfig, request: pb.SaveEntryRequest, caller: Caller, base: BaseVersion | None
) -> None:
    """Create or replace the request's entry in `workspace`, or update only `request.fields` if it lists any."""
    kind = get_entry_kind(request)
    list_name = LIST_NAME_BY_KIND[kind]
    requested_entry, saved_entries = getattr(request, kind), getattr(workspace, list_name)
    entry = entries.find_entry(saved_entries, requested_entry.name)
    if entry is not None and request.create_only:
        raise SteprouteError(ERROR_REASON_CONFLICT, f"There is already a {kind} {requested_entry.name!r}.")
    base_entry = entries.find_entry(getattr(base.workspace, list_name), requested_entry.name) if base else None
    if base and (base_entry is None or entry is None) and entry != requested_entry:
        base.check_entry(workspace, list_name, requested_entry.name)
    if entry is None:
        entry = (
            entries.require_entry(kind, saved_entries, requested_entry.name)
            if kind == "key" or request.fields
            else saved_entries.add()
        )
    before = deepcopy(entry)
    if base_entry is not None:
        _copy_fields(request.fields or list(diff_fields(base_entry, requested_entry)), requested_entry, entry)
        reject_overwrites(format_entry_path(list_name, requested_entry.name), base_entry, before, entry)
    elif request.fields:
        _copy_fields(request.fields, requested_entry, entry)
    else:
        entry.CopyFrom(requested_entry)
    if kind == "key":
        caller.require_access(max(parse_key_role(before), parse_key_role(entry)))
        entry.secret_env = before.secret_env
    if kind == "model" and entry.quirks != before.quirks:
        caller.require_access(ACCESS_OPERATOR)


def delete_entry(workspace: doc.WorkspaceConfig, request: pb.DeleteEntryRequest, base: BaseVersion | None) -> None:
    kind = get_entry_kind(request)
    if base:
        base.check_entry(workspace, LIST_NAME_BY_KIND[kind], getattr(request, kind))
    entries.remove_entry(kind, getattr(workspace, LIST_NAME_BY_KIND[kind]), getattr(request, kind))


def reorder_policies(workspace: doc.WorkspaceConfig, names: Sequence[str], base: BaseVersion | None) -> None:
    current_order = [policy.name for policy in workspace.policies]
    if base and current_order not in (list(names), [policy.name for policy in base.workspace.policies]):
        raise create_conflict("policies", "the list or its order was changed")
    if sorted(names) != sorted(current_order):
        raise SteprouteError(ERROR_REASON_CONFLICT, "The new order must name each of the workspace's policies once.")
    index_by_name = {name: index for index, name in enumerate(names)}
    workspace.policies.sort(key=lambda policy: index_by_name[policy.name])


def _copy_fields(paths: Sequence[str], source: Message, target: Message) -> None:
    """Copy the fields at `paths` from `source` to `target`, clearing those that `source` leaves unset."""
    for path in paths:
        if not FieldMask(paths=[path]).IsValidForDescriptor(cast(Descriptor, target.DESCRIPTOR)):
            raise create_config_error(ascii(path[:80]), "there is no such setting")
        *parents, name = path.split(".")
        source_parent, target_parent = source, target
        for parent in parents:
            source_parent, target_parent = getattr(source_parent, parent), getattr(target_parent, parent)
        target_parent.ClearField(name)
        if any(field.name == name for field, _ in source_parent.ListFields()):
            target_parent.MergeFrom(type(target_parent)(**{name: getattr(source_parent, name)}))
