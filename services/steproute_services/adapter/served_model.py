"""The prices of the model that a provider says it ran, which may not be the requested one."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime
from functools import lru_cache, partial
from typing import NamedTuple

from steproute.common.v1.prices_pb2 import Prices
from steproute.common.v1.routing_pb2 import Target
from steproute_services.common.deployments import get_base_model
from steproute_services.common.model_names import is_release_of, strip_release_date
from steproute_services.common.snapshot import WorkspaceView
from steproute_services.config import catalogue
from steproute_services.config.price_source import PriceSource, get_price_source
from steproute_services.providers.cloud import strip_cloud_affixes

_MAX_CACHED_SUBSTITUTIONS = 1024
# A date, a revision or a release channel, as in `-0613`, `-001`, `-preview-05-20` and `-v1:0`.
_RELEASE_TAGS = re.compile(r"(?:[-@:](?:\d{3,8}|\d\d-\d\d(?:\d\d)?|v\d+(?::\d+)?|latest|preview|exp))*")


class Substitution(NamedTuple):
    prices: Prices | None
    """None if the reported model has no known price."""
    is_estimate: bool


def find_substitution(view: WorkspaceView, target: Target, reported_id: str) -> Substitution | None:
    """Return the prices for `reported_id` if the provider ran a model other than the target's.

    Return None for the target's own model: a dated release, an alias, or the model behind a deployment.
    """
    find_cached = view.get_derived(_create_substitution_cache)
    today = datetime.now(UTC).date()
    return find_cached(get_price_source(), reported_id, today, target.model, target.platform, *target.deployments[:])


def _create_substitution_cache(view: WorkspaceView) -> Callable[..., Substitution | None]:
    """Most providers report a dated release on every call, and resolving it scans the workspace's models."""
    return lru_cache(_MAX_CACHED_SUBSTITUTIONS)(partial(_resolve_substitution, view))


def _resolve_substitution(
    view: WorkspaceView,
    _source: PriceSource,
    reported_id: str,
    today: date,
    model_name: str,
    is_platform: bool,
    *deployments: str,
) -> Substitution | None:
    """`_source` is only part of the cache key, so that a price refresh invalidates the result."""
    target = Target(model=model_name, platform=is_platform, deployments=deployments)
    requested, provider = view.get_model(target), view.get_provider(target)
    requested_name, reported_name = _normalize_id(get_base_model(requested)), _normalize_id(reported_id)
    if reported_name in (requested_name, _normalize_id(requested.upstream_id)):
        return None
    models = [
        endpoint_model
        for model in (view.platform_models if target.platform else view.known_models).values()
        for endpoint_model in [deployment.model for deployment in model.deployments] or [model]
    ]
    listed = [
        model for model in models if _normalize_id(model.upstream_id) == reported_name and model.HasField("prices")
    ]
    for model in listed:
        if model.provider == requested.provider:
            return Substitution(model.prices, is_estimate=False)
    requested_entry = catalogue.look_up_model(provider, get_base_model(requested), today)
    reported_entry = catalogue.look_up_model(provider, reported_id, today)
    if requested_entry.model_id and requested_entry.model_id == reported_entry.model_id:
        return None
    # An id outside the catalogue is the operator's own name for a deployment, and its configured price stands.
    is_deployment = not requested_entry.model_id
    if reported_entry.prices and not (is_deployment and requested.HasField("prices")):
        return Substitution(reported_entry.prices, is_estimate=False)
    if listed:
        # Another provider's price for the model.
        return Substitution(listed[0].prices, is_estimate=True)
    if (
        is_deployment
        or _is_release_name(reported_name, requested_name)
        or is_release_of(reported_id, requested.upstream_id)
    ):
        return None
    return Substitution(None, is_estimate=True)


def _is_release_name(reported_name: str, requested_name: str) -> bool:
    """Return whether `reported_name` adds only a namespace such as `us.anthropic.` and release tags."""
    namespace, is_found, suffix = reported_name.partition(requested_name)
    return bool(is_found and namespace[-1:] in ("", ".") and _RELEASE_TAGS.fullmatch(suffix))


def _normalize_id(model_id: str) -> str:
    return strip_release_date(strip_cloud_affixes(model_id.lower().rpartition("/")[2]))
