"""`steproute eval routing`."""

import json

import pytest
from click.testing import CliRunner

from steproute_services.cli import main

TOOLS = [{"type": "function", "function": {"name": "bash"}}]
TOOL_CALL = {"id": "1", "type": "function", "function": {"name": "bash", "arguments": "{}"}}
CODING_REQUEST = {"role": "user", "content": "Fix the bug in this Python function."}
TOOL_LOOP = [
    CODING_REQUEST,
    {"role": "assistant", "tool_calls": [TOOL_CALL]},
    {"role": "tool", "tool_call_id": "1", "content": "ok"},
    {"role": "user", "content": "Name a fruit."},
]


def build_row(run, tier, messages, **fields):
    tokens = {"input_tokens": 100, "prefix_tokens": 0, "output_tokens": 10}
    return {"run": run, "tier": tier, "messages": messages, **tokens, **fields}


def run_eval(tmp_path, rows):
    (path := tmp_path / "steps.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return CliRunner().invoke(main, ["eval", "routing", str(path), "--json"])


def test_metrics_match_a_manual_calculation(tmp_path):
    greeting = [{"role": "user", "content": "Hello."}]
    rows = [
        build_row("a", 3, [CODING_REQUEST], source="code", tools=TOOLS),
        build_row("a", 2, TOOL_LOOP, source="code", tools=TOOLS, prefix_tokens=80),
        build_row("b", 0, greeting, source="chat"),
        build_row("c", 1, greeting, source="chat"),
    ]
    # The tool loop stays on tier 3 and saves nothing. A greeting costs 31 on tier 0 and 875 on tier 3; one fails.
    cost_save = 100 * (875 - 2 * 31) / (2 * 875) / 2
    expected = {"row_pass": 75, "row_exact": 50, "run_pass": 75, "cost_save": cost_save}
    assert json.loads(run_eval(tmp_path, rows).output) == pytest.approx(
        {"rows": 4, **expected, "combined": sum(expected.values()) / 4}
    )


@pytest.mark.parametrize("fields", [{"tier": 4}, {"prefix_tokens": 101}, {"output_tokens": "9"}, {"messages": 1}])
def test_invalid_row_is_reported_with_its_line_and_field(tmp_path, fields):
    result = run_eval(tmp_path, [build_row("a", 0, [CODING_REQUEST]) | fields])
    assert result.exit_code == 1
    assert "line 1" in result.output
    assert next(iter(fields)) in result.output
