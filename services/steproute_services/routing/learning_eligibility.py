"""Predicates on a call's routing that the router and the discovery service must evaluate identically."""

from xxhash import xxh3_64

from steproute.common.v1.conversation_pb2 import Prompt
from steproute.common.v1.labels_pb2 import STEP_CLASS_TOOL_ARG_FORMATTER
from steproute.common.v1.routing_pb2 import BASIS_ALIAS, BASIS_ANCHOR, BASIS_FORCED, BASIS_SCORE, Routing
from steproute.discovery.v1.discovery_pb2 import ProbeRequest
from steproute_services.common.labels import LOW_RISK
from steproute_services.common.model_selector import ALIAS_PREFIX


def is_learnable(routing: Routing, resolved_as: str, discover: bool) -> bool:
    """Return whether evidence could change the model: neither a policy nor a pin without `discover` fixed it."""
    return routing.basis != BASIS_FORCED and (discover or resolved_as == "auto" or resolved_as.startswith(ALIAS_PREFIX))


def compute_template_digest(routing: Routing, prompt: Prompt) -> str:
    """Return a digest of the call's prompt template and of its tools' definitions, in any order."""
    digest = xxh3_64(routing.template_fingerprint.encode())
    for definition in sorted([f"{tool.name}\0{tool.description}\0{tool.parameters_json}" for tool in prompt.tools[:]]):
        digest.update(definition.encode())
    return digest.hexdigest()


def get_step_key(request: ProbeRequest) -> tuple[str, str, str]:
    """Return the workspace, agent and step id of `request`."""
    return request.subject.workspace, request.subject.agent, request.routing.step_id


def get_anchor_model(routing: Routing) -> str:
    """Return the first attempted model if the resolver selected it as the anchor; otherwise empty."""
    return routing.attempts[0].model if routing.basis == BASIS_ANCHOR and routing.attempts else ""


def is_kind_downgrade(routing: Routing, resolved_as: str) -> bool:
    """Return whether the call went to a cheaper model because the caller declared its `step.kind`."""
    labels = routing.labels
    if not labels.step_class_declared or labels.step_class not in LOW_RISK:
        return False
    if routing.basis == BASIS_ALIAS:
        return labels.step_class == STEP_CLASS_TOOL_ARG_FORMATTER and resolved_as != "cap:cheap-fast"
    return routing.basis == BASIS_SCORE and routing.tier < labels.tier
