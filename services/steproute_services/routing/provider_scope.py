"""The providers that may receive a call's prompt, for any purpose: completion, classification, probe or judge."""

from collections.abc import Container
from typing import NamedTuple

from steproute_services.common.deployments import list_providers
from steproute_services.common.model_selector import ALIAS_PREFIX, BUILT_IN_ALIASES
from steproute_services.common.snapshot import WorkspaceView


class _ProviderIndex(NamedTuple):
    names: dict[str, str]
    """Each provider's name, by provider id."""
    by_alias: dict[str, frozenset[str]]
    """The provider ids of each configured alias."""


def get_provider_id(name: str, *, platform: bool) -> str:
    """Return an id that distinguishes a platform provider from the workspace's provider of the same `name`."""
    return f"{name} (platform)" if platform else name


def is_configured_alias(view: WorkspaceView, model: str) -> bool:
    return model.startswith(ALIAS_PREFIX) and model.removeprefix(ALIAS_PREFIX) in view.config.aliases


def compute_allowed_providers(
    view: WorkspaceView, model: str, *, biased_alias: str = "", restricted: Container[str] = ()
) -> frozenset[str]:
    """Return the ids of the providers that a call to `model`, after its key's model map, may reach.

    A configured alias allows the providers of its models, and those of `biased_alias` (where step bias moves the call)
    if that is configured too. An unknown alias allows none. Providers named in `restricted` are never allowed.
    """
    names, by_alias = view.get_derived(_index_providers)
    allowed = frozenset(provider_id for provider_id, name in names.items() if name not in restricted)
    alias = model.removeprefix(ALIAS_PREFIX)
    if alias == model:
        return allowed
    if alias in by_alias:
        return allowed & by_alias[alias].union(by_alias.get(biased_alias, ()))
    return allowed if alias in BUILT_IN_ALIASES else frozenset()


def _index_providers(view: WorkspaceView) -> _ProviderIndex:
    names = {name: name for name in view.providers}
    if view.config.discovery.platform:
        names |= {get_provider_id(name, platform=True): name for name in view.platform_providers}
    by_alias = {
        name: frozenset(
            provider
            for model in (*alias.cheap, *alias.standard, *alias.premium)
            for provider in list_providers(view.models[model])
        )
        for name, alias in view.config.aliases.items()
    }
    return _ProviderIndex(names, by_alias)
