"""Interprets a call's `model` field under its key's model map, the rollout and the discovery settings."""

from fnmatch import fnmatchcase
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from steproute.admin.v1.config_pb2 import Key
from steproute.common.v1.annotations_pb2 import STEP_MODE_DISCOVER, StepMode
from steproute_services.common.model_names import find_fine_tuned_family, find_requested_model
from steproute_services.common.model_selector import is_pin
from steproute_services.common.snapshot import WorkspaceView
from steproute_services.routing.provider_scope import is_configured_alias


class Intent(NamedTuple):
    model: str
    """`auto`, `cap:<alias>` or a pin."""
    discover: bool
    max_price_model: str = ""
    """The model that a mapped program requested; no more expensive model is selected."""
    is_mapped: bool = False

    @property
    def is_pinned(self) -> bool:
        return is_pin(self.model)

    def to_holdout(self, requested_model: str) -> Intent:
        """Return the intent of a held-out call: a pin to the model that the mapped program requested."""
        return self._replace(model=self.max_price_model or requested_model, discover=False)


def resolve_intent(view: WorkspaceView, key: Key, agent: str, model: str, mode: StepMode.ValueType) -> Intent:
    """Apply the key's model map to `model`, and determine from `mode` and `agent` whether discovery is on."""
    max_price_model, is_mapped = "", False
    if is_pin(model):
        for mapping in key.model_map:
            if fnmatchcase(model, mapping.pattern):
                requested_model = find_requested_model(view, model)
                if requested_model is None:
                    return _pin_unknown_model(view, model, mapping.model)
                if not requested_model.embedding:
                    model, max_price_model, is_mapped = mapping.model, requested_model.name, True
                break
    if mode:
        discover = mode == STEP_MODE_DISCOVER
    else:
        discover = model == "discover" or (model == "auto" and agent in view.get_derived(_collect_discovery_agents))
    return Intent("auto" if model == "discover" else model, discover, max_price_model, is_mapped)


def is_in_rollout(key: Key, run_id: str) -> bool:
    """Return whether `run_id` hashes into the key's `rollout_percent`. Raising the percentage only adds runs."""
    return xxh3_64_intdigest(run_id.encode()) % 100 < key.rollout_percent


def _pin_unknown_model(view: WorkspaceView, model: str, mapped_to: str) -> Intent:
    """Return a pin for a mapped `model` with no price limit, which the resolver rejects unless it is fine-tuned.

    A fine-tuned model passes through. If `mapped_to` is a configured alias, it does so only in the holdout.
    """
    family = find_fine_tuned_family(view, model)
    if family is None:
        return Intent(model, discover=False, max_price_model=model, is_mapped=True)
    pin = model if is_configured_alias(view, mapped_to) else family.name
    return Intent(pin, discover=False, max_price_model=family.name, is_mapped=True)


def _collect_discovery_agents(view: WorkspaceView) -> frozenset[str]:
    return frozenset(agent.name for agent in view.config.agents if agent.discovery)
