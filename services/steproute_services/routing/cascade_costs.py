"""The output limits and the maximum cost of a cascade's members under a cap, a budget or credit."""

from collections.abc import Iterable

from steproute.common.v1.routing_pb2 import CascadeMember
from steproute.resolver.v1.resolver_pb2 import Decision
from steproute_services.common.snapshot import WorkspaceView
from steproute_services.routing import cost_limits


def limit_member_output(view: WorkspaceView, decision: Decision, max_output_tokens: int) -> None:
    """Give each member an output limit if the caller set none. A member that reaches it escalates."""
    if max_output_tokens:
        return
    output_limit = max(cost_limits.DEFAULT_OUTPUT_TOKENS, cost_limits.compute_min_output_limit(decision))
    for member in decision.cascade_members:
        model = view.get_model(member.target)
        # Some servers reject an output limit that, added to the prompt, exceeds the context window.
        limits = (output_limit, model.max_output_tokens, model.context_window // 4)
        member.target.max_output_tokens = min(filter(None, limits))


def compute_max_member_cost(
    view: WorkspaceView, members: Iterable[CascadeMember], size_bounds: tuple[int, int, bool, int, int]
) -> int:
    """Return the sum of the worst-case costs of `members`, which have prices and output limits."""
    return sum(cost_limits.compute_worst_case_cost(view, [member.target], *size_bounds) or 0 for member in members)
