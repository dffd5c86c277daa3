"""Reserves an agent's credit before a dispatch on the platform's keys, so that it cannot be overdrawn."""

from contextlib import suppress

from steproute.discovery.v1.discovery_pb2 import Guidance, ReserveCreditRequest
from steproute.resolver.v1.resolver_pb2 import ResolveRequest
from steproute_services.common.errors import SteprouteError
from steproute_services.mesh.peers import Peers
from steproute_services.router.call import Call
from steproute_services.router.decision_cache import CostBounds

RESERVE_TIMEOUT_SECONDS = 1.0
NO_CREDIT_NOTE = "the agent's credit could not be reserved, so the platform's keys were not used"


async def reserve_credit(peers: Peers, call: Call, cost_bounds: CostBounds | None) -> bool:
    """Reserve the maximum cost on the platform's keys; False if credit is insufficient or discovery is unavailable."""
    if (
        cost_bounds
        and cost_bounds.platform_cost is not None
        and await _set_credit(peers, call, cost_bounds.platform_cost)
    ):
        return True
    call.routing.notes.append(NO_CREDIT_NOTE)
    return False


async def extend_credit(peers: Peers, call: Call, added_nano_usd: int) -> bool:
    """Add `added_nano_usd` to the call's credit reservation, and return whether it was granted."""
    return await _set_credit(peers, call, call.reserved_credit + added_nano_usd)


async def _set_credit(peers: Peers, call: Call, nano_usd: int) -> bool:
    request = ReserveCreditRequest(
        workspace=call.view.name,
        agent=call.agent,
        step_id=call.routing.step_id,
        call_id=call.id,
        worst_case_nano_usd=nano_usd,
    )
    with suppress(SteprouteError):
        if (await peers.discovery.ReserveCredit(request, timeout=RESERVE_TIMEOUT_SECONDS)).reserved:
            call.reserved_credit = nano_usd
            return True
    return False


def exclude_platform(request: ResolveRequest, guidance: bytes) -> bytes:
    """Removes platform targets from `request`, in place, and returns `guidance` without them."""
    parsed_guidance = Guidance.FromString(guidance)
    if request.continuity.target.platform:
        request.ClearField("continuity")
    if any(member.target.platform for member in parsed_guidance.cascade_members):
        # The resolver selects the third model of an incomplete cascade.
        del parsed_guidance.cascade_members[1:]
    if parsed_guidance.settled.platform:
        if request.continuity.candidate_id and parsed_guidance.cascade_members:
            # A member must not continue the cascade's tool loop alone.
            request.ClearField("continuity")
        parsed_guidance.ClearField("settled")
    return parsed_guidance.SerializeToString(deterministic=True)
