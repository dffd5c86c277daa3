import gzip
import json

import pytest
from click.testing import CliRunner

from steproute_services.cli.eval_discovery import command


def build_row(number, **overrides):
    results = {
        "big": {"score": 1, "cost_usd": 1.0},
        "adequate": {"score": float(number != 0), "cost_usd": 0.2},
        "weak": {"score": float(number % 4 != 1), "cost_usd": 0.02},
    }
    return json.dumps({"id": number, "step": "triage", "results": results | overrides})


ROWS = [build_row(number) for number in range(100)]


@pytest.fixture
def run_replay(tmp_path):
    def run_replay(content, *options, name="m.jsonl"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else "\n".join(content).encode())
        return CliRunner().invoke(command, [str(tmp_path / name), "--trials", "5", "--calls", "5000", *options])

    prices = {"adequate": {"input_usd_per_mtok": 1, "output_usd_per_mtok": 2}}
    (tmp_path / "m.models.json").write_text(json.dumps({"anchor": "big", "models": prices}))
    return run_replay


def parse_metrics(result):
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_search_selects_the_cheapest_adequate_model_and_nears_the_oracle_saving(run_replay):
    metrics = parse_metrics(run_replay(ROWS, "--json"))
    assert metrics["wrong_pick_rate"] == 0
    assert metrics["oracle_saving"] == pytest.approx(0.8)
    assert 0.65 < metrics["net_saving"] < 0.8
    assert metrics["served_match"] == pytest.approx(0.99, abs=0.005)
    assert metrics["score_change"] == pytest.approx(metrics["served_match"] - 1)
    assert metrics["calls_to_settle"] <= 4


def test_net_saving_includes_probe_and_judge_costs(run_replay):
    metrics = parse_metrics(run_replay([build_row(2)], "--json", "--calls", "10", "--no-confirm"))
    exploration = 0.25 + (0.22 + 0.75) + 2 * (0.02 + 0.5)
    assert metrics["net_saving"] == pytest.approx(1 - (4 + 6 * 0.02 + exploration) / 10)


def test_unconfirmed_search_selects_wrongly_and_outcomes_halve_exploration(run_replay):
    assert parse_metrics(run_replay(ROWS, "--json", "--no-confirm", "--trials", "20"))["wrong_pick_rate"] > 0.2
    judged, reported = (
        parse_metrics(run_replay(ROWS, "--json", "--calls", "1500", *flag)) for flag in ([], ["--outcomes"])
    )
    assert reported["exploration_cost"] < judged["exploration_cost"] / 2


def build_answered_row(number):
    def build_result(is_correct, cost):
        return {"score": float(bool(is_correct)), "cost_usd": cost, "answer": {"value": number if is_correct else cost}}

    results = {"a": build_result(number % 5, 0.02), "b": build_result(number % 7, 0.03), "big": build_result(True, 1)}
    return json.dumps({"step": "extract", "results": results})


def test_answers_allow_a_cascade_which_holds_on_the_other_half(run_replay):
    rows = [build_answered_row(number) for number in range(350)]
    metrics = parse_metrics(run_replay(rows, "--json", "--split"))
    assert metrics["oracle_saving"] == pytest.approx(0.95 - 11 / 35)
    assert metrics["final_saving"] == pytest.approx(metrics["oracle_saving"], abs=0.05)
    assert metrics["final_score_change"] == 0
    assert 0 < metrics["audit_cost"] < 0.02
    assert parse_metrics(run_replay(rows, "--json", "--no-cascades"))["final_saving"] == 0


def test_looser_max_score_loss_selects_a_cheaper_model(run_replay):
    metrics = parse_metrics(run_replay(ROWS, "--json", "--max-score-loss", "0.5"))
    assert (metrics["final_saving"], metrics["wrong_pick_rate"]) == (pytest.approx(0.98), 0)


def test_judge_that_is_always_wrong_selects_the_worst_model(run_replay):
    assert parse_metrics(run_replay(ROWS, "--json", "--judge-error", "1"))["final_score_change"] == -0.25


def test_step_names_that_differ_in_case_spaces_or_unicode_form_are_one_step(run_replay):
    names = ["Caf\u00e9 order", " caf\u00e9  order\t", "CAFE\u0301\u00a0ORDER", "caf\u00e9 order\u200b"]
    rows = [json.dumps(json.loads(row) | {"step": name}) for row, name in zip(ROWS, names, strict=False)]
    assert list(parse_metrics(run_replay(rows, "--json"))["steps"]) == names[:1]


@pytest.mark.parametrize("option", ["--max-score-loss", "--judge-error", "--match-rate", "--audit-rate"])
@pytest.mark.parametrize("value", ["nan", "1.5"])
def test_rate_outside_zero_to_one_is_rejected(run_replay, option, value):
    result = run_replay(ROWS, option, value)
    assert (result.exit_code, option in result.stderr) == (2, True)


def test_scores_above_one_are_scaled_by_the_highest(run_replay):
    rows = list(map(json.loads, ROWS))
    for result in (result for row in rows for result in row["results"].values()):
        result["score"] *= 10
    assert run_replay(list(map(json.dumps, rows))).stdout == run_replay(ROWS).stdout != ""


def test_gzip_bom_and_crlf_do_not_change_the_result(run_replay):
    saved = ("\ufeff" + "\r\n\r\n".join(ROWS) + "\r\n").encode()
    assert (
        run_replay(gzip.compress(saved), "--steps", name="m.JSONL.GZ").stdout
        == run_replay(ROWS, "--steps").stdout
        != ""
    )


def test_missing_costs_come_from_tokens_or_else_the_mean(run_replay):
    rows = [
        build_row(2, weak=None, adequate={"score": 1, "input_tokens": 100_000, "output_tokens": 100_000}),
        build_row(3, weak=None, adequate={"score": 1, "cost_usd": None}),
    ]
    assert parse_metrics(run_replay(rows, "--json"))["oracle_saving"] == pytest.approx(0.7)


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        ([], "no rows"),
        ([ROWS[0], "{"], "line 2"),
        (["[" * 100_000], "line 1"),
        (["[]"], "must be a JSON object"),
        ([build_row(1, big=None)], "no result for the anchor"),
        ([build_row(1, weak={"score": "high"})], "`score` of weak"),
        ([build_row(1, weak={"score": float("nan")})], "`score` of weak"),
        ([build_row(1, weak={"score": 1})], "no row gives a cost for weak"),
        (b"\xff\xfe{", "UTF-8"),
    ],
)
def test_invalid_file_is_rejected_with_its_cause(run_replay, content, expected_error):
    result = run_replay(content)
    assert result.exit_code == 1
    assert expected_error in result.stderr
