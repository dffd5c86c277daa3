"""The deployments and the configured fallbacks in a resolved chain."""

import pytest

from steproute.common.v1 import labels_pb2 as labels
from steproute.common.v1.conversation_pb2 import WIRE_FORMAT_MESSAGES
from steproute.resolver.v1.resolver_pb2 import ResolveRequest
from steproute_services.common.snapshot import Snapshot
from steproute_services.routing.resolve import resolve_call
from tests.harness.config import compile_document

PROVIDERS = {"proxy": "openai-compatible", "direct": "anthropic", "other": "openai"}
WORKSPACE = {
    "name": "acme",
    "providers": [
        {"name": name, "kind": kind, "base_url": "http://127.0.0.1:1/v1"} for name, kind in PROVIDERS.items()
    ],
    "models": [
        {
            "name": "pool",
            "base_model": "claude-haiku-5-5",
            "tier": "simple",
            "fallbacks": ["text-only", "disabled", "large"],
            "deployments": [
                {"provider": "proxy", "upstream_id": "a", "usd_per_mtok": {"input": 900, "output": 900}},
                {"provider": "direct", "upstream_id": "b"},
            ],
        },
        {"name": "medium", "provider": "other", "upstream_id": "gpt-6-luna", "tier": "medium"},
        {"name": "large", "provider": "other", "upstream_id": "gpt-6.3-astra", "tier": "complex"},
        {"name": "text-only", "provider": "proxy", "tier": "complex", "capabilities": ["streaming"]},
        {"name": "disabled", "provider": "other", "enabled": False},
    ],
    "aliases": {"claude": {"standard": ["pool"]}},
}
VIEW = Snapshot(compile_document({"workspaces": [WORKSPACE]})).workspaces["acme"]
SIMPLE = {"tier": labels.TIER_SIMPLE}


def resolve_chain(**fields):
    request = ResolveRequest(**{"model": "pool", "labels": SIMPLE, "input_tokens": 100} | fields)
    return resolve_call(VIEW, request).decision.chain


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, ["proxy/a", "direct/b"]),
        ({"model": "claude-haiku-5-5"}, ["proxy/a", "direct/b"]),
        ({"ruling": {"fenced_providers": {"proxy": "policy"}}}, ["direct/b"]),
        ({"native_format": WIRE_FORMAT_MESSAGES, "native_features": ["container"]}, ["direct/b"]),
        (
            {
                "model": "cap:claude",
                "labels": SIMPLE | {"step_class": labels.STEP_CLASS_CRITIC, "step_class_declared": True},
                "reviewed": {"provider": "proxy", "maker": "openai"},
            },
            ["direct/b"],
        ),
        (
            {"ruling": {"fenced_providers": {"proxy": "policy"}, "max_cost_nano_usd": 10**7}, "input_token_bound": 400},
            ["direct/b"],
        ),
    ],
    ids=["all", "by base model", "restriction", "format", "critic", "cap at the permitted price"],
)
def test_target_lists_the_deployments_that_can_serve_the_call(fields, expected):
    first = resolve_chain(**fields)[0]
    assert (first.model, first.deployments) == ("pool", expected)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, ["text-only", "large"]),
        ({"model": "auto"}, ["text-only", "large", "medium"]),
        ({"labels": SIMPLE | {"capabilities": [labels.CAPABILITY_TOOLS]}}, ["large"]),
        ({"ruling": {"fenced_providers": {"other": "policy"}}}, ["text-only"]),
        ({"model": "auto", "guidance": {"failed_models": ["text-only"]}}, ["large", "medium"]),
        ({"budgeted": True}, ["large"]),
        ({"model": "cap:claude"}, ["text-only"]),
        ({"fallbacks": ["medium"]}, ["medium"]),
        ({"ruling": {"force_model": "pool"}}, []),
        ({"max_price_model": "pool"}, []),
    ],
    ids=["pin", "auto", "capability", "restriction", "gate", "budget", "alias", "caller's", "forced", "holdout"],
)
def test_configured_fallbacks_meet_the_constraints_of_the_first_choice(fields, expected):
    assert [target.model for target in resolve_chain(**fields)] == ["pool", *expected]
