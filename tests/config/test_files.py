"""Loading configuration files, and the errors for invalid ones."""

from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from steproute.admin.v1.state_pb2 import State
from steproute.common.v1.errors_pb2 import ERROR_REASON_INVALID_CONFIG
from steproute.common.v1.labels_pb2 import TIER_COMPLEX, TIER_MEDIUM, TIER_SIMPLE
from steproute_services.common.errors import SteprouteError
from steproute_services.config.compiler import compile_state
from steproute_services.config.loader import from_document, read_config_file, to_document

EXAMPLE = (Path(__file__).parents[2] / "docs/example.yaml").read_text()
NOW = datetime(2027, 1, 5, tzinfo=UTC)


@pytest.fixture(scope="module")
def load_config(tmp_path_factory):
    path = tmp_path_factory.mktemp("config") / "steproute.yaml"

    def compile_content(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        file = read_config_file(path)
        with file.locate_errors():
            return compile_state(State(config=file.config), NOW)

    return compile_content


def test_the_catalogue_fills_in_unset_model_fields(load_config):
    models = {model.name: model for model in load_config(EXAMPLE).workspaces[0].models}

    tiers = [models[name].tier for name in ("gpt-6-luna", "claude-sonnet-5-6", "claude-opus-5-6")]
    assert tiers == [TIER_SIMPLE, TIER_MEDIUM, TIER_COMPLEX]
    assert 0 < models["gpt-6-luna"].prices.rates.input < models["claude-opus-5-6"].prices.rates.input
    assert models["small-local"].prices.rates.input == models["small-local"].prices.rates.cache_read == 40_000_000


@pytest.mark.parametrize(
    "content",
    [
        EXAMPLE.replace("\n", "\r\n"),
        "\ufeff" + EXAMPLE,
        EXAMPLE.encode("utf-16"),
        EXAMPLE.replace("\n", "  \n\n"),
        f"---\n{EXAMPLE}...\n",
        EXAMPLE.replace("focus: balanced", "Focus: BALANCED").replace("step_downgrade: true", "step-downgrade: Yes"),
        EXAMPLE.replace("32000", "32_000").replace("0.04", '"0.040"'),
    ],
    ids=["crlf", "bom", "utf-16", "blank lines", "markers", "letter case", "numbers"],
)
def test_a_file_means_the_same_however_it_was_saved(load_config, content):
    assert load_config(content) == load_config(EXAMPLE)


@pytest.mark.parametrize(
    ("valid", "invalid", "expected"),
    [
        ("flagship:", "flagshp:", "flagshp: there is no such setting; did you mean 'flagship'?"),
        ("cost: 0.5", "cost: 0.6", "weights: cost, latency and quality must sum to 1.00, not 1.1"),
        ("allow_providers: [local]", "allow_providers: [locl]", "no provider 'locl'; did you mean 'local'?"),
        ("allow_providers: [local]", "allow_providers: []", "allow_providers: is empty"),
        ("task_type: translation", "complexity_min: 4, complexity_max: 2", "4 is above complexity_max, 2"),
        ("timeout_ms: 1500", "timeout_ms: 1550", "must be a multiple of 100"),
        ("{model: gpt-6-luna", "{model: gemini-helium", "no gemini provider is connected"),
        ("max_cost_usd: 1", "max_cost_usd: -1", "must be a number of dollars"),
        ("context_window: 32000", "context_window: 32.000", "must be an integer"),
        ("rollout_percent: 10", "rollout_percent: 101", "must be from 0 to 100"),
        ("name: gpt-6.3-astra", "name: gpt-6-luna", "'gpt-6-luna' is used twice"),
        ("store_text: false", "flagship: gpt-6-luna", "'flagship' is already set on line"),
    ],
)
def test_an_error_names_its_file_and_line(load_config, valid, invalid, expected):
    with pytest.raises(SteprouteError) as raised:
        load_config(EXAMPLE.replace(valid, invalid))

    assert expected in str(raised.value)
    if "twice" not in expected:
        line = EXAMPLE[: EXAMPLE.index(valid)].count("\n") + 1
        assert f"steproute.yaml:{line}: " in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("valid", "invalid", "expected"),
    [
        ("    focus: balanced", "\tfocus: balanced", "has a tab"),
        ("    focus: balanced", "  \tfocus: balanced", "has a tab"),
        ("    focus: balanced", "\xa0\xa0\xa0\xa0focus: balanced", "non-breaking space (U+00A0) in column 1"),
        ("    focus: balanced", "    \xa0focus: balanced", "non-breaking space (U+00A0) in column 5"),
        ("focus: balanced", "focus:\xa0balanced", "non-breaking space (U+00A0)"),
        ("focus: balanced", "focus: balanced\u200b", "zero width space (U+200B)"),
        ("workspaces:", "```yaml\nworkspaces:", "Markdown code fence"),
        ("- name:", "-\xa0name:", "non-breaking space (U+00A0)"),
        ("{model: gpt", "{model:\u202fgpt", "narrow non-breaking space (U+202F)"),
    ],
)
def test_a_pasted_character_is_named_as_the_cause(load_config, valid, invalid, expected, encoding):
    with pytest.raises(SteprouteError) as rejected:
        load_config(EXAMPLE.replace(valid, invalid, 1).encode(encoding))

    assert expected in str(rejected.value)


@pytest.mark.parametrize(
    ("valid", "invalid"),
    [("api_key_env: OPENAI_API_KEY", "api_key_env: sk-proj-hunter2"), ("//127.0.0.1", "//me:hunter2@127.0.0.1")],
)
def test_a_pasted_credential_is_rejected_and_not_echoed(load_config, valid, invalid):
    with pytest.raises(SteprouteError) as raised:
        load_config(EXAMPLE.replace(valid, invalid))

    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("[" * 100_000, "nest"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)), "aliases"),
        ("#" * 9_000_000, "larger than the limit"),
    ],
    ids=["depth", "aliases", "size"],
)
def test_a_file_over_a_limit_is_rejected(load_config, content, expected):
    with pytest.raises(SteprouteError, match=expected):
        load_config(content)


@pytest.mark.parametrize("field_path", ["workspaces[acme].focus", "workspaces[acme].focus.unset[0]"])
def test_error_line_comes_from_the_field_path_and_not_the_message(tmp_path, field_path):
    path = tmp_path / "steproute.yaml"
    path.write_text("workspaces:\n  - name: acme\n    focus: cost\n")

    with pytest.raises(SteprouteError) as raised, read_config_file(path).locate_errors():
        raise SteprouteError(ERROR_REASON_INVALID_CONFIG, "workspaces: any wording", field_path=field_path)

    assert str(raised.value) == f"{path}:3: workspaces: any wording"


def test_to_document_round_trips_through_yaml():
    config = from_document(yaml.safe_load(EXAMPLE))

    assert from_document(yaml.safe_load(yaml.safe_dump(to_document(config)))) == config


@given(st.integers(0, len(EXAMPLE)), st.integers(0, 30), st.text(max_size=12))
def test_any_edit_compiles_or_is_rejected_with_the_file_name(load_config, start, length, text):
    try:
        outcome = f"{len(load_config(EXAMPLE[:start] + text + EXAMPLE[start + length :]).workspaces)} workspace"
    except SteprouteError as error:
        outcome = str(error)

    assert outcome == "1 workspace" or "steproute.yaml" in outcome
