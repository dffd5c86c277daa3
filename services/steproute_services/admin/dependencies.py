"""The entries and settings of a workspace that name a provider, a model or an alias."""

from collections import defaultdict
from collections.abc import Iterator

from steproute.admin.v1.admin_pb2 import Dependency
from steproute.admin.v1.document_pb2 import WorkspaceConfig
from steproute_services.common.model_selector import ALIAS_PREFIX
from steproute_services.config.deployments import list_configured_providers

MAX_NAMED_DEPENDENTS = 10

type EntryId = tuple[str, str]
"""A kind and a name."""


def list_dependencies(workspace: WorkspaceConfig) -> list[Dependency]:
    """Return each reference once. A provider inherits the references to the models that are removed with it."""
    sole_providers: defaultdict[EntryId, str] = defaultdict(str)
    for model in workspace.models:
        if len(providers := set(list_configured_providers(model))) == 1:
            sole_providers["model", model.name] = providers.pop()
    references: dict[tuple[EntryId, EntryId], None] = {}
    for target, dependent in _iterate_references(workspace):
        references[target, dependent] = None
        if sole_providers[target] != sole_providers[dependent]:
            references[("provider", sole_providers[target]), dependent] = None
    return [
        Dependency(kind=kind, name=name, dependent_kind=dependent_kind, dependent_name=dependent_name)
        for (kind, name), (dependent_kind, dependent_name) in references
        if name
    ]


def describe_dependents(workspace: WorkspaceConfig, kind: str, name: str) -> str:
    """Return a sentence that lists what depends on the entry `name` of `kind`, or "" if nothing does."""
    dependents = [
        f"the {dependency.dependent_kind} {dependency.dependent_name!r}"
        for dependency in list_dependencies(workspace)
        if (dependency.kind, dependency.name) == (kind, name)
    ]
    if len(dependents) > MAX_NAMED_DEPENDENTS:
        dependents[MAX_NAMED_DEPENDENTS:] = [f"and {len(dependents) - MAX_NAMED_DEPENDENTS:,} more"]
    return f"The {kind} {name!r} is used by {', '.join(dependents)}." if dependents else ""


def _iterate_references(workspace: WorkspaceConfig) -> Iterator[tuple[EntryId, EntryId]]:
    """Yield `(target, dependent)` pairs. The target of an unset field has an empty name."""
    for setting, name in (
        ("flagship", workspace.flagship),
        ("baseline", workspace.baseline),
        ("classifier", workspace.classifier.model),
        ("quality_gate.judge", workspace.quality_gate.judge),
    ):
        yield ("model", name), ("setting", setting)
    yield ("provider", workspace.classifier.provider), ("setting", "classifier")
    for model in workspace.models:
        for name in model.fallbacks:
            yield ("model", name), ("model", model.name)
    for alias in workspace.aliases:
        for name in (*alias.cheap, *alias.standard, *alias.premium):
            yield ("model", name), ("alias", alias.name)
    for policy in workspace.policies:
        yield ("model", policy.force_model), ("policy", policy.name)
        for name in (*policy.allow_providers, *policy.deny_providers):
            yield ("provider", name), ("policy", policy.name)
    for key in workspace.keys:
        for mapping in key.model_map:
            if mapping.model.startswith(ALIAS_PREFIX):
                yield ("alias", mapping.model.removeprefix(ALIAS_PREFIX)), ("key", key.name)
