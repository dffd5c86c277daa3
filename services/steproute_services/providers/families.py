"""Model facts that the price catalogue lacks, derived from the upstream id."""

import re
from functools import lru_cache
from typing import NamedTuple

from steproute.admin.v1 import config_pb2 as pb
from steproute.common.v1 import labels_pb2 as labels
from steproute_services.providers.cloud import strip_cloud_affixes
from steproute_services.providers.kinds import KIND_BY_MAKER, PROVIDER_SPECS
from steproute_services.providers.spec import ProviderSpec


class ModelFamily(NamedTuple):
    maker: str = ""
    open_weights: bool = False
    """Any host may serve the model, so its id does not determine its price."""
    vision: bool | None = None
    max_output_tokens: int = 0
    tier: labels.Tier.ValueType = labels.TIER_UNSPECIFIED
    """Set only where the tier derived from the price would be wrong."""


# The first pattern that starts the id, or a part of it after `/` or `.`, applies.
FAMILIES = {
    r"gpt-oss": ModelFamily("openai", open_weights=True, vision=False),
    r"gpt-3\.5|gpt-4(-0613|-32k|$)": ModelFamily("openai", vision=False, max_output_tokens=4_096),
    r"gpt-4-turbo|gpt-4o-2024-05-13": ModelFamily("openai", vision=True, max_output_tokens=4_096),
    r"(chat)?gpt-(4o|5[.\d]*-chat)": ModelFamily("openai", vision=True, max_output_tokens=16_384),
    r"gpt-4\.1": ModelFamily("openai", vision=True, max_output_tokens=32_768),
    r"gpt-[5-9]": ModelFamily("openai", vision=True, max_output_tokens=128_000),
    r"o[13]-mini": ModelFamily("openai", vision=False, max_output_tokens=65_536),
    r"o[134](-|$)": ModelFamily("openai", vision=True, max_output_tokens=100_000),
    r"(ft:)?gpt-|text-embedding-(3|ada)": ModelFamily("openai"),
    r"claude-3-[57]": ModelFamily("anthropic", vision=True, max_output_tokens=8_192),
    r"claude-3": ModelFamily("anthropic", vision=True, max_output_tokens=4_096),
    r"claude-haiku-4": ModelFamily("anthropic", vision=True, max_output_tokens=64_000, tier=labels.TIER_SIMPLE),
    r"claude-opus-4([-.][01]|-\d{8}|$)": ModelFamily("anthropic", vision=True, max_output_tokens=32_000),
    r"claude-(sonnet-4|opus-4[-.]5)": ModelFamily("anthropic", vision=True, max_output_tokens=64_000),
    r"claude-": ModelFamily("anthropic", vision=True, max_output_tokens=128_000),
    r"gemini-(1\.5|2\.0)": ModelFamily("google", vision=True, max_output_tokens=8_192),
    r"gemini-3[.\d]*-pro": ModelFamily("google", vision=True, max_output_tokens=65_536, tier=labels.TIER_COMPLEX),
    r"gemini-": ModelFamily("google", vision=True, max_output_tokens=65_536),
    r"gemma": ModelFamily("google", open_weights=True),
    r"(meta-|code)?llama": ModelFamily("meta", open_weights=True),
    r"qwen|qwq": ModelFamily("alibaba", open_weights=True),
    r"deepseek": ModelFamily("deepseek", open_weights=True),
    r"(mis|mix|minis|codes|devs|magis|pix)tral": ModelFamily("mistral", open_weights=True),
    r"kimi": ModelFamily("moonshot", open_weights=True),
    r"glm": ModelFamily("zhipu", open_weights=True),
    r"phi-?\d": ModelFamily("microsoft", open_weights=True),
    r"grok": ModelFamily("xai"),
    r"nova-(2-)?(lite|pro|premier)": ModelFamily("amazon", vision=True),
    r"nova-|titan-": ModelFamily("amazon"),
}


@lru_cache(4096)
def get_model_family(upstream_id: str) -> ModelFamily:
    """Return the first family whose pattern matches `upstream_id`, or an empty one."""
    name = strip_cloud_affixes(upstream_id.lower())
    return next(
        (family for pattern, family in FAMILIES.items() if re.search(f"(^|[/.])({pattern})", name)), ModelFamily()
    )


def get_model_spec(kind: pb.ProviderKind.ValueType, model_id: str) -> ProviderSpec:
    """Return the API by which a provider of `kind` serves `model_id`."""
    spec, family = PROVIDER_SPECS[kind], get_model_family(model_id)
    return spec if family.open_weights else spec.specs_by_maker.get(family.maker, spec)


def get_maker_provider_kind(upstream_id: str) -> pb.ProviderKind.ValueType | None:
    """Return the provider kind of the maker of `upstream_id`; None for an open-weight or unknown model."""
    family = get_model_family(upstream_id)
    return None if family.open_weights else KIND_BY_MAKER.get(family.maker)
