"""The cloud settings and headers of a provider, and the clouds' prices."""

import re
from datetime import date
from pathlib import Path

import pytest
import yaml

from steproute.admin.v1.state_pb2 import State
from steproute_services.common.errors import SteprouteError
from steproute_services.config.catalogue import look_up_model
from steproute_services.config.diff import diff_states
from steproute_services.config.loader import from_document, to_document
from steproute_services.config.merge import merge_configs
from steproute_services.providers.families import get_model_spec
from tests.harness.config import compile_document

AZURE = {"kind": "azure", "base_url": "https://acme.openai.azure.com/openai/v1"}
BEDROCK = {"kind": "bedrock", "region": "us-east-1"}
VERTEX = {"kind": "vertex", "project": "acme-prod", "region": "global"}
VERTEX_PATH = "projects/acme-prod/locations"


def build_document(**settings):
    return {"workspaces": [{"name": "acme", "providers": [{"name": "cloud", **settings}]}]}


def compile_provider(**settings):
    return compile_document(build_document(**settings)).workspaces[0].providers[0]


@pytest.mark.parametrize(
    ("settings", "model", "expected_url"),
    [
        (AZURE, "luna-prod", "acme.openai.azure.com/openai/v1/responses"),
        (
            AZURE | {"base_url": "https://acme.openai.azure.com/"},
            "Phi-4",
            "acme.openai.azure.com/openai/v1/chat/completions",
        ),
        (AZURE, "claude-opus-5-6", "acme.services.ai.azure.com/anthropic/v1/messages"),
        (
            BEDROCK,
            "openai.gpt-oss-20b-1:0",
            "bedrock-runtime.us-east-1.amazonaws.com/model/openai.gpt-oss-20b-1%3A0/converse",
        ),
        (BEDROCK, "us.openai.gpt-6-luna", "bedrock-runtime.us-east-1.amazonaws.com/openai/v1/responses"),
        (
            VERTEX,
            "gemini-helium",
            f"aiplatform.googleapis.com/v1beta1/{VERTEX_PATH}/global/publishers/google/models/gemini-helium:generateContent",
        ),
        (
            VERTEX | {"region": "eu"},
            "claude-opus-5",
            f"aiplatform.eu.rep.googleapis.com/v1/{VERTEX_PATH}/eu/publishers/anthropic/models/claude-opus-5:rawPredict",
        ),
        (
            VERTEX | {"region": "us-east5"},
            "gpt-6-luna",
            f"us-east5-aiplatform.googleapis.com/v1/{VERTEX_PATH}/us-east5/publishers/openai/v1/responses",
        ),
    ],
)
def test_a_model_is_called_at_its_makers_api(settings, model, expected_url):
    provider = compile_provider(**settings)
    spec = get_model_spec(provider.kind, model)
    assert spec.build_api_url(provider) + spec.build_path(spec.formats[0], model, False) == f"https://{expected_url}"


@pytest.mark.parametrize(
    ("settings", "model", "expected_cents_per_mtok"),
    [
        (AZURE, "gpt-6-luna", 10),
        (AZURE | {"region": "swedencentral"}, "gpt-6-luna", 11),
        (BEDROCK, "global.anthropic.claude-sonnet-5-6", 200),
        (BEDROCK | {"base_url": "http://127.0.0.1:1"}, "us.anthropic.claude-sonnet-5-6", 220),
        (BEDROCK, "us.amazon.nova-2-lite-v1:0", 33),
        (VERTEX, "claude-sonnet-5-6", 200),
        (VERTEX | {"region": "us-east5"}, "claude-haiku-4-5@20251001", 110),
        (VERTEX | {"region": "us-east5"}, "claude-opus-4-1@20250805", 1500),
        (VERTEX | {"region": "us-east5"}, "gemini-4-neon", 300),
        (VERTEX | {"region": "us"}, "gemini-4-neon", 330),
    ],
)
def test_the_input_price_depends_on_the_region(settings, model, expected_cents_per_mtok):
    prices = look_up_model(compile_provider(**settings), model, date(2027, 1, 4)).prices
    assert prices.rates.input == expected_cents_per_mtok * 10**7


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"kind": "azure"}, "base_url: is required for azure, such as https://RESOURCE"),
        ({"kind": "bedrock"}, "region: is required for bedrock, such as us-east-1"),
        ({"kind": "vertex", "region": "global"}, "project: is required"),
        (BEDROCK | {"region": "us-east1"}, "'us-east1' is not a bedrock region, such as us-east-1"),
        (BEDROCK | {"region": "us-east-1.example.com/"}, "is not a bedrock region"),
        (VERTEX | {"region": "example.com/us"}, "is not a vertex region"),
        (VERTEX | {"project": "../other"}, "is not a vertex project"),
        (BEDROCK | {"project": "acme"}, "project: does not apply to the kind bedrock"),
        ({"kind": "openai", "region": "eu"}, "region: does not apply to the kind openai"),
        (AZURE | {"headers": {"Host": "example.com"}}, "headers.host: is set by Steproute"),
        (AZURE | {"headers": {"x-a: s3cret": "b"}}, "has a name that is not"),
        (AZURE | {"headers": {"x-a": "s3cret\r\nx-b: c"}}, "headers.x-a: must be 1 to 8,192 printable"),
        (AZURE | {"headers": {"X-A": "s3cret"}, "headers_env": {"x-a": "TOKEN"}}, "is set twice"),
        (AZURE | {"headers_env": {"x-a": "s3cret-value"}}, "must be the name of an environment variable"),
        (AZURE | {"headers": ["s3cret"]}, "must be a mapping"),
    ],
)
def test_an_invalid_setting_is_named(settings, expected_message):
    with pytest.raises(SteprouteError, match=re.escape(expected_message)) as raised:
        compile_provider(**settings)
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    ("settings", "is_expected"),
    [(BEDROCK, True), (BEDROCK | {"api_key_env": "KEY"}, False), (BEDROCK | {"cloud_identity": False}, False)],
)
def test_only_a_cloud_provider_without_a_key_has_the_machines_identity(settings, is_expected):
    assert compile_provider(**settings).cloud_identity == is_expected


def test_headers_are_merged_and_diffed_without_their_values():
    base, current, file = (
        from_document(build_document(**AZURE, headers={"x-token": f"s3cret-{index}"})) for index in range(3)
    )
    assert to_document(merge_configs(base, base, file).config) == build_document(
        **AZURE, headers={"x-token": "s3cret-2"}
    )
    lines = merge_configs(base, current, file).conflicts + diff_states(State(config=base), State(config=file))
    lines += diff_states(State(), State(config=file))
    assert sum("x-token" in line for line in lines) == 3
    assert "s3cret" not in "".join(lines)


def test_the_documented_examples_compile_with_prices():
    manual = (Path(__file__).parents[2] / "docs" / "clouds.md").read_text()
    examples = [yaml.safe_load(text) for text in re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)]
    workspaces = [{"name": f"example-{index}", **example} for index, example in enumerate(examples)]
    models = [
        model for workspace in compile_document({"workspaces": workspaces}).workspaces for model in workspace.models
    ]
    assert {model.HasField("prices") for model in models} == {True}
