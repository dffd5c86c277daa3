"""Routing behaviour as data. Each YAML file but `workspace.yaml` maps a sentence to a case:

workspace:   settings to add to `workspace.yaml`
models:      changes to its models, by name; null removes a field
statistics:  what has been observed
call:        the text, labels that override the rules', and fields of a `ResolveRequest`
expect:      facts about the decision; `removed`, `note` and `message` need only be contained
"""

from pathlib import Path

import yaml

from steproute_services.common.snapshot import Snapshot
from tests.harness.config import compile_document

CASES_DIRECTORY = Path(__file__).parent
BASE_WORKSPACE = yaml.safe_load((CASES_DIRECTORY / "workspace.yaml").read_text())


def build_view(models=None, **settings):
    """Return a view of `workspace.yaml` with `settings` added, and the overrides in `models` applied by name."""
    merged_models = [model | (models or {}).get(model["name"], {}) for model in BASE_WORKSPACE["models"]]
    model_configs = [{field: value for field, value in model.items() if value is not None} for model in merged_models]
    return compile_view(BASE_WORKSPACE | {"models": model_configs} | settings)


def compile_view(workspace):
    return Snapshot(compile_document({"workspaces": [workspace]})).get_workspace(workspace["name"])
