"""No provider outside a configured alias receives a completion or classification request."""

import pytest

from tests.harness.gateway import MODELS
from tests.providers import ErrorResponse

pytestmark = pytest.mark.asyncio(loop_scope="module")

WORKSPACE = {
    "aliases": {"local": {"standard": ["house-8b"]}, "cloud": {"standard": [MODELS["openai"]]}},
    "classifier": {"model": MODELS["openai"]},
    "keys": [{"name": "app", "role": "operator"}, {"name": "mapped", "model_map": {"claude-*": "cap:local"}}],
}
ON_PREMISES = "openai-compatible"


def get_reached_providers(gateway):
    return {kind for kind, server in gateway.providers.items() if server.requests}


@pytest.mark.parametrize(("model", "key"), [("cap:local", "app"), (MODELS["anthropic"], "mapped")])
@pytest.mark.parametrize("kind", [None, "planner", "tool-arg-formatter", "critic"])
async def test_completion_and_classification_stay_in_the_alias(gateway, model, key, kind):
    annotations = {"step": {"kind": kind}, "fallbacks": [MODELS["gemini"]]}
    response = await gateway.mesh.post_chat("Plan the treatment", model, gateway.mesh.keys[key], **annotations)
    routing = response.json()["routing"]
    assert (routing["model"], routing["classifier"]) == ("house-8b", "heuristic")
    assert get_reached_providers(gateway) == {ON_PREMISES}


async def test_classifier_model_inside_the_alias_is_used(gateway):
    await gateway.mesh.post_chat("Name a river.", "cap:cloud")
    assert len(gateway.providers["openai"].requests) == 2


async def test_misspelled_alias_sends_nothing(gateway):
    assert (await gateway.mesh.post_chat("Plan the treatment", "cap:locl")).status_code == 404
    assert get_reached_providers(gateway) == set()


async def test_outage_has_no_fallback_outside_the_alias(gateway):
    gateway.providers[ON_PREMISES].enqueue(*[ErrorResponse(503)] * 10)
    assert (await gateway.mesh.post_chat("Hello", "cap:local")).status_code >= 500
    assert get_reached_providers(gateway) == {ON_PREMISES}
