"""`steproute eval discovery`: replay the search and the gate on recorded results."""

import json
import math
import sys
from dataclasses import asdict, astuple
from pathlib import Path

import click

from steproute_services.cli.output import escape_unprintable, print_table
from steproute_services.common.json_lines import DataFileError
from steproute_services.discovery.algorithm.audits import DEFAULT_AUDIT_RATE
from steproute_services.discovery.algorithm.state import DEFAULT_MAX_SCORE_LOSS, LearningSettings
from steproute_services.discovery.evaluation.replay import ReplayMetrics, ReplayOptions, replay_steps
from steproute_services.discovery.evaluation.replay_files import read_results

_METRIC_FORMATS = (".2%", ".3f", "+.3f", ".1%", ".1%", ".1f", ".1%", ".1%", "+.3f", ".1%")
_COLUMN_TITLES = (
    "step",
    "wrong",
    "match",
    "score",
    "net",
    "oracle",
    "settle",
    "explore",
    "audit",
    "final score",
    "final saving",
)


def _reject_nan(context: click.Context, parameter: click.Parameter, value: float | None) -> float | None:
    """Reject NaN, which `click.FloatRange` accepts."""
    if value is not None and math.isnan(value):
        raise click.BadParameter("must be a number", context, parameter)
    return value


@click.command("discovery", context_settings={"show_default": True})
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--calls", type=click.IntRange(1, 10_000_000), default=20_000, help="Calls drawn for each trial.")
@click.option("--trials", type=click.IntRange(1), default=20, help="Trials for each step.")
@click.option(
    "--max-score-loss",
    type=click.FloatRange(0, 1),
    default=DEFAULT_MAX_SCORE_LOSS,
    callback=_reject_nan,
    help="How far a candidate's mean score may be below the anchor's.",
)
@click.option(
    "--match-rate",
    type=click.FloatRange(0, 1, min_open=True),
    callback=_reject_nan,
    help="A match rate that must hold as well.",
)
@click.option(
    "--audit-rate",
    type=click.FloatRange(0, 1),
    default=DEFAULT_AUDIT_RATE,
    callback=_reject_nan,
    help="The share of a confirmed candidate's calls that are judged.",
)
@click.option(
    "--judge-error",
    type=click.FloatRange(0, 1),
    default=0.0,
    callback=_reject_nan,
    help="The probability that a grade is wrong.",
)
@click.option("--cascades/--no-cascades", default=True, help="Include cascades in the search.")
@click.option("--split", is_flag=True, help="Search on half of the rows; score the final candidate on the others.")
@click.option("--rounds", type=click.IntRange(1), default=3, help="Rounds that a candidate must pass to settle.")
@click.option("--confirm/--no-confirm", default=True, help="Continue testing after a step settles.")
@click.option("--outcomes", is_flag=True, help="Report an outcome for every call.")
@click.option("--anchor", help="The reference model, if not the one in NAME.models.json.")
@click.option("--seed", type=int, default=0, help="The random seed.")
@click.option("--steps", "by_step", is_flag=True, help="Also show each step's figures.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(
    file: Path,
    calls: int,
    trials: int,
    max_score_loss: float,
    match_rate: float | None,
    audit_rate: float,
    judge_error: float,
    cascades: bool,
    split: bool,
    rounds: int,
    confirm: bool,
    outcomes: bool,
    anchor: str | None,
    seed: int,
    by_step: bool,
    as_json: bool,
) -> None:
    """Replay discovery on FILE, a JSON-lines file of recorded model results."""
    try:
        results = read_results(file, anchor)
    except DataFileError as error:
        raise click.ClickException(escape_unprintable(error)) from None
    with click.progressbar(length=len(results) * trials, file=sys.stderr, hidden=not sys.stderr.isatty()) as progress:
        steps = replay_steps(
            results,
            LearningSettings(rounds, match_rate or 0, confirm, audit_rate, max_score_loss, cascades),
            ReplayOptions(calls, outcomes, judge_error, split),
            trials=trials,
            seed=seed,
            on_trial=lambda: progress.update(1),
        )
    overall = ReplayMetrics.compute_mean(list(steps.values()))
    if as_json:
        metrics_by_step = {name: asdict(figures) for name, figures in steps.items()}
        click.echo(json.dumps({**asdict(overall), "calls": calls, "trials": trials, "steps": metrics_by_step}))
        return
    if by_step:
        rows = [(name, *map(format, astuple(figures), _METRIC_FORMATS, strict=True)) for name, figures in steps.items()]
        print_table(_COLUMN_TITLES, rows)
        click.echo()
    click.echo(f"{len(steps)} steps, {trials} trials of {calls:,} calls each, against {results[0].anchor}")
    for (name, value), spec in zip(asdict(overall).items(), _METRIC_FORMATS, strict=True):
        click.echo(f"{name:<20}{format(value, spec):>8}")
