"""Probe, baseline and judge calls: checked against policy, reserved in budgets, dispatched and recorded."""

import time
from contextlib import suppress
from dataclasses import dataclass

from steproute.adapter.v1.adapter_pb2 import DispatchRequest, DispatchResponse
from steproute.common.v1.conversation_pb2 import Prompt
from steproute.common.v1.errors_pb2 import ERROR_REASON_NO_MATCHING_MODEL
from steproute.common.v1.routing_pb2 import PURPOSE_PROBE, Purpose, Target
from steproute.discovery.v1.discovery_pb2 import ProbeRequest
from steproute.discovery.v1.events_pb2 import Exploration
from steproute.policy.v1.policy_pb2 import ReserveRequest, SettleRequest
from steproute.resolver.v1.resolver_pb2 import Decision, ResolveRequest
from steproute_services.common.deployments import list_providers
from steproute_services.common.errors import SteprouteError, is_outcome_unknown
from steproute_services.common.ids import generate_id
from steproute_services.common.snapshot import WorkspaceView
from steproute_services.discovery.events import build_discovery_event
from steproute_services.discovery.model_pool import PoolModel
from steproute_services.events.log import EventLog
from steproute_services.mesh.peers import Peers
from steproute_services.routing.cost_limits import (
    MIN_PREDICTED_OUTPUT_MULTIPLE,
    MIN_USEFUL_OUTPUT_TOKENS,
    compute_input_token_bound,
    compute_worst_case_cost,
    fit_chain_to_cap,
    fit_chain_to_cost,
)
from steproute_services.routing.intent import Intent
from steproute_services.routing.provider_scope import get_provider_id
from steproute_services.wire.features import count_choices
from steproute_services.wire.hosted_tools import count_max_hosted_calls

RPC_TIMEOUT_SECONDS = 5.0
CALL_TIMEOUT_SECONDS = 300.0
# A call's worst-case cost is reserved, so its output limit is kept well below the model's maximum.
BASE_OUTPUT_TOKENS = 4096
EXPLORATION_INTENT = Intent("auto", discover=True)


@dataclass(slots=True)
class ExplorationCall:
    """One model call that policy allows, ready to dispatch. Costs are in nano-dollars."""

    pool_model: PoolModel
    request: DispatchRequest
    worst_case_cost: int
    input_bound: int
    min_reservation: int
    """The capacity that budgets must have. Below `worst_case_cost`, the output limit is lowered to fit."""
    cost: int = 0

    @property
    def platform(self) -> bool:
        return self.request.chain[0].platform


class ExplorationClient:
    """Makes the calls for one `ProbeRequest`, under the original caller's policies and budgets."""

    def __init__(self, peers: Peers, event_log: EventLog, view: WorkspaceView, probe_request: ProbeRequest) -> None:
        self._peers = peers
        self._event_log = event_log
        self._view = view
        self._probe_request = probe_request

    async def prepare_call(
        self,
        pool_model: PoolModel,
        purpose: Purpose.ValueType,
        prompt: Prompt,
        requirements: ResolveRequest,
        output_limit: int,
    ) -> ExplorationCall:
        """Build a call of `pool_model` on `prompt`. Raises if policy or the model's capabilities exclude it."""
        view = self._view
        decision = await self._resolve_target(pool_model.serving_target, requirements)
        if self._probe_request.discover and pool_model.search_target != pool_model.serving_target:
            with suppress(SteprouteError):
                decision = await self._resolve_target(pool_model.search_target, requirements)
        input_bound, hosted_calls = compute_input_token_bound(prompt), count_max_hosted_calls(prompt)
        target = Target()
        target.CopyFrom(decision.chain[0])
        if requirements.ruling.HasField("max_cost_nano_usd"):
            chain, _ = fit_chain_to_cap(
                view,
                decision,
                requirements.ruling,
                input_bound,
                prompt.max_output_tokens,
                hosted_calls=hosted_calls,
                choice_count=count_choices(prompt),
            )
            target.CopyFrom(chain[0])
        limits = (output_limit, target.max_output_tokens, prompt.max_output_tokens, pool_model.model.max_output_tokens)
        if (max_output_tokens := min(filter(None, limits))) != prompt.max_output_tokens:
            target.max_output_tokens = max_output_tokens
        request = DispatchRequest(
            workspace=view.name,
            config_version=view.version,
            call_id=generate_id("probe"),
            purpose=purpose,
            chain=[target],
            thinking=decision.thinking,
            time_left_ms=int(CALL_TIMEOUT_SECONDS * 1000),
            input_tokens=requirements.input_tokens,
            single_charge=True,
        )
        worst_case_cost = compute_worst_case_cost(
            view,
            [target],
            input_bound,
            prompt.max_output_tokens,
            hosted_calls=hosted_calls,
            choice_count=count_choices(prompt),
        )
        # A candidate keeps its limit, as a truncated completion would count against it.
        useful_limit = min(
            max_output_tokens,
            MIN_USEFUL_OUTPUT_TOKENS + MIN_PREDICTED_OUTPUT_MULTIPLE * self._probe_request.routing.usage.output_tokens,
        )
        min_limit = max_output_tokens if purpose == PURPOSE_PROBE else useful_limit
        min_reservation = compute_worst_case_cost(
            view, [target], input_bound, min_limit, hosted_calls=hosted_calls, choice_count=count_choices(prompt)
        )
        assert worst_case_cost is not None, "every pool model has a price"
        assert min_reservation is not None
        return ExplorationCall(pool_model, request, worst_case_cost, input_bound, min_reservation)

    async def execute_call(self, call: ExplorationCall, prompt: Prompt) -> DispatchResponse:
        """Reserve, dispatch and settle `call`. Raises if it fails; `call.cost` is set in either case."""
        call_id = call.request.call_id
        budgeted = bool(self._view.config.budgets) and not call.platform
        try:
            if budgeted:
                await self._reserve_budget(call, prompt)
            response = await self._dispatch_call(call, prompt)
        finally:
            if budgeted:
                with suppress(SteprouteError):
                    settlement = SettleRequest(call_id=call_id, cost_nano_usd=call.cost)
                    await self._peers.policy.Settle(settlement, timeout=RPC_TIMEOUT_SECONDS)
        if response.result.HasField("failure"):
            raise SteprouteError.from_failure(response.result.failure)
        return response

    async def _resolve_target(self, target: Target, requirements: ResolveRequest) -> Decision:
        """Return the resolver's decision for `target` as the settled model. Raises if it would not serve."""
        model = self._view.get_model(target)
        provider_ids = {name: get_provider_id(name, platform=target.platform) for name in list_providers(model)}
        excluded = [name for name in provider_ids if provider_ids[name] not in self._probe_request.allowed_providers]
        if len(excluded) == len(provider_ids):
            raise SteprouteError(
                ERROR_REASON_NO_MATCHING_MODEL,
                f"not asked: a policy or the call's alias excludes {', '.join(provider_ids.values())}",
            )
        request = ResolveRequest(workspace=self._view.name, config_version=self._view.version, model="auto")
        request.MergeFrom(requirements)
        for name in excluded:
            request.ruling.fenced_providers.setdefault(name, "the call's provider scope")
        request.discover = True
        request.guidance.settled.CopyFrom(target)
        decision = (await self._peers.resolver.Resolve(request, timeout=RPC_TIMEOUT_SECONDS)).decision
        first = decision.chain[0]
        if (first.model, first.platform) != (target.model, target.platform):
            reason = next(
                (candidate.removed for candidate in decision.candidates if candidate.model == target.model), ""
            )
            raise SteprouteError(
                ERROR_REASON_NO_MATCHING_MODEL, f"not asked: {reason or 'policy or the request rules it out'}"
            )
        return Decision(
            chain=[first], thinking=decision.thinking, predicted_output_tokens=decision.predicted_output_tokens
        )

    async def _reserve_budget(self, call: ExplorationCall, prompt: Prompt) -> None:
        """Reserve the call's worst-case cost, lowering its output limit if the budgets grant less."""
        reservation = ReserveRequest(
            subject=self._probe_request.subject,
            call_id=call.request.call_id,
            run_id=self._probe_request.routing.run_id,
            worst_case_nano_usd=max(call.worst_case_cost, call.min_reservation),
            min_nano_usd=call.min_reservation,
            time_left_ms=call.request.time_left_ms,
            exploration=True,
        )
        reserved = (await self._peers.policy.Reserve(reservation, timeout=RPC_TIMEOUT_SECONDS)).held_nano_usd
        if 0 < reserved < call.worst_case_cost:  # 0 if no budget covers the call
            chain = call.request.chain
            size = (call.input_bound, prompt.max_output_tokens)
            hosted_calls = count_max_hosted_calls(prompt)
            affordable = fit_chain_to_cost(
                self._view,
                chain,
                reserved,
                *size,
                long_lived_cache=True,
                hosted_calls=hosted_calls,
                choice_count=count_choices(prompt),
            )
            chain[0].CopyFrom(affordable[0])
            call.worst_case_cost = reserved

    async def _dispatch_call(self, call: ExplorationCall, prompt: Prompt) -> DispatchResponse:
        request = DispatchRequest(prompt=prompt)
        request.MergeFrom(call.request)
        # Without a result (timeout, cancellation, adapter crash), the provider may have billed the maximum output.
        call.cost = call.worst_case_cost
        try:
            response = await self._peers.adapter.Dispatch(request, timeout=CALL_TIMEOUT_SECONDS + RPC_TIMEOUT_SECONDS)
            call.cost = response.result.cost_nano_usd
            return response
        except SteprouteError as error:
            if not is_outcome_unknown(error):
                call.cost = 0
            raise
        finally:
            self._record_exploration(call)

    def _record_exploration(self, call: ExplorationCall) -> None:
        probe_request = self._probe_request
        event = build_discovery_event(
            self._view.name, probe_request.subject.agent, probe_request.routing.step_id, time.time()
        )
        event.discovery.exploration.CopyFrom(
            Exploration(
                call_id=probe_request.routing.call_id,
                purpose=call.request.purpose,
                model=call.pool_model.name,
                platform=call.platform,
                cost_nano_usd=call.cost,
            )
        )
        self._event_log.append_nowait(event)


def describe_failure(error: SteprouteError) -> str:
    """Describe `error` by its reason only: a provider's message may quote the prompt, which must not be stored."""
    return f"gave no answer ({error.reason_name})"
