"""A mapped model that the workspace does not list is never served by a more expensive one."""

import pytest

pytestmark = pytest.mark.asyncio(loop_scope="module")

FINE_TUNED = "ft:gpt-4o-mini-2024-07-18:acme::9xQ2"
WORKSPACE = {
    "aliases": {"local": {"standard": ["house-8b"]}},
    "keys": [
        {"name": "routed", "role": "operator", "model_map": {"*": "auto"}},
        {"name": "searching", "model_map": {"ft:*": "discover"}},
        {"name": "holdout", "model_map": {"*": "auto"}, "rollout_percent": 0},
        {"name": "local", "model_map": {"*": "cap:local"}},
        {"name": "local-holdout", "model_map": {"*": "cap:local"}, "rollout_percent": 0},
        {"name": "unmapped"},
    ],
}


async def send_chat(gateway, model, key):
    return await gateway.mesh.post_chat("Plan the migration.", model, gateway.mesh.keys[key], strategy="quality")


def list_requests(gateway):
    return [(kind, request.model) for kind, server in gateway.providers.items() for request in server.requests]


@pytest.mark.parametrize("key", ["routed", "searching", "holdout", "local-holdout"])
@pytest.mark.parametrize(
    ("model", "expected_cost_usd"),
    [
        (FINE_TUNED, 0.000054),  # 100 tokens at $0.30 a million, and 20 at $1.20
        ("ft:gpt-4o-mini:acme::9xQ2", None),
        ("ft:gpt-4.1-nano-2025-04-14:acme:triage:7aB1", None),
        ("ft:o4-mini-2025-04-16:acme::3cD4", None),
    ],
)
async def test_fine_tuned_model_passes_through(gateway, key, model, expected_cost_usd):
    response = await send_chat(gateway, model, key)
    assert response.status_code == 200, response.text
    assert list_requests(gateway) == [("openai", model)]
    assert response.json()["routing"]["cost_usd"] == expected_cost_usd


@pytest.mark.parametrize(("model", "key"), [("acme-7b", "routed"), ("acme-7b", "holdout"), (FINE_TUNED, "local")])
async def test_model_with_no_price_limit_is_rejected_with_the_remedy(gateway, model, key):
    response = await send_chat(gateway, model, key)
    assert response.status_code == 404
    assert f"{model!r}" in response.json()["error"]["message"]
    assert "Add it under `models`" in response.json()["error"]["message"]
    assert list_requests(gateway) == []


async def test_unmapped_key_cannot_call_an_unlisted_fine_tuned_model(gateway):
    assert (await send_chat(gateway, FINE_TUNED, "unmapped")).status_code == 404
    assert list_requests(gateway) == []
