"""Applies discovery's `RunPlan` to a call: its run's group, and the variant that serves its step."""

import math

from steproute.resolver.v1.resolver_pb2 import ResolveRequest
from steproute_services.router.call import Call
from steproute_services.router.discovery_client import CachedStepDecision
from steproute_services.routing.run_assignment import ANCHOR_VARIANT, is_control_run, select_variant


def assign_run_group(call: Call, step_decision: CachedStepDecision, request: ResolveRequest) -> bytes:
    """Record the group of the call's run, and return its serialized `Guidance`.

    If the anchor must serve, this sets `request.discover`, under which the resolver selects the anchor.
    """
    plan, routing, min_score = step_decision.decision.run_plan, call.routing, call.record.min_score
    assignment = call.record.run_assignment
    assignment.period, assignment.control = plan.period, is_control_run(routing.run_id, plan.control_percent)
    variants = {} if assignment.control else {variant.name: variant for variant in plan.variants}
    name = assignment.variant = select_variant(routing.run_id, routing.step_id, variants)
    if name == ANCHOR_VARIANT or (assignment.control and not plan.pinned):
        request.discover = True
        routing.notes.append(
            "control run: it stays on the anchors" if assignment.control else "run outcomes keep this run on the anchor"
        )
        return step_decision.get_guidance(min_score=math.inf)
    if name and variants[name].HasField("guidance") and min_score <= step_decision.decision.threshold:
        return variants[name].guidance.SerializeToString(deterministic=True)
    return step_decision.get_guidance(min_score)
