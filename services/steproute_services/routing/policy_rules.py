"""Matches policies against a call, and combines their effects.

A set of policies is a bitmask with one bit per policy, so a call is tested against all of them in a few operations.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import compress

from steproute.admin.v1.config_pb2 import Key, Policy
from steproute.common.v1.labels_pb2 import Labels
from steproute.policy.v1.policy_pb2 import Ruling, Subject
from steproute_services.common.deployments import list_providers
from steproute_services.common.labels import MAX_COMPLEXITY
from steproute_services.common.snapshot import WorkspaceView
from steproute_services.routing.budget_scope import fold_agent_name, match_budgets
from steproute_services.routing.provider_scope import compute_allowed_providers

_DIGITS_AS_FLAGS = bytes.maketrans(b"01", b"\0\1")


def evaluate_policies(view: WorkspaceView, subject: Subject, labels: Labels) -> Ruling:
    """Return the combined effect of the policies that match `subject` and `labels`."""
    index = view.get_derived(_PolicyIndex)
    matched_mask = index.match_subject(subject.key, subject.team, subject.agent) & index.match_labels(labels)
    ruling = Ruling(policies=list(_select_by_mask(matched_mask, index.names)))
    if block_mask := matched_mask & index.block_mask:
        ruling.blocked_by = index.get_first_policy(block_mask).name
    if prefer_mask := matched_mask & index.prefer_mask:
        ruling.prefer = index.get_first_policy(prefer_mask).prefer
    if force_mask := matched_mask & index.force_mask:
        ruling.force_model = index.get_first_policy(force_mask).force_model
    if cap_mask := matched_mask & index.cap_mask:
        ruling.max_cost_nano_usd = min(_select_by_mask(cap_mask, index.caps))
    if cache_mask := matched_mask & index.cache_mask:
        ruling.cache_ttl_seconds = min(_select_by_mask(cache_mask, index.cache_ttls))
    for provider, provider_mask in index.restriction_masks.items():
        if restriction_mask := matched_mask & provider_mask:
            ruling.fenced_providers[provider] = index.get_first_policy(restriction_mask).name
    return ruling


def find_classifier_providers(view: WorkspaceView, key: Key, agent: str) -> frozenset[str]:
    """Return the classifier model's providers that policies let receive this caller's prompts under any labels."""
    model = view.models.get(view.config.classifier.model)
    if model is None:
        return frozenset()
    index = view.get_derived(_PolicyIndex)
    subject_mask = index.match_subject(key.name, key.team, agent)
    # An unconditional `force_model` fixes the model, as a pin does, and no other provider needs the prompt.
    if subject_mask & (index.block_mask | index.force_mask) & index.any_labels_mask:
        return frozenset()
    restricted = {provider for provider, mask in index.restriction_masks.items() if subject_mask & mask}
    return compute_allowed_providers(view, "auto", restricted=restricted).intersection(list_providers(model))


def has_budget(view: WorkspaceView, key: Key, agent: str) -> bool:
    return any(match_budgets(view.config.budgets, Subject(key=key.name, team=key.team, agent=agent), run_id=""))


class _ConditionIndex:
    """One condition of every policy, indexed by the values that satisfy it."""

    def __init__(self, values_by_policy: Sequence[Sequence[Hashable]]) -> None:
        self.unset_mask = _build_mask(not values for values in values_by_policy)
        self._masks_by_value: dict[Hashable, int] = defaultdict(int)
        for policy_index, values in enumerate(values_by_policy):
            for value in values:
                self._masks_by_value[value] |= 1 << policy_index

    def match_values(self, *values: Hashable) -> int:
        """Return the mask of the policies that leave this condition unset or accept any of `values`."""
        mask = self.unset_mask
        for value in values:
            mask |= self._masks_by_value.get(value, 0)
        return mask


class _PolicyIndex:
    def __init__(self, view: WorkspaceView) -> None:
        self._policies = policies = list(view.config.policies)
        self.names = [policy.name for policy in policies]
        self.caps = [policy.max_cost_nano_usd for policy in policies]
        self.cache_ttls = [policy.cache_ttl_seconds for policy in policies]

        self._key = _ConditionIndex([policy.when.key for policy in policies])
        self._team = _ConditionIndex([policy.when.team for policy in policies])
        self._agent = _ConditionIndex([[*map(fold_agent_name, policy.when.agent)] for policy in policies])
        self._task_type = _ConditionIndex([policy.when.task_type for policy in policies])
        self._step_class = _ConditionIndex([policy.when.step_class for policy in policies])
        self._capability = _ConditionIndex([policy.when.capability for policy in policies])
        self._complexity = _ConditionIndex([_list_complexities(policy) for policy in policies])
        self.any_labels_mask = (
            self._task_type.unset_mask
            & self._step_class.unset_mask
            & self._capability.unset_mask
            & self._complexity.unset_mask
        )

        self.block_mask = _build_mask(policy.block for policy in policies)
        self.prefer_mask = _build_mask(policy.prefer for policy in policies)
        self.force_mask = _build_mask(policy.force_model for policy in policies)
        self.cap_mask = _build_mask(policy.HasField("max_cost_nano_usd") for policy in policies)
        self.cache_mask = _build_mask(self.cache_ttls)
        allowed = _ConditionIndex([policy.allow_providers for policy in policies])
        denied = _ConditionIndex([policy.deny_providers for policy in policies])
        self.restriction_masks = {
            provider: ~allowed.match_values(provider) | (denied.match_values(provider) & ~denied.unset_mask)
            for provider in (*view.providers, *view.platform_providers)
        }

    def match_subject(self, key: str, team: str, agent: str) -> int:
        return (
            self._key.match_values(key)
            & self._team.match_values(team)
            & self._agent.match_values(fold_agent_name(agent))
        )

    def match_labels(self, labels: Labels) -> int:
        return (
            self._task_type.match_values(labels.task_type)
            & self._complexity.match_values(labels.complexity)
            & self._step_class.match_values(labels.step_class)
            & self._capability.match_values(*labels.capabilities, *labels.suggested_capabilities)
        )

    def get_first_policy(self, mask: int) -> Policy:
        """Return the policy of the lowest set bit of `mask`."""
        return self._policies[(mask & -mask).bit_length() - 1]


def _list_complexities(policy: Policy) -> Sequence[int]:
    min_complexity, max_complexity = policy.when.complexity_min, policy.when.complexity_max
    return (
        range(min_complexity or 1, (max_complexity or MAX_COMPLEXITY) + 1) if min_complexity or max_complexity else ()
    )


def _build_mask(flags: Iterable[object]) -> int:
    return sum(1 << policy_index for policy_index, flag in enumerate(flags) if flag)


def _select_by_mask[T](mask: int, values: Sequence[T]) -> Iterator[T]:
    """Return the values at the indexes of the set bits of `mask`."""
    return compress(values, f"{mask:b}".encode()[::-1].translate(_DIGITS_AS_FLAGS))
