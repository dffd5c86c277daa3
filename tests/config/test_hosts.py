"""Compiling, pricing and automatically connecting the compatible hosts. No test sends a request."""

from datetime import date
from pathlib import Path

import pytest

from steproute.admin.v1 import document_pb2 as doc
from steproute.admin.v1.state_pb2 import State
from steproute_services.admin import bootstrap
from steproute_services.common.errors import SteprouteError
from steproute_services.config import registry
from steproute_services.providers.hosts import HOSTS, find_host
from steproute_services.providers.quirks import validate_overrides

TODAY = date(2027, 1, 4)
PUBLIC_HOSTS = [name for name, host in HOSTS.items() if not host.is_self_hosted]


def compile_provider(**fields):
    return registry.compile_providers("providers", [doc.ProviderConfig(name="host", **fields)])["host"]


def compile_prices(upstream_id, **provider_fields):
    config = doc.ModelConfig(name=upstream_id, provider="host")
    return registry.compile_model("model", config, {"host": compile_provider(**provider_fields)}, TODAY).prices


def connect_default_providers(environment):
    bootstrap.create_first_workspace(state := State(), "secret")
    list(bootstrap.connect_default_providers(state, environment))
    return state.config.workspaces[0]


@pytest.mark.parametrize("name", PUBLIC_HOSTS)
def test_the_kind_alone_gives_an_address_a_variable_and_prices(name):
    provider = compile_provider(kind=name.upper())
    assert (provider.base_url[:8], provider.api_key_env) == ("https://", f"{name.upper()}_API_KEY")
    assert find_host(compile_provider(kind="openai-compatible", base_url=provider.base_url)).name == name
    assert all(compile_prices(model, kind=name).rates.output for model in HOSTS[name].models)


@pytest.mark.parametrize("name", HOSTS)
def test_each_host_has_valid_quirks_and_is_documented(name):
    for entry in HOSTS[name].quirks:
        validate_overrides({field: value for field, value in entry.items() if field != "match"})
    assert f"| `{name}` |" in (Path(__file__).parents[2] / "docs" / "hosts.md").read_text()


def test_the_default_variable_applies_only_to_the_named_kind():
    assert compile_provider(kind="groq", api_key_env="OTHER_KEY").api_key_env == "OTHER_KEY"
    assert not compile_provider(kind="groq", cloud_identity=False).api_key_env
    assert not compile_provider(kind="openai-compatible", base_url=HOSTS["groq"].base_url).api_key_env


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"kind": "grok"}, "did you mean 'groq'"),
        ({"kind": "vllm"}, "base_url: is required"),
        ({"kind": "groq", "region": "eu"}, "does not apply to the kind groq"),
    ],
)
def test_an_invalid_host_is_rejected(fields, message):
    with pytest.raises(SteprouteError, match=message):
        compile_provider(**fields)


@pytest.mark.parametrize(
    ("base_url", "model", "input_rate"),
    [
        ("https://api.together.ai/v1", "openai/gpt-oss-120b", 150_000_000),
        ("https://api.together.xyz/v1", "openai/gpt-oss-120b", 150_000_000),
        ("https://api.mistral.ai/v1", "mistral-small-2603", 150_000_000),
        ("https://api.eu.mistral.ai/v1", "mistral-small-2603", 165_000_000),
        ("https://eu-west-1.api.x.ai/v1", "grok-4.7", 2_000_000_000),
        ("https://notmistral.ai/v1", "mistral-small-2603", 0),
    ],
)
def test_every_address_of_a_host_is_priced(base_url, model, input_rate):
    assert compile_prices(model, kind="openai-compatible", base_url=base_url).rates.input == input_rate


def test_the_first_start_connects_each_host_whose_variable_is_set():
    workspace = connect_default_providers(
        {host.api_key_variable: "key" for host in HOSTS.values() if host.api_key_variable}
    )
    assert [provider.name for provider in workspace.providers] == PUBLIC_HOSTS
    providers = registry.compile_providers("providers", workspace.providers)
    models = registry.compile_models("models", workspace.models, providers, TODAY)
    assert {model.provider for model in models.values()} == set(PUBLIC_HOSTS)


@pytest.mark.parametrize(
    ("environment", "expected_urls"),
    [
        ({}, []),
        ({"OLLAMA_BASE_URL": "http://gpu.test:11434/"}, ["http://gpu.test:11434/v1"]),
        ({"VLLM_BASE_URL": "http://gpu.test/v1"}, ["http://gpu.test/v1"]),
        ({"GROQ_BASE_URL": "http://proxy.test"}, []),
        ({"GROQ_BASE_URL": "http://proxy.test", "GROQ_API_KEY": "key"}, ["http://proxy.test/openai/v1"]),
    ],
)
def test_the_first_start_reads_base_url_variables(environment, expected_urls):
    assert [provider.base_url for provider in connect_default_providers(environment).providers] == expected_urls
