"""Evaluates saved or draft policies against sample text."""

from steproute.admin.v1.config_pb2 import Key, Workspace
from steproute.common.v1.annotations_pb2 import Annotations
from steproute.common.v1.conversation_pb2 import ROLE_USER, Message, Prompt
from steproute.policy.v1.policy_pb2 import PreviewRequest, PreviewResponse, Subject
from steproute_services.classification.labelling import label_by_rules
from steproute_services.classification.sample import build_sample
from steproute_services.common.enum_codec import format_suggestion
from steproute_services.common.errors import build_invalid_request_error
from steproute_services.common.ids import DEFAULT_AGENT
from steproute_services.common.snapshot import WorkspaceView
from steproute_services.config import validation
from steproute_services.config.entry_compiler import compile_policy
from steproute_services.routing.policy_rules import evaluate_policies
from steproute_services.routing.scoring import get_weights


def preview_policies(view: WorkspaceView, request: PreviewRequest) -> PreviewResponse:
    """Classify `request.text` by rules and evaluate the policies for it. Call no model and save nothing."""
    keys = {key.name: key for key in view.config.keys}
    if request.key and request.key not in keys:
        raise build_invalid_request_error(
            f"There is no key {request.key[:80]!r}{format_suggestion(request.key, keys) or '.'}"
        )
    key = keys.get(request.key, Key())
    subject = Subject(key=key.name, team=request.team or key.team, agent=request.agent or key.agent or DEFAULT_AGENT)
    prompt = Prompt(messages=[Message(role=ROLE_USER, text=request.text)])
    labels = label_by_rules(build_sample(prompt, Annotations(), streaming=False))
    decision = evaluate_policies(
        _merge_drafts(view, request) if request.drafts or request.drafts_only else view, subject, labels
    )
    weights = get_weights(view.config, decision.prefer)
    return PreviewResponse(labels=labels, allowed=not decision.blocked_by, ruling=decision, weights=weights)


def _merge_drafts(view: WorkspaceView, request: PreviewRequest) -> WorkspaceView:
    """Return a view whose policies include `request.drafts`, validated as they would be on saving."""
    policies = {} if request.drafts_only else {policy.name: policy for policy in view.config.policies}
    providers = {*view.providers, *view.platform_providers}
    for draft_path, draft in validation.iterate_named_entries("drafts", request.drafts):
        policies[draft.name] = compile_policy(draft_path, draft, view.models, providers)
    config = Workspace(name=view.name, providers=view.config.providers, policies=policies.values())
    return WorkspaceView(config, view.platform, view.version)
