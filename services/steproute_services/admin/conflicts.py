"""Optimistic concurrency control: an edit may not overwrite a change that was made after its `read_version`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from google.protobuf.message import Message
from google.protobuf.struct_pb2 import Struct

from steproute.admin.v1 import document_pb2 as doc
from steproute.admin.v1.state_pb2 import State
from steproute.common.v1.errors_pb2 import ERROR_REASON_CONFLICT
from steproute_services.admin import entries
from steproute_services.common.errors import SteprouteError
from steproute_services.config.compiler import build_secret_id
from steproute_services.config.validation import format_entry_path

ATOMIC_MESSAGES = (doc.WeightsConfig, doc.PriceConfig, doc.CacheConfig, Struct)
"""Compared as one value, because their fields depend on each other or their presence has a meaning."""


def diff_fields(before: Message, after: Message) -> Iterator[str]:
    """Yields the field mask paths at which two messages of one type differ."""
    for field in before.DESCRIPTOR.fields:
        old, new = getattr(before, field.name), getattr(after, field.name)
        if isinstance(old, Message) and not isinstance(old, ATOMIC_MESSAGES):
            yield from (f"{field.name}.{path}" for path in diff_fields(old, new))
        elif old != new or (field.has_presence and before.HasField(field.name) != after.HasField(field.name)):
            yield field.name


def create_conflict(field_path: str, change: str) -> SteprouteError:
    message = f"{field_path}: {change} since you read it, so nothing was saved. Reload, then try again."
    return SteprouteError(ERROR_REASON_CONFLICT, message)


def reject_changed_fields(parent_path: str, paths: Sequence[str]) -> None:
    """Raise CONFLICT, naming `paths` under `parent_path`, unless `paths` is empty."""
    if paths:
        others = f", with {', '.join(paths[1:])}," if paths[1:] else ""
        raise create_conflict(f"{parent_path}.{paths[0]}".removeprefix("."), f"was changed{others}")


def reject_overwrites(parent_path: str, base: Message, current: Message, edited: Message) -> None:
    """Rejects an edit of `current` that alters a field in which `current` differs from `base`."""
    concurrent_paths = set(diff_fields(base, current))
    reject_changed_fields(parent_path, [path for path in diff_fields(current, edited) if path in concurrent_paths])


@dataclass(frozen=True)
class BaseVersion:
    """A workspace as the author of an edit read it."""

    version: int
    workspace: doc.WorkspaceConfig

    def check_entry(self, current: doc.WorkspaceConfig, list_name: str, name: str) -> None:
        """Raise CONFLICT if the entry `name` of `list_name` was added, deleted or changed after this version."""
        old, new = (entries.find_entry(getattr(config, list_name), name) for config in (self.workspace, current))
        entry_path = format_entry_path(list_name, name)
        if old is not None and new is not None:
            reject_changed_fields(entry_path, list(diff_fields(old, new)))
        elif old is not new:
            raise create_conflict(entry_path, "was added" if old is None else "was deleted")

    def check_key_secret(self, state: State, name: str) -> None:
        """Raise CONFLICT if the secret of the key `name` changed after this version."""
        self._check_secret(state.key_secret_versions, "keys", name, "secret")

    def check_credential(self, state: State, name: str) -> None:
        """Raise CONFLICT if the stored credential of the provider `name` changed after this version."""
        self._check_secret(state.credential_versions, "providers", name, "api_key")

    def _check_secret(self, versions: Mapping[str, int], list_name: str, name: str, field_name: str) -> None:
        if versions.get(build_secret_id(self.workspace.name, name), 0) > self.version:
            reject_changed_fields(format_entry_path(list_name, name), [field_name])


def record_secret_versions(before: State, after: State, version: int) -> None:
    """Record `version` in `after` for each secret that differs from `before`, as stored versions hold no secrets."""
    for old, new, versions in (
        (before.secrets, after.secrets, after.key_secret_versions),
        (before.credentials, after.credentials, after.credential_versions),
    ):
        for secret_id in {*old, *new}:
            if secret_id not in new:
                versions.pop(secret_id, None)
            elif old.get(secret_id) != new.get(secret_id):
                versions[secret_id] = version
