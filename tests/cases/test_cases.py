import pytest
import yaml
from google.protobuf.json_format import ParseDict

from steproute.common.v1.annotations_pb2 import Annotations, Step
from steproute.common.v1.conversation_pb2 import ROLE_USER, Message, Prompt, WireFormat
from steproute.policy.v1.policy_pb2 import Subject
from steproute.resolver.v1.resolver_pb2 import ResolveRequest
from steproute_services.classification.labelling import label_by_rules
from steproute_services.classification.sample import build_sample
from steproute_services.common import enum_codec
from steproute_services.common.errors import SteprouteError
from steproute_services.routing.cost_limits import fit_chain_to_cap
from steproute_services.routing.policy_rules import evaluate_policies, has_budget
from steproute_services.routing.resolve import resolve_call
from steproute_services.routing.statistics import Statistics
from tests.cases import CASES_DIRECTORY, build_view

CASES = [
    pytest.param(case, id=f"{path.stem}: {name}")
    for path in sorted(CASES_DIRECTORY.glob("*.yaml"))
    if path.stem != "workspace"
    for name, case in yaml.safe_load(path.read_text()).items()
]
ENUM_CODECS = {
    "task_type": enum_codec.TASK_TYPE,
    "step_class": enum_codec.STEP_CLASS,
    "kind": enum_codec.STEP_CLASS,
    "tier": enum_codec.TIER,
    "strategy": enum_codec.STRATEGY,
    "thinking": enum_codec.THINKING,
}


def build_request(view, call_spec):
    call = {
        field: ENUM_CODECS[field].parse(value) if field in ENUM_CODECS else value for field, value in call_spec.items()
    }
    prompt = Prompt(messages=[Message(role=ROLE_USER, text=call.pop("text", "Write a haiku about rain."))])
    sample = build_sample(prompt, Annotations(step=Step(kind=call.pop("kind", 0))), streaming=False)
    request = ResolveRequest(model="auto", labels=label_by_rules(sample), input_tokens=sample.input_tokens)
    for label in ("task_type", "complexity", "step_class", "tier"):
        if label in call:
            setattr(request.labels, label, call.pop(label))
    for label in ("capabilities", "suggested_capabilities"):
        getattr(request.labels, label).extend(map(enum_codec.CAPABILITY.parse, call.pop(label, ())))
    for wire_format, features in call.pop("native", {}).items():
        request.native_format = enum_codec.EnumCodec(WireFormat).parse(wire_format)
        request.native_features.extend(features)
    key, agent = view.config.keys[0], call.pop("agent", "default")
    request.ruling.CopyFrom(evaluate_policies(view, Subject(key=key.name, team=key.team, agent=agent), request.labels))
    request.budgeted = has_budget(view, key, agent)
    ParseDict(call, request)
    request.input_token_bound = 4 * request.input_tokens
    return request


def resolve_to_facts(view, request, statistics):
    try:
        decision = resolve_call(view, request, statistics).decision
    except SteprouteError as error:
        return {"error": error.reason_name, "message": str(error)}
    chain, notes = decision.chain, []
    if request.ruling.HasField("max_cost_nano_usd"):
        chain, notes = fit_chain_to_cap(
            view, decision, request.ruling, request.input_token_bound, request.max_output_tokens
        )
    return {
        "model": chain[0].model,
        "chain": [target.model for target in chain],
        "output_limit": chain[0].max_output_tokens,
        "basis": enum_codec.BASIS.names[decision.basis],
        "reason": decision.reason,
        "tier": enum_codec.TIER.names[decision.tier],
        "thinking": enum_codec.THINKING.names[decision.thinking],
        "thinking_source": enum_codec.THINKING_SOURCE.names[decision.thinking_source],
        "pin_json": decision.pin_json,
        "weights": [decision.weights.cost, decision.weights.latency, decision.weights.quality],
        "policies": list(request.ruling.policies),
        "removed": {candidate.model: candidate.removed for candidate in decision.candidates},
        "note": "; ".join([*decision.notes, *notes]),
    }


@pytest.mark.parametrize("case", CASES)
def test_case(case):
    assert set(case) <= {"workspace", "models", "statistics", "call", "expect"}
    view = build_view(case.get("models"), **case.get("workspace", {}))
    facts = resolve_to_facts(view, build_request(view, case.get("call", {})), Statistics(**case.get("statistics", {})))

    for fact, expected in case["expect"].items():
        assert fact in facts, facts
        if fact == "removed":
            assert all(cause in facts["removed"].get(model, "") for model, cause in expected.items()), facts["removed"]
        elif fact in ("note", "message"):
            assert expected in facts[fact]
        else:
            assert facts[fact] == expected, fact
