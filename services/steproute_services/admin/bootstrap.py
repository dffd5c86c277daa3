"""The first start without a configuration: one workspace, one key, and each provider whose API key variable is set."""

from collections.abc import Iterator, Mapping

from steproute.admin.v1 import document_pb2 as doc
from steproute.admin.v1.state_pb2 import State
from steproute_services.admin import entries, keys
from steproute_services.config import registry
from steproute_services.mesh.access import SERVICE_CALLER
from steproute_services.providers.hosts import HOSTS, UNKNOWN_HOST
from steproute_services.providers.kinds import DEFAULTS_BY_KIND, DEFAULTS_BY_NAME

FIRST_WORKSPACE = "default"


def create_first_workspace(state: State, secret: str) -> None:
    state.bootstrap.SetInParent()
    workspace = state.config.workspaces.add(name=FIRST_WORKSPACE)
    keys.create_key(state, workspace, doc.KeyConfig(name="first", role="operator"), secret, SERVICE_CALLER)


def connect_default_providers(state: State, environment: Mapping[str, str]) -> Iterator[str]:
    """Add each provider kind whose usual variable is in `environment`, once only, and yield notes."""
    workspace = entries.require_entry("workspace", state.config.workspaces, FIRST_WORKSPACE)
    for name, defaults in DEFAULTS_BY_NAME.items():
        variable = next(
            (candidate for candidate in defaults.api_key_variables if environment.get(candidate, "").strip()), None
        )
        base_url = environment.get(defaults.base_url_variable, "").strip().rstrip("/")
        trigger_variable = variable
        if HOSTS.get(name, UNKNOWN_HOST).is_self_hosted:
            trigger_variable = defaults.base_url_variable if base_url else None
        if (
            not trigger_variable
            or name in state.bootstrap.connected_kinds
            or entries.find_entry(workspace.providers, name)
        ):
            continue
        provider = workspace.providers.add(name=name, kind=name, api_key_env=variable)
        # A key that is meant for a proxy must go to that proxy, as the maker's own SDK would send it.
        if base_url:
            provider.base_url = base_url + defaults.version_path
        # Other programs read these variables too, and some omit the version path.
        if name in HOSTS and HOSTS[name].is_self_hosted and base_url.count("/") == 2:
            provider.base_url += "/v1"
        workspace.models.extend(registry.list_default_models(provider, workspace.models))
        state.bootstrap.connected_kinds.append(name)
        models = ", ".join(defaults.models) or f"run `steproute models list --provider {name}` and enable a model"
        yield f"Connected {name} with {trigger_variable}: {models}."
    if not workspace.providers:
        variables = ", ".join(defaults.api_key_variables[0] for defaults in DEFAULTS_BY_KIND.values())
        yield f"No provider is connected. Set one of {variables} and start again, or connect one in the console."
