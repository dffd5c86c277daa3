import gzip
import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from steproute_services.cli import main

PROMPTS = Path(__file__).with_name("prompts.jsonl")
MANUAL = Path(__file__).parents[2] / "docs" / "classification.md"
ROWS = [
    {"text": "Summarize this: costs rose.", "step_class": "summariser", "task_type": "summarization"},
    {"text": "Summarize this: costs fell.", "step_class": "critic", "task_type": "other"},
    {"text": "Write a Python function.", "step_class": "coder"},
    {"text": "Name a fruit.", "step_class": "extractor"},
]
VALID_ROWS = "".join(json.dumps(row) + "\n" for row in ROWS)


def run_eval(path, *options):
    return CliRunner().invoke(main, ["eval", "classifier", str(path), *options])


def compute_metrics(path):
    result = run_eval(path, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.output)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean.jsonl", VALID_ROWS.encode()),
        ("packed.jsonl.GZ", gzip.compress(VALID_ROWS.encode(), mtime=0)),
        ("windows.jsonl", ("\n" + VALID_ROWS).replace("\n", "\r\n\r\n").encode("utf-8-sig")),
        ("typed.jsonl", VALID_ROWS.replace('"summariser"', '" Summarizer"').replace('"text"', '"Text"').encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_metrics_match_their_definitions(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)

    metrics = compute_metrics(tmp_path / name)

    assert metrics["macro_f1"] == pytest.approx((2 / 3 + 0 + 1 + 0) / 4)
    assert metrics["load_bearing_given_low_risk"] == metrics["low_risk_found"] == metrics["task_type_accuracy"] == 0.5
    assert metrics["classes"]["summariser"] == {"precision": 0.5, "recall": 1, "f1": pytest.approx(2 / 3)}


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        ("a.jsonl", b"", "has no rows"),
        ("a.jsonl", VALID_ROWS.encode() + b"{oops", "line 5: not valid JSON"),
        ("a.jsonl", b'{"text": "Hi"}', "line 1: a row must be an object with `text` and `step_class`"),
        ("a.jsonl", b'{"text": "Hi", "step_class": "planer"}', "did you mean 'planner'"),
        ("a.jsonl", b'{"text": 3, "step_class": "none"}', "`text` must be a string"),
        ("a.jsonl", b'{"text": "Hi", "step_class": "none", "tools": "x"}', "`tools` must be a list"),
        ("a.jsonl", gzip.compress(b"{}", mtime=0), "must end in .gz"),
        ("a.jsonl.gz", gzip.compress(VALID_ROWS.encode(), mtime=0)[:-20], "cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_is_rejected_with_the_cause(tmp_path, name, content, expected_message):
    (tmp_path / name).write_bytes(content)

    result = run_eval(tmp_path / name)

    assert result.exit_code == 1
    assert expected_message in result.output


def test_packaged_weights_meet_accuracy_thresholds():
    for metrics in compute_metrics(PROMPTS)["sources"].values():
        assert metrics["macro_f1"] >= 0.75
        assert metrics["load_bearing_given_low_risk"] <= 0.03
        assert metrics["low_risk_found"] >= 0.75


def test_documented_example_rows_get_their_labels(tmp_path):
    (tmp_path / "rows.jsonl").write_text(re.search(r"```json\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1])

    assert re.search(r"macro_f1 +100.0%", run_eval(tmp_path / "rows.jsonl", "--sources").output)
