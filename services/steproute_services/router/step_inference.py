"""Writes a call's step id and template fingerprint into its record."""

from steproute.common.v1.annotations_pb2 import Annotations
from steproute.common.v1.conversation_pb2 import ROLE_SYSTEM, Prompt
from steproute.common.v1.labels_pb2 import Tier
from steproute_services.classification.labelling import label_by_rules
from steproute_services.classification.sample import build_sample
from steproute_services.classification.templates.fingerprints import compute_template_fingerprint, identify_call_site
from steproute_services.common.step_ids import append_tier
from steproute_services.router.call import Call
from steproute_services.router.discovery_client import DiscoveryClient
from steproute_services.router.identity import compute_fingerprint


def assign_call_site(call: Call) -> None:
    """Set the template fingerprint, and the step id to the declared one or else to the call site's."""
    routing = call.routing
    if step_id := call.step.id:
        routing.step_id, routing.template_fingerprint = (
            step_id,
            compute_template_fingerprint(call.prompt, call.messages),
        )
    else:
        routing.step_id, routing.template_fingerprint = identify_call_site(call.prompt, call.messages)


def assign_inferred_step(call: Call, tier: Tier.ValueType, discovery: DiscoveryClient) -> None:
    """Narrow the step id from the call site to its calls of `tier`, unless a step learned under `fp1` applies."""
    if discovery.has_legacy_steps(call.view.name, call.agent):
        legacy_id = compute_fingerprint(call.prompt, call.roles)
        step_decision = discovery.find_step_decision(call.view.name, call.agent, legacy_id)
        # A threshold of 1 marks an operator's pin.
        if step_decision and (step_decision.decision.threshold == 1 or _is_covered_by_legacy_step(call, tier)):
            call.routing.step_id = legacy_id
            return
    call.routing.step_id = append_tier(call.routing.step_id, tier)


def _is_covered_by_legacy_step(call: Call, tier: Tier.ValueType) -> bool:
    """Return whether the evidence under the call's `fp1` id comes from its call site, and from `tier` or higher.

    That evidence records no tier. It has at least the tier that the system prompt and the tools give any call.
    """
    if not call.routing.template_fingerprint or call.roles[0] != ROLE_SYSTEM:
        return False
    constant_prompt = Prompt(
        messages=[message for message in call.messages if message.role == ROLE_SYSTEM], tools=call.prompt.tools
    )
    return tier <= label_by_rules(build_sample(constant_prompt, Annotations(step=call.step), streaming=False)).tier
