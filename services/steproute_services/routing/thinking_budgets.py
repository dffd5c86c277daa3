"""The thinking budgets at which discovery tests a model."""

from steproute.admin.v1.config_pb2 import PROVIDER_KIND_OPENAI_COMPATIBLE
from steproute.common.v1.routing_pb2 import Target
from steproute_services.common.deployments import get_base_model
from steproute_services.common.enum_codec import THINKING
from steproute_services.common.snapshot import WorkspaceView
from steproute_services.providers.cloud import strip_cloud_affixes
from steproute_services.providers.families import get_model_spec
from steproute_services.providers.hosts import find_host
from steproute_services.providers.quirks import resolve_quirks


def list_thinking_budgets(view: WorkspaceView, target: Target, *, has_reasoned: bool) -> list[str]:
    """Return the names of the budgets that the model of `target` has, other than the workspace's default.

    A compatible server accepts a budget for any model, so its model has budgets only if it `has_reasoned` in a
    completion, or if its quirks list them.
    """
    model, provider = view.get_model(target), view.get_provider(target)
    if provider.kind == PROVIDER_KIND_OPENAI_COMPATIBLE and not (has_reasoned or '"thinking"' in model.quirks_json):
        return []
    base_model = get_base_model(model)
    spec = get_model_spec(provider.kind, base_model)
    model_id = strip_cloud_affixes(base_model) if spec.cloud else base_model
    quirks = resolve_quirks(spec.select_format(None), model_id, model.quirks_json, find_host(provider).name)
    quirks = spec.adapt_quirks(quirks, model_id)
    return [budget for budget in quirks.thinking if budget != THINKING.names[view.config.thinking]]
