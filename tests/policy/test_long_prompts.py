"""Long prompts under a $1 cap and a $1 budget, through a running mesh."""

import pytest
import pytest_asyncio
import yaml

from tests.harness import start_mesh, wait_until
from tests.providers import Completion, TokenUsage, run_provider
from tests.routing.test_token_bounds import ENGLISH

pytestmark = pytest.mark.asyncio(loop_scope="module")

# 38,000 tokens at $5 a million cost $0.19. At one token a byte, rounded up, the worst case is $1.06.
PROMPT_BYTES = 200_000
ENGLISH_PROMPT = (ENGLISH * 2000)[:PROMPT_BYTES]
ENGLISH_TOKENS = 38_000


def build_config(server, policies):
    model = {"name": "large", "provider": "local", "tier": "complex", "context_window": 1_000_000}
    workspace = {
        "name": "acme",
        "providers": [server.build_config("local")],
        "models": [{**model, "max_output_tokens": 10_000, "usd_per_mtok": {"input": 5, "output": 25}}],
        "policies": policies,
        "budgets": [{"name": "run", "scope": "agent", "subject": "budgeted", "limit_usd": 1}],
        "quality_gate": {"enabled": False},
    }
    return {"workspaces": [workspace]}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def gateway(tmp_path_factory):
    async with run_provider("openai-compatible") as server:
        server.respond = lambda request: Completion("Done.", tokens=TokenUsage(ENGLISH_TOKENS, 40))
        config = build_config(server, [{"name": "cap", "when": {"agent": "capped"}, "max_cost_usd": 1}])
        async with start_mesh(config, tmp_path_factory.mktemp("mesh")) as running:
            running.server = server
            yield running


@pytest.mark.parametrize(("agent", "status"), [("capped", 403), ("budgeted", 402)])
async def test_a_prompt_that_could_cost_more_than_the_limit_is_rejected(gateway, agent, status):
    for text in ("x" * PROMPT_BYTES, "7 " * (PROMPT_BYTES // 2), "漢" * (PROMPT_BYTES // 3), ENGLISH_PROMPT * 3):
        assert (await gateway.post_chat(text, model="large", agent=agent)).status_code == status


@pytest.mark.parametrize("agent", ["capped", "budgeted"])
@pytest.mark.parametrize("model", ["large", "auto"])
async def test_an_english_prompt_that_costs_19_cents_is_served(gateway, agent, model):
    response = await gateway.post_chat(ENGLISH_PROMPT, model=model, agent=agent)

    assert response.status_code == 200, response.text
    assert float(response.json()["routing"]["cost_usd"]) == 0.191


async def test_whatif_agrees_with_the_router(gateway, tmp_path):
    await gateway.post_chat(ENGLISH_PROMPT, agent="uncapped")
    await wait_until(lambda: gateway.run_sql("SELECT 1 FROM calls WHERE agent = 'uncapped' AND duration_ms > 0"))
    draft = tmp_path / "draft.yaml"

    for cap, expected in ((1, "0 of"), (0.3, "1 of")):
        policies = [
            {"name": "cap", "when": {"agent": "capped"}, "max_cost_usd": 1},
            {"name": "draft", "when": {"agent": "uncapped"}, "max_cost_usd": cap},
        ]
        draft.write_text(yaml.safe_dump(build_config(gateway.server, policies)))
        result = await gateway.run_cli("whatif", draft, "--workspace", "acme")
        assert expected in result.stdout, result.stdout + result.stderr
