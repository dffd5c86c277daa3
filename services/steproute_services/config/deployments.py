"""Validates and compiles a model's `deployments` and `fallbacks`."""

from collections.abc import Callable, Mapping

from steproute.admin.v1 import config_pb2 as pb
from steproute.admin.v1 import document_pb2 as doc
from steproute_services.common.deployments import merge_deployments
from steproute_services.common.errors import SteprouteError
from steproute_services.config import validation
from steproute_services.config.validation import create_config_error
from steproute_services.providers.families import get_model_family

MAX_DEPLOYMENTS = 64
MAX_FALLBACKS = 8
MAX_WEIGHT = 1_000_000
MAX_UINT32 = 2**32 - 1

type ModelCompiler = Callable[[str, doc.ModelConfig], pb.Model]
"""Compiles a model with a single provider, given its field path."""


def list_configured_providers(config: doc.ModelConfig) -> list[str]:
    return [entry.provider for entry in config.deployments] or [config.provider]


def compile_deployed_model(field_path: str, config: doc.ModelConfig, compile_model: ModelCompiler) -> pb.Model:
    """Return the model of `config`, which has `deployments`."""
    for name in ("provider", "upstream_id"):
        if getattr(config, name):
            raise create_config_error(f"{field_path}.{name}", "belongs in each entry of `deployments`")
    list_path = f"{field_path}.deployments"
    if len(config.deployments) > MAX_DEPLOYMENTS:
        raise create_config_error(list_path, f"has {len(config.deployments):,} entries; the limit is {MAX_DEPLOYMENTS}")
    deployments: dict[str, pb.Deployment] = {}
    for index, entry in enumerate(config.deployments):
        entry_path = f"{list_path}[{index}]"
        model = _compile_endpoint_model(field_path, entry_path, config, entry, compile_model)
        deployment = _compile_deployment(entry_path, entry, model)
        if deployments.setdefault(deployment.name, deployment) is not deployment:
            raise create_config_error(entry_path, f"{deployment.name!r} is listed twice")
    if not any(deployment.weight for deployment in deployments.values()):
        raise create_config_error(list_path, "needs an entry with a weight above 0")
    models = [deployment.model for deployment in deployments.values()]
    if len({model.embedding for model in models}) > 1:
        raise create_config_error(list_path, "mixes embedding and completion models; set base_model or embedding")
    merged = merge_deployments(models)
    merged.upstream_id = merged.base_model or merged.upstream_id
    merged.deployments.extend(deployments.values())
    return merged


def _compile_endpoint_model(
    model_path: str, entry_path: str, config: doc.ModelConfig, entry: doc.DeploymentConfig, compile_model: ModelCompiler
) -> pb.Model:
    """Return the model as the deployment `entry` serves it. An error names the level at which its field is set."""
    single = doc.ModelConfig()
    single.CopyFrom(config)
    single.ClearField("deployments")
    single.provider, single.upstream_id = entry.provider, entry.upstream_id or config.base_model
    if not (config.base_model or get_model_family(entry.upstream_id).maker) and get_model_family(config.name).maker:
        single.base_model = config.name
    entry_fields = ["provider", "upstream_id"]
    if entry.usd_per_mtok.ListFields():
        single.usd_per_mtok.MergeFrom(entry.usd_per_mtok)
        entry_fields.append("usd_per_mtok")
    try:
        return compile_model(model_path, single)
    except SteprouteError as error:
        field_suffix = error.field_path.removeprefix(model_path)
        if field_suffix.split(".")[1] not in entry_fields:
            raise
        raise create_config_error(entry_path + field_suffix, str(error).removeprefix(f"{error.field_path}: ")) from None


def _compile_deployment(field_path: str, entry: doc.DeploymentConfig, model: pb.Model) -> pb.Deployment:
    deployment = pb.Deployment(name=f"{model.provider}/{model.upstream_id}", model=model, weight=1)
    if entry.HasField("weight"):
        deployment.weight = validation.require_range(f"{field_path}.weight", entry.weight, 0, MAX_WEIGHT)
    for name in ("requests_per_minute", "tokens_per_minute"):
        if entry.HasField(name):
            limit = validation.require_range(f"{field_path}.{name}", getattr(entry, name), 1, MAX_UINT32)
            setattr(deployment, name, limit)
    return deployment


def compile_fallbacks(field_path: str, config: doc.ModelConfig, models: Mapping[str, pb.Model]) -> list[str]:
    """Return the distinct names in `config.fallbacks`, each another completion model in `models`."""
    names = list(dict.fromkeys(config.fallbacks))
    if len(names) > MAX_FALLBACKS:
        raise create_config_error(field_path, f"has {len(names):,} entries; the limit is {MAX_FALLBACKS}")
    for name in names:
        fallback = models[validation.require_known_name(field_path, "model", name, models)]
        if name == config.name:
            raise create_config_error(field_path, "must not name the model itself")
        if fallback.embedding or models[config.name].embedding:
            raise create_config_error(
                field_path, "cannot apply to embedding models, whose vectors are not comparable; use `deployments`"
            )
    return names
