"""The catalogue models that a key's `model_map` may match but that the workspace does not list."""

import re
from collections.abc import Collection, Mapping
from datetime import date
from fnmatch import fnmatchcase

from steproute.admin.v1 import config_pb2 as pb
from steproute.admin.v1.document_pb2 import ModelConfig
from steproute.common.v1.labels_pb2 import CAPABILITY_VISION
from steproute_services.common.model_names import FINE_TUNED_PREFIXES, strip_release_date
from steproute_services.config import catalogue
from steproute_services.config.registry import compile_model, create_model_config
from steproute_services.providers.kinds import DEFAULTS_BY_KIND


def compile_unlisted_models(
    patterns: Collection[str], providers: Mapping[str, pb.Provider], listed_models: Mapping[str, pb.Model], today: date
) -> list[pb.Model]:
    """Return the priced catalogue models that match `patterns` and are not in `listed_models`.

    Each uses the first provider of its maker. Without one it is disabled, and serves only as a price limit.
    """
    if not (patterns and providers):
        return []
    providers_by_kind = {provider.kind: provider for provider in reversed([*providers.values()])}
    listed_ids = {name.lower() for model in listed_models.values() for name in (model.name, model.upstream_id)}
    listed_ids |= set(map(strip_release_date, listed_ids))
    models = []
    for kind in DEFAULTS_BY_KIND:
        maker_provider = providers_by_kind.get(kind) or pb.Provider(name=next(iter(providers)), kind=kind)
        for name in catalogue.list_model_ids(kind):
            # A pattern that starts with an id may be for its dated releases.
            if name not in listed_ids and any(
                fnmatchcase(name, pattern) or pattern.startswith(name) for pattern in patterns
            ):
                model = compile_model(
                    name,
                    create_model_config(maker_provider.name, name, ()),
                    {maker_provider.name: maker_provider},
                    today,
                )
                model.enabled = kind in providers_by_kind
                if model.HasField("prices") and not model.embedding:
                    models.append(model)
    if pb.PROVIDER_KIND_OPENAI in providers_by_kind and any(map(_may_match_fine_tuned_id, patterns)):
        models += [
            _compile_fine_tuned_family(pattern, providers_by_kind[pb.PROVIDER_KIND_OPENAI], today)
            for pattern in FINE_TUNED_PREFIXES
        ]
    return models


def _may_match_fine_tuned_id(pattern: str) -> bool:
    literal_prefix = re.split(r"[*?\[]", pattern)[0]
    return literal_prefix.startswith("ft:") or "ft:".startswith(literal_prefix)


def _compile_fine_tuned_family(prefix: str, maker_provider: pb.Provider, today: date) -> pb.Model:
    config = ModelConfig(name=f"{prefix}*", provider=maker_provider.name, upstream_id=prefix, maker="openai")
    model = compile_model(config.name, config, {maker_provider.name: maker_provider}, today)
    # The call is passed through, so the provider decides whether the model accepts images.
    model.capabilities.append(CAPABILITY_VISION)
    return model
