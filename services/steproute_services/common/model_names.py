"""Lookup of a workspace's models by the names that callers send."""

import re

from steproute.admin.v1.config_pb2 import Model
from steproute_services.common.snapshot import WorkspaceView

_RELEASE_SUFFIX = re.compile(r"[-@](?:latest|\d{8}|\d{4}-\d\d-\d\d)$")
FINE_TUNED_PREFIXES = ("ft:gpt-4o-mini-2024-", "ft:gpt-4o-2024-", "ft:gpt-3.5-turbo", "ft:gpt-4", "ft:")
"""Most specific first. OpenAI's fine-tuned models that share a prefix share prices and request parameters."""


def find_model(view: WorkspaceView, name: str) -> Model | None:
    """Return the model with this name or upstream id (optionally after `<provider>/`), ignoring case.

    Without an exact match, release date suffixes are ignored on both sides.
    """
    if model := view.models.get(name):
        return model
    models_by_name, name = view.get_derived(_index_models_by_name), name.strip().lower()
    return models_by_name.get(name) or models_by_name.get(strip_release_date(name))


def find_requested_model(view: WorkspaceView, name: str) -> Model | None:
    """Like `find_model`, but also search the workspace's unlisted models, which mapped programs may request."""
    unlisted = view.unlisted_models
    return (
        unlisted.get(name)
        or find_model(view, name)
        or view.get_derived(_index_unlisted_models).get(strip_release_date(name))
    )


def find_fine_tuned_family(view: WorkspaceView, name: str) -> Model | None:
    """Return the unlisted model `<prefix>*` that represents the fine-tuned id `name`, if there is one."""
    prefix = next(filter(name.startswith, FINE_TUNED_PREFIXES), None)
    return view.unlisted_models.get(f"{prefix}*") if prefix else None


def is_release_of(release: str, upstream_id: str) -> bool:
    """Return whether `release` is `upstream_id` with another date, or a fine-tuned id with that prefix."""
    if upstream_id in FINE_TUNED_PREFIXES:
        return release.startswith(upstream_id)
    return strip_release_date(release) == strip_release_date(upstream_id)


def strip_release_date(name: str) -> str:
    """Remove a trailing release date or `latest` from a model name."""
    return _RELEASE_SUFFIX.sub("", name)


def _index_unlisted_models(view: WorkspaceView) -> dict[str, Model]:
    return {strip_release_date(name): model for name, model in view.unlisted_models.items()} | view.unlisted_models


def _index_models_by_name(view: WorkspaceView) -> dict[str, Model]:
    """Index models by every lowercase name they accept. Exact names and enabled models take precedence."""
    models = sorted(view.models.values(), key=lambda model: not model.enabled)
    exact_names = [(model.name, model) for model in models]
    exact_names += [
        (prefix + model.upstream_id, model)
        for model in models
        # A name with a provider must not reach the other providers of a model's deployments.
        for prefix in (("",) if model.deployments else ("", f"{model.provider}/"))
    ]
    undated_names = [(strip_release_date(name), model) for name, model in exact_names]
    return {name.lower(): model for name, model in reversed(exact_names + undated_names)}
