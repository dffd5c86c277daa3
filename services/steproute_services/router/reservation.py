"""The reserve stage of a call: reserves its maximum cost against its budgets."""

from steproute.adapter.v1.adapter_pb2 import DispatchRequest
from steproute.common.v1.errors_pb2 import ERROR_REASON_BUDGET_EXCEEDED, ERROR_REASON_RATE_LIMITED
from steproute.policy.v1.policy_pb2 import ReserveRequest, Ruling, SettleRequest
from steproute.resolver.v1.resolver_pb2 import Decision
from steproute_services.common.errors import SteprouteError
from steproute_services.mesh.peers import Peers
from steproute_services.router.call import Call
from steproute_services.router.credit import NO_CREDIT_NOTE, extend_credit
from steproute_services.router.planner import Plan
from steproute_services.routing.attempt_costs import compute_max_cost, get_size_bounds
from steproute_services.routing.budget_scope import get_classification_id
from steproute_services.routing.cost_limits import describe_chain_changes, fit_chain_to_cap, fit_chain_to_cost


async def reserve_budgets(peers: Peers, call: Call, plan: Plan, dispatch: DispatchRequest) -> None:
    """Reserve the call's maximum cost, and trim the chain in `dispatch` to the amount that the budgets grant."""
    cost_bounds = plan.cost_bounds
    assert cost_bounds is not None
    request = ReserveRequest(
        subject=plan.caller_policy.subject,
        call_id=call.id,
        run_id=call.routing.run_id,
        time_left_ms=call.remaining_ms,
        rate_limit_counted=not call.rate_limit_pending,
        worst_case_nano_usd=cost_bounds.first_model_cost,
        with_fallbacks_nano_usd=cost_bounds.chain_cost or 0,
        min_nano_usd=cost_bounds.short_output_cost,
        expiry_cost_nano_usd=cost_bounds.first_model_cost or 0,
    )
    if call.record.classification_reserved:
        request.replaces.CopyFrom(build_classification_settlement(call))
    # Set first: if the response is lost, the record must still release the reservation.
    call.record.reserved = True
    try:
        reserved_nano_usd = (await peers.policy.Reserve(request)).held_nano_usd
    except SteprouteError as error:
        call.record.reserved = error.reason not in (ERROR_REASON_BUDGET_EXCEEDED, ERROR_REASON_RATE_LIMITED)
        raise
    call.classification_settled = True
    # Less than the minimum is reserved only if no budget covers the call: it was deleted after the decision.
    is_budgeted = reserved_nano_usd >= (
        request.worst_case_nano_usd if cost_bounds.short_output_cost is None else cost_bounds.short_output_cost
    )
    if is_budgeted and reserved_nano_usd < request.with_fallbacks_nano_usd:
        dispatch.max_cost_nano_usd = reserved_nano_usd
        chain = plan.decision.chain
        size_bounds = (
            cost_bounds.input_token_bound,
            call.prompt.max_output_tokens,
            cost_bounds.long_lived_cache,
            cost_bounds.max_hosted_calls,
            cost_bounds.choice_count,
        )
        trimmed_chain = fit_chain_to_cost(call.view, chain, reserved_nano_usd, *size_bounds)
        del dispatch.chain[:]
        dispatch.chain.extend(trimmed_chain)
        call.routing.notes.extend(describe_chain_changes(chain, trimmed_chain, "a budget"))


async def reserve_restored_reasoning(
    peers: Peers, call: Call, plan: Plan, dispatch: DispatchRequest, restored_tokens: int
) -> None:
    """Raise the input token bound and the reservation by `restored_tokens` of reasoning that the adapter adds."""
    view, unserved_cost = call.view, call.unserved_cost
    spent_nano_usd = unserved_cost + dispatch.previous_result.cost_nano_usd
    first_model_cost = compute_max_cost(view, dispatch, dispatch.chain[0])
    fallback_nano_usd = unserved_cost + dispatch.max_cost_nano_usd - spent_nano_usd - first_model_cost
    dispatch.input_token_bound += restored_tokens - dispatch.restored_tokens
    dispatch.restored_tokens = restored_tokens
    if dispatch.chain[0].platform:
        await _reserve_added_credit(peers, call, dispatch, first_model_cost)
    cap = plan.ruling.max_cost_nano_usd if plan.ruling.HasField("max_cost_nano_usd") else None
    if cap is not None:
        decision = Decision(chain=dispatch.chain)
        remaining_ruling = Ruling(max_cost_nano_usd=cap - spent_nano_usd)
        chain, notes = fit_chain_to_cap(view, decision, remaining_ruling, *get_size_bounds(dispatch))
        del dispatch.chain[:]
        dispatch.chain.extend(chain)
        dispatch.previous_result.notes.extend(notes)
    required_nano_usd = spent_nano_usd + compute_max_cost(view, dispatch, dispatch.chain[0])
    max_cost = required_nano_usd + max(fallback_nano_usd, 0)
    max_cost = max_cost if cap is None else min(max_cost, cap)
    dispatch.max_cost_nano_usd = (
        await replace_reservation(peers, call, plan, required_nano_usd, max_cost) - unserved_cost
    )


async def replace_reservation(peers: Peers, call: Call, plan: Plan, required_nano_usd: int, max_nano_usd: int) -> int:
    """Reserve `required_nano_usd` for the whole call, and up to `max_nano_usd`; return the call's new cost limit."""
    if not plan.caller_policy.has_budget:
        return max_nano_usd
    request = ReserveRequest(
        subject=plan.caller_policy.subject,
        call_id=call.id,
        run_id=call.routing.run_id,
        time_left_ms=call.remaining_ms,
        rate_limit_counted=True,
        worst_case_nano_usd=required_nano_usd,
        with_fallbacks_nano_usd=max_nano_usd,
        expiry_cost_nano_usd=required_nano_usd,
        replaces=SettleRequest(call_id=call.id),
    )
    return max((await peers.policy.Reserve(request)).held_nano_usd, required_nano_usd)


async def _reserve_added_credit(peers: Peers, call: Call, dispatch: DispatchRequest, reserved_cost: int) -> None:
    """Extend the credit for the first target beyond `reserved_cost`; if that fails, remove the target."""
    if await extend_credit(peers, call, compute_max_cost(call.view, dispatch, dispatch.chain[0]) - reserved_cost):
        return
    del dispatch.chain[0]
    if not dispatch.chain:
        raise SteprouteError(ERROR_REASON_BUDGET_EXCEEDED, "The agent's credit does not cover the restored reasoning.")
    dispatch.previous_result.notes.append(NO_CREDIT_NOTE)


def build_classification_settlement(call: Call) -> SettleRequest:
    return SettleRequest(call_id=get_classification_id(call.id), cost_nano_usd=call.record.overhead_nano_usd)
