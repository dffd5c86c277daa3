"""`steproute import litellm`. No test calls a model."""

import re
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from steproute.admin.v1.admin_pb2 import ApplyRequest
from steproute.admin.v1.admin_pb2_grpc import AdminServiceStub
from steproute_services.cli import main
from steproute_services.config.loader import from_document
from tests.harness import start_mesh
from tests.harness.admin import CONFIG

SOURCE_EXAMPLE, OUTPUT_EXAMPLE = re.findall(
    r"```yaml\n(.*?)```", (Path(__file__).parents[2] / "docs" / "litellm.md").read_text(), re.DOTALL
)
VALID_ENTRY = {"model_name": "luna", "litellm_params": {"model": "gpt-6-luna"}}


@pytest.fixture
def run_import(tmp_path):
    def run(source, **environment):
        (path := tmp_path / "litellm.yaml").write_text(source if isinstance(source, str) else yaml.safe_dump(source))
        return CliRunner().invoke(main, ["import", "litellm", str(path)], env=environment, catch_exceptions=False)

    return run


def build_source(*params_list, **sections):
    return {"model_list": [{"model_name": "pool", "litellm_params": params} for params in params_list], **sections}


def parse_workspace(result):
    assert result.exit_code == 0, result.stderr
    return yaml.safe_load(result.stdout)["workspaces"][0]


async def test_the_documented_example_is_printed_and_accepted(run_import, tmp_path):
    result = run_import(SOURCE_EXAMPLE)
    assert (yaml.safe_load(result.stdout), result.stderr) == (yaml.safe_load(OUTPUT_EXAMPLE), "")
    async with start_mesh(CONFIG, tmp_path) as running:
        request = ApplyRequest(config=from_document(yaml.safe_load(result.stdout)), dry_run=True, source="new.yaml")
        assert (await running.create_stub(AdminServiceStub, running.keys["root"]).Apply(request)).change.changed


@pytest.mark.parametrize(
    ("params", "expected_settings", "upstream_id"),
    [
        ({"model": "claude-haiku-5-5"}, {"kind": "anthropic", "api_key_env": "ANTHROPIC_API_KEY"}, "claude-haiku-5-5"),
        (
            {"model": "openai/org/house", "api_base": "os.environ/HOUSE_URL", "api_key": "none"},
            {"kind": "openai-compatible", "base_url": "http://gpu.test/v1"},
            "org/house",
        ),
        (
            {"model": "groq/llama4", "api_base": "http://proxy.test/v1", "api_key": "none"},
            {"kind": "groq", "base_url": "http://proxy.test/v1", "cloud_identity": False},
            "llama4",
        ),
        (
            {"model": "ollama_chat/llama4", "api_base": "http://gpu.test:11434"},
            {"kind": "ollama", "base_url": "http://gpu.test:11434/v1"},
            "llama4",
        ),
        (
            {"model": "azure/prod", "api_base": "https://openai.test/openai/deployments/prod?api-version=1"},
            {"kind": "azure", "base_url": "https://openai.test", "api_key_env": "AZURE_API_KEY"},
            "prod",
        ),
        (
            {"model": "bedrock/converse/us.amazon.nova-pro-v1:0", "aws_region_name": "us-east-2"},
            {"kind": "bedrock", "region": "us-east-2"},
            "us.amazon.nova-pro-v1:0",
        ),
        (
            {"model": "vertex_ai/claude-opus-4-5@20251101", "vertex_project": "acme", "vertex_location": "global"},
            {"kind": "vertex", "region": "global", "project": "acme"},
            "claude-opus-4-5@20251101",
        ),
    ],
)
def test_a_prefix_becomes_a_provider(run_import, params, expected_settings, upstream_id):
    workspace = parse_workspace(run_import(build_source(params), HOUSE_URL="http://gpu.test/v1/"))
    assert workspace["providers"] == [{"name": expected_settings["kind"], **expected_settings}]
    assert workspace["models"][0]["upstream_id"] == upstream_id


def test_no_secret_is_printed(run_import):
    source = build_source(
        {"model": "gpt-6-luna", "api_key": "hunter1", "extra_headers": {"X-Token": "hunter2"}},
        {"model": "gpt-6-luna", "api_key": "hunter3"},
        {"model": "gpt-6-luna", "api_key": "os.environ/TEAM_KEY", "unknown": "hunter4"},
        {"model": "gpt-6-luna", "api_base": "https://user:hunter5@proxy.test/v1"},
        {"model": "bedrock/amazon.nova-pro-v1:0", "aws_region_name": "us-east-1", "aws_secret_access_key": "hunter6"},
        general_settings={"master_key": "hunter7", "database_url": "postgresql://user:hunter8@db.test"},
        environment_variables={"TEAM_KEY": "hunter9"},
    )
    result = run_import(source, TEAM_KEY="hunter10")
    assert "hunter" not in result.stdout + result.stderr
    variables = [provider["api_key_env"] for provider in parse_workspace(result)["providers"]]
    assert variables == ["IMPORTED_OPENAI_API_KEY", "IMPORTED_OPENAI_2_API_KEY", "TEAM_KEY", "IMPORTED_BEDROCK_API_KEY"]
    for text in ("IMPORTED_OPENAI_X_TOKEN", "[2].litellm_params.unknown", "database_url", "environment_variables.TEAM"):
        assert text in result.stderr


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"model": "openai/*"}, "wildcards"),
        ({"model": "sagemaker/house"}, "no kind for 'sagemaker'"),
        ({"model": "openai/dall-e-3"}, "only chat and embedding"),
        ({"model": "vertex_ai/gemini-embedding-001"}, "not supported on vertex"),
        ({"model": "azure/prod", "api_base": "os.environ/UNSET_ADDRESS"}, "set the variable UNSET_ADDRESS"),
        ({"model": "gpt-6-luna", "rpm": "many"}, "rpm: must be a non-negative number"),
        ({"model": ["gpt-6-luna"]}, "must be one value"),
        ("gpt-6-luna", "must be a mapping"),
    ],
)
def test_an_unusable_entry_is_listed_and_the_rest_is_kept(run_import, params, cause):
    result = run_import({"model_list": [*build_source(params)["model_list"], VALID_ENTRY]})
    assert [model["name"] for model in parse_workspace(result)["models"]] == ["luna"]
    assert re.search(rf"model_list\[0\]: omitted: .*{cause}", result.stderr)


@pytest.mark.parametrize(
    ("settings", "expected_weights"),
    [
        (({"weight": 0.8}, {"weight": 0.2}), [1000, 250]),
        (({"order": 1}, {"order": 2}), [1, 0]),
        (({"tpm": 4_000_000}, {"tpm": 1_000_000}), [1000, 250]),
        (({"rpm": 10}, {}), [1, 1]),
    ],
)
def test_load_balancing_becomes_weights(run_import, settings, expected_weights):
    source = build_source(
        {"model": "gpt-6-luna", **settings[0]}, {"model": "openrouter/openai/gpt-6-luna", **settings[1]}
    )
    deployments = parse_workspace(run_import(source))["models"][0]["deployments"]
    assert [deployment.get("weight", 1) for deployment in deployments] == expected_weights


def test_prices_aliases_the_budget_and_the_master_key_are_carried_over(run_import):
    source = build_source(
        {"model": "gpt-6-luna", "input_cost_per_token": 2.5e-7, "output_cost_per_token": 1e-5},
        router_settings={"model_group_alias": {"fast": "pool"}, "fallbacks": [{"pool": ["missing"]}]},
        litellm_settings={"max_budget": 50, "budget_duration": "30d"},
        general_settings={"master_key": "os.environ/PROXY_KEY"},
    )
    workspace = parse_workspace(result := run_import(source, PROXY_KEY="sk-1234"))
    assert workspace["models"][0]["usd_per_mtok"] == {"input": "0.25", "output": "10"}
    assert workspace["models"][1] == workspace["models"][0] | {"name": "fast"}
    assert workspace["budgets"] == [{"name": "max-budget", "limit_usd": "50", "period": "month"}]
    assert workspace["keys"] == [{"name": "litellm", "secret_env": "PROXY_KEY"}]
    assert "omitted 'missing'" in result.stderr


def test_the_last_of_two_equal_keys_applies(run_import):
    assert parse_workspace(run_import("model_list: []\n" + SOURCE_EXAMPLE))["models"]


@pytest.mark.parametrize(
    ("source", "message"),
    [("", "model_list"), ("- a", "must be a mapping"), ("a: [", "not valid YAML"), ("model_list: [a]", "No model")],
)
def test_a_file_with_nothing_to_import_fails(run_import, source, message):
    result = run_import(source)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr
