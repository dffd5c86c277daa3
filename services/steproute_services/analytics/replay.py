"""Resolves a group of recorded calls again, with the same functions as the router, policy and resolver."""

from collections import defaultdict
from typing import NamedTuple

from steproute.admin.v1.config_pb2 import Key
from steproute.common.v1.annotations_pb2 import STEP_MODE_DISCOVER, STEP_MODE_OFF, STEP_MODE_UNSPECIFIED, StepMode
from steproute.common.v1.labels_pb2 import STEP_CLASS_UNSPECIFIED, STRATEGY_UNSPECIFIED, Labels
from steproute.policy.v1.policy_pb2 import Subject
from steproute.resolver.v1.resolver_pb2 import ResolveRequest
from steproute_services.analytics.store import Row
from steproute_services.common.enum_codec import CAPABILITY, STEP_CLASS, STRATEGY, TASK_TYPE
from steproute_services.common.errors import SteprouteError
from steproute_services.common.snapshot import WorkspaceView
from steproute_services.routing.cost_limits import MAX_TOKENS
from steproute_services.routing.intent import Intent, resolve_intent
from steproute_services.routing.policy_rules import evaluate_policies, has_budget
from steproute_services.routing.resolve import resolve_call
from steproute_services.routing.resolve_request import build_resolve_request
from steproute_services.routing.statistics import Statistics
from steproute_services.routing.token_bounds import estimate_token_bound

MAX_CACHE_ENTRIES = 100_000


class ReplayRequest(NamedTuple):
    resolve_request: bytes
    """A serialised `ResolveRequest` without the prompt's length."""
    max_cost_nano_usd: int | None


class ChainEntry(NamedTuple):
    """A copy of a `Target` that compares quickly and holds no reference to its response."""

    model: str
    platform: bool


class ReplayResult(NamedTuple):
    chain: list[ChainEntry]
    """Empty if the call is rejected."""
    reason: str
    output_budget: int = 0
    input_token_range: range = range(0)
    """The prompt lengths for which this result is valid."""

    @property
    def model(self) -> str:
        return self.chain[0].model if self.chain else ""


class Replayer:
    """Replays routing decisions under one workspace configuration."""

    def __init__(self, view: WorkspaceView, statistics: Statistics) -> None:
        self.view = view
        self._statistics = statistics
        self._keys = {key.name: key for key in view.config.keys}
        self._cache: dict[tuple[bytes, int], list[ReplayResult]] = defaultdict(list)

    def infer_step_mode(self, group: Row) -> StepMode.ValueType:
        """Infer the unrecorded `step.mode`: it was set if the `discover` column disagrees with this configuration."""
        if group["cohort"] == "holdout" or self._get_intent(group, STEP_MODE_UNSPECIFIED).discover == group["discover"]:
            return STEP_MODE_UNSPECIFIED
        return STEP_MODE_DISCOVER if group["discover"] else STEP_MODE_OFF

    def build_request(self, group: Row, mode: StepMode.ValueType, *, in_rollout: bool) -> ReplayRequest:
        """Apply the key's model map and the policies to `group`, and return the request to resolve."""
        key, intent = self._get_key(group), self._get_intent(group, mode)
        if intent.is_mapped and not in_rollout:
            intent = intent.to_holdout(group["requested_model"])
        labels = Labels(
            task_type=TASK_TYPE.values[group["task_type"]],
            complexity=group["complexity"],
            step_class=STEP_CLASS.values.get(group["step_class"], STEP_CLASS_UNSPECIFIED),
            step_class_declared=group["step_class_declared"],
            tier=group["graded_tier"],
            capabilities=[CAPABILITY.values[name] for name in group["capabilities"]],
            suggested_capabilities=group["suggested_capabilities"],
        )
        request = build_resolve_request(
            intent,
            labels=labels,
            ruling=evaluate_policies(self.view, Subject(key=key.name, team=key.team, agent=group["agent"]), labels),
            strategy=STRATEGY.values.get(group["strategy"], STRATEGY_UNSPECIFIED),
        )
        request.embedding, request.budgeted = group["embedding"], has_budget(self.view, key, group["agent"])
        if group["settled"]:
            request.guidance.settled.model, request.guidance.settled.platform = group["model"], group["platform"]
        max_cost = request.ruling.max_cost_nano_usd if request.ruling.HasField("max_cost_nano_usd") else None
        return ReplayRequest(request.SerializeToString(deterministic=True), max_cost)

    def replay(self, replay_request: ReplayRequest, input_tokens: int) -> ReplayResult:
        """Resolve `replay_request` for a prompt of `input_tokens`, reusing a cached result valid at that length."""
        max_cost = replay_request.max_cost_nano_usd
        token_bound = 0 if max_cost is None else estimate_token_bound(self.view, input_tokens, max_cost)
        cached_results = self._cache[replay_request.resolve_request, token_bound]
        for result in cached_results:
            if input_tokens in result.input_token_range:
                return result
        if len(self._cache) > MAX_CACHE_ENTRIES:
            self._cache.clear()
        request = ResolveRequest.FromString(replay_request.resolve_request)
        request.input_tokens, request.input_token_bound = input_tokens, token_bound
        cached_results.append(self._resolve(request))
        return cached_results[-1]

    def _resolve(self, request: ResolveRequest) -> ReplayResult:
        try:
            response = resolve_call(self.view, request, self._statistics)
        except SteprouteError as rejection:
            # A longer prompt fits no more models.
            return ReplayResult([], str(rejection), input_token_range=range(request.input_tokens, MAX_TOKENS + 1))
        decision, input_token_range = response.decision, range(response.min_input_tokens, response.max_input_tokens + 1)
        return ReplayResult(
            [ChainEntry(target.model, target.platform) for target in decision.chain],
            decision.reason,
            decision.predicted_output_tokens,
            input_token_range,
        )

    def _get_key(self, group: Row) -> Key:
        """Return the group's key, or one with its recorded name and team if the configuration lacks it."""
        return self._keys.get(group["key"]) or Key(name=group["key"], team=group["team"])

    def _get_intent(self, group: Row, mode: StepMode.ValueType) -> Intent:
        return resolve_intent(self.view, self._get_key(group), group["agent"], group["requested_model"], mode)
