"""Converts the entries of `model_list` that share a `model_name` to one model."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from steproute_services.common.model_names import strip_release_date
from steproute_services.config.deployments import MAX_WEIGHT
from steproute_services.config.litellm.providers import KIND_BY_PREFIX, ProviderTable, split_model
from steproute_services.config.litellm.section import Section
from steproute_services.config.validation import create_config_error
from steproute_services.providers.cloud import strip_cloud_affixes
from steproute_services.providers.families import get_model_family, get_model_spec
from steproute_services.providers.kinds import KIND_BY_NAME

SUPPORTED_MODES = ("", "chat", "responses", "embedding")
OTHER_MODE_IDS = re.compile(r"dall-e|gpt-image|imagen|whisper|transcribe|\btts\b|rerank|moderation|realtime|\bsora\b")
RATE_BY_SETTING = {
    "input_cost_per_token": "input",
    "output_cost_per_token": "output",
    "cache_read_input_token_cost": "cache_read",
    "cache_creation_input_token_cost": "cache_write",
}
LIMIT_BY_SETTING = {"rpm": "requests_per_minute", "tpm": "tokens_per_minute"}
TOKEN_LIMIT_BY_SETTING = {"max_input_tokens": "context_window", "max_output_tokens": "max_output_tokens"}


class ModelEntry(NamedTuple):
    """One entry of `model_list`."""

    deployment: dict[str, Any]
    base_model: str
    weight: Decimal | None
    order: Decimal | None
    token_limits: dict[str, int]
    is_embedding: bool
    has_vision: bool


def read_entry(name: str, entry: Section, params: Section, providers: ProviderTable) -> ModelEntry:
    """Raise INVALID_CONFIG if Steproute cannot serve the entry."""
    info = entry.pop_section("model_info")
    prefix, upstream_id = split_model(params)
    if "*" in name + upstream_id:
        raise create_config_error(entry.path, "wildcards are not supported; use `steproute models enable`")
    mode = info.pop_text("mode") or params.pop_text("mode")
    if mode not in SUPPORTED_MODES or (not mode and OTHER_MODE_IDS.search(upstream_id)):
        raise create_config_error(entry.path, "only chat and embedding models are supported")
    kind, is_embedding = KIND_BY_PREFIX[prefix], mode == "embedding" or "embed" in upstream_id.lower()
    if is_embedding and not get_model_spec(KIND_BY_NAME[kind], upstream_id).supports_embeddings:
        raise create_config_error(entry.path, f"embeddings are not supported on {kind}")
    base_model = (info.pop_text("base_model") or params.pop_text("base_model")).rpartition("/")[2]
    if kind == "bedrock" and (arn := params.pop_resolved("model_id")):
        base_model, upstream_id = base_model or upstream_id, arn
    if kind == "azure" and not (base_model or get_model_family(upstream_id).maker) and get_model_family(name).maker:
        base_model = name
    if kind == "fireworks" and "/" not in upstream_id:
        upstream_id = f"accounts/fireworks/models/{upstream_id}"
    deployment: dict[str, Any] = {"provider": providers.add_provider(prefix, params).name, "upstream_id": upstream_id}
    for setting, field in LIMIT_BY_SETTING.items():
        if limit := params.pop_number(setting) or entry.pop_number(setting):
            deployment[field] = int(limit)
    for section in (info, params):
        for setting, rate in RATE_BY_SETTING.items():
            if (usd_per_token := section.pop_number(setting)) is not None:
                deployment.setdefault("usd_per_mtok", {})[rate] = f"{usd_per_token.scaleb(6).normalize():f}"
    return ModelEntry(
        deployment=deployment,
        base_model=base_model,
        weight=params.pop_number("weight"),
        order=params.pop_number("order"),
        token_limits={
            field: int(count)
            for setting, field in TOKEN_LIMIT_BY_SETTING.items()
            if (count := info.pop_number(setting))
        },
        is_embedding=is_embedding,
        has_vision=info.pop_text("supports_vision").lower() == "true",
    )


def build_model(name: str, entries: Sequence[ModelEntry]) -> tuple[dict[str, Any], list[str]]:
    """Return the model as a configuration file has it, and notes on how it differs from `entries`."""
    model: dict[str, Any] = {"name": name}
    notes = []
    if len(model_ids := _list_model_ids(entries)) > 1:
        notes.append(f"mixes {', '.join(model_ids)}, whose quality is measured as one model's; consider an alias")
    elif base_model := next((entry.base_model for entry in entries if entry.base_model), ""):
        model["base_model"] = base_model
    if len({entry.order for entry in entries}) > 2:
        notes.append("deployments after the first `order` are all used for failover, in no fixed order")
    if len(entries) == 1 and entries[0].deployment.keys().isdisjoint(LIMIT_BY_SETTING.values()):
        model |= entries[0].deployment
    else:
        model["deployments"] = [
            entry.deployment | ({} if weight == 1 else {"weight": weight})
            for entry, weight in zip(entries, _compute_weights(entries), strict=True)
        ]
    for field in TOKEN_LIMIT_BY_SETTING.values():
        if counts := [entry.token_limits[field] for entry in entries if field in entry.token_limits]:
            model[field] = min(counts)
    if all(entry.is_embedding for entry in entries):
        model["embedding"] = True
    elif all(entry.has_vision for entry in entries):
        model["capabilities"] = ["vision", "tools", "json_mode", "streaming"]
    return model, notes


def _list_model_ids(entries: Sequence[ModelEntry]) -> list[str]:
    """Return the distinct models of `entries`, leaving out private names that identify none."""
    upstream_ids = (entry.base_model or entry.deployment["upstream_id"] for entry in entries)
    known_ids = (upstream_id.lower() for upstream_id in upstream_ids if get_model_family(upstream_id).maker)
    return sorted({strip_release_date(strip_cloud_affixes(model_id).rpartition("/")[2]) for model_id in known_ids})


def _compute_weights(entries: Sequence[ModelEntry]) -> list[int]:
    """Use `weight`, else `rpm`, else `tpm`, as LiteLLM's default strategy does. A later `order` gets 0."""
    if len(entries) == 1:
        return [1]
    weights = [Decimal(1 if entry.weight is None else entry.weight) for entry in entries]
    if all(entry.weight is None for entry in entries):
        for field in LIMIT_BY_SETTING.values():
            if all(field in entry.deployment for entry in entries):
                weights = [Decimal(entry.deployment[field]) for entry in entries]
                break
    if max(weights) > MAX_WEIGHT or any(weight % 1 for weight in weights):
        weights = [weight * 1000 / max(weights) for weight in weights]
    first_order = min((entry.order for entry in entries if entry.order is not None), default=None)
    return [round(weight) if entry.order == first_order else 0 for entry, weight in zip(entries, weights, strict=True)]
