"""Compiling a model's `deployments`, `base_model` and `fallbacks`."""

import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from steproute.admin.v1.config_pb2 import Model
from steproute.admin.v1.state_pb2 import State
from steproute.common.v1.conversation_pb2 import Usage
from steproute_services.admin.providers import disconnect_provider
from steproute_services.common.deployments import list_providers, merge_deployments
from steproute_services.common.errors import SteprouteError
from steproute_services.common.pricing import compute_cost
from steproute_services.config.diff import diff_states
from steproute_services.config.loader import from_document
from steproute_services.config.merge import merge_configs
from tests.harness.config import compile_document

PROVIDERS = [
    {"name": "openai", "kind": "openai"},
    {"name": "azure", "kind": "azure", "base_url": "https://acme.openai.azure.com", "region": "swedencentral"},
    {"name": "bedrock", "kind": "bedrock", "region": "us-east-1"},
]
AZURE, OPENAI = {"provider": "azure", "upstream_id": "prod"}, {"provider": "openai"}
RATES = st.fixed_dictionaries(dict.fromkeys(("input", "output", "cache_read"), st.integers(0, 10**10)))
PRICES = st.fixed_dictionaries(
    {
        "rates": RATES,
        "request_fee_nano_usd": st.integers(0, 1000),
        "long_context": st.lists(
            st.fixed_dictionaries({"above_input_tokens": st.integers(1, 1000), "rates": RATES}), max_size=1
        ),
    }
)


def build_document(*models):
    return {"workspaces": [{"name": "acme", "providers": PROVIDERS, "models": list(models)}]}


def build_pool(*deployments, **settings):
    return {"name": "pool", "base_model": "gpt-6-luna", "deployments": list(deployments), **settings}


def compile_model(model):
    return compile_document(build_document(model, {"name": "embed", **OPENAI})).workspaces[0].models[0]


@pytest.mark.parametrize("model", [build_pool(OPENAI, AZURE), {"name": "gpt-6-luna", "deployments": [OPENAI, AZURE]}])
def test_each_deployment_has_its_providers_price(model):
    compiled = compile_model(model)
    direct, regional = (deployment.model.prices.rates.input for deployment in compiled.deployments)
    assert [deployment.name for deployment in compiled.deployments] == ["openai/gpt-6-luna", "azure/prod"]
    assert 0 < direct < regional == compiled.prices.rates.input


def test_base_model_describes_a_model_with_a_single_provider():
    named = compile_model({"name": "gpt-6-luna", "provider": "azure"})
    deployed = compile_model({"name": "prod", "provider": "azure", "base_model": "gpt-6-luna"})
    assert (deployed.upstream_id, deployed.maker, deployed.tier) == ("prod", "openai", named.tier)
    assert deployed.prices == named.prices


def test_bedrock_profile_keeps_its_own_price():
    entries = [
        {"provider": "bedrock", "upstream_id": f"{area}.anthropic.claude-sonnet-5-5"} for area in ("global", "us")
    ]
    compiled = compile_model(build_pool(*entries, base_model="claude-sonnet-5-5"))
    global_rate, regional_rate = (deployment.model.prices.rates.input for deployment in compiled.deployments)
    assert 0 < global_rate < regional_rate


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (build_pool(AZURE, provider="openai"), "[pool].provider: belongs in each entry"),
        (build_pool(AZURE, {"provider": "opnai"}), "[pool].deployments[1].provider: there is no provider 'opnai'"),
        (build_pool({"weight": 1}), "deployments[0].provider: is required"),
        (build_pool(AZURE, AZURE), "deployments[1]: 'azure/prod' is listed twice"),
        (build_pool(AZURE | {"weight": 0}), "deployments: needs an entry with a weight above 0"),
        (build_pool(AZURE | {"weight": 0.5}), "deployments[0].weight: must be an integer"),
        (build_pool(AZURE | {"tokens_per_minute": 0}), "deployments[0].tokens_per_minute: must be from 1"),
        (build_pool(AZURE | {"usd_per_mtok": {"input": -1}}), "deployments[0].usd_per_mtok.input: must be a number"),
        (build_pool(AZURE, tier="huge"), "[pool].tier: "),
        (build_pool(*[AZURE] * 65), "has 65 entries; the limit is 64"),
        (build_pool(AZURE, fallbacks=["missing"]), "[pool].fallbacks: there is no model 'missing'"),
        (build_pool(AZURE, fallbacks=["pool"]), "must not name the model itself"),
        (build_pool(AZURE, fallbacks=["embed"]), "cannot apply to embedding models"),
    ],
)
def test_invalid_setting_is_named(model, expected):
    with pytest.raises(SteprouteError, match=re.escape(expected)):
        compile_model(model)


def test_changed_weight_is_diffed_and_merged():
    base = from_document(build_document(build_pool(AZURE, OPENAI)))
    current = from_document(build_document(build_pool(AZURE, OPENAI, quality=0.5)))
    file = from_document(build_document(build_pool(AZURE | {"weight": 3}, OPENAI)))
    merged = merge_configs(base, current, file).config
    (line,) = diff_states(State(config=current), State(config=merged))
    assert line.startswith("~ workspaces[acme].models[pool].deployments: ")
    assert '"weight":3' in line


def test_disconnecting_a_provider_removes_only_its_deployments():
    state = State(config=from_document(build_document(build_pool(AZURE, OPENAI), build_pool(AZURE, name="other"))))
    disconnect_provider(state, state.config.workspaces[0], "azure", None)
    assert state.config.workspaces[0].models == from_document(build_document(build_pool(OPENAI))).workspaces[0].models


@given(st.lists(PRICES, min_size=1, max_size=3), st.integers(0, 1100), st.integers(0, 100))
def test_merged_prices_bound_every_deployments_cost(price_lists, input_tokens, output_tokens):
    models = [Model(prices=prices) for prices in price_lists]
    usage = Usage(input_tokens=input_tokens, cache_read_tokens=input_tokens // 3, output_tokens=output_tokens)
    max_cost = max(compute_cost(model.prices, usage) for model in models)
    assert compute_cost(merge_deployments(models).prices, usage) >= max_cost


def test_documented_example_compiles():
    page = (Path(__file__).parents[2] / "docs/model-deployments.md").read_text()
    model = (
        compile_document(yaml.safe_load(re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)[0])).workspaces[0].models[0]
    )
    assert list_providers(model) == ["azure-eu", "openai"]
    assert model.HasField("prices")


@pytest.mark.parametrize("deployments", [(OPENAI, AZURE), (AZURE, OPENAI)])
@pytest.mark.parametrize("name", ["pool", "gpt-6-luna", "prod"])
def test_classifier_provider_selects_that_deployment(deployments, name):
    document = build_document(build_pool(*deployments))
    document["workspaces"][0]["classifier"] = {"model": name, "provider": "azure"}
    workspace = compile_document(document).workspaces[0]
    pool, classifier = workspace.models
    assert (workspace.classifier.model, pool.enabled, classifier.enabled) == (classifier.name, True, False)
    assert (list_providers(classifier), classifier.upstream_id, classifier.maker) == (["azure"], "prod", "openai")
