"""`steproute eval classifier`: score the local labels on a file of labelled prompts."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from steproute_services.cli.output import escape_unprintable, print_table

if TYPE_CHECKING:
    from steproute_services.classification.evaluation import EvaluationReport


@click.command("classifier")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--sources", "by_source", is_flag=True, help="Also show each source's figures.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(file: Path, by_source: bool, as_json: bool) -> None:
    """Score the step classifier and the task-type rules on FILE. No model is called.

    FILE is JSON lines, perhaps gzipped. A row has `text` and `step_class`, and may have `system`, `tools`,
    `task_type` and `source`.
    """
    from steproute_services.classification.evaluation import evaluate_classifier
    from steproute_services.classification.prompt_files import read_prompts
    from steproute_services.common.json_lines import DataFileError

    try:
        report = evaluate_classifier(read_prompts(file))
    except DataFileError as error:
        raise click.ClickException(escape_unprintable(error)) from None
    if as_json:
        click.echo(json.dumps(report.as_dict()))
    else:
        _print_report(report, by_source)


def _print_report(report: EvaluationReport, by_source: bool) -> None:
    scores = report.scores
    print_table(
        ["class", "prompts", "precision", "recall", "f1"],
        [
            [name, scores.count([name]), *map(_format_percent, row.values())]
            for name, row in scores.compute_class_metrics().items()
        ],
    )
    if by_source:
        click.echo()
        print_table(
            ["source", "prompts", *scores.compute_summary_metrics()],
            [
                [name, source_scores.count(), *map(_format_percent, source_scores.compute_summary_metrics().values())]
                for name, source_scores in report.sources.items()
            ],
        )
    click.echo(f"\n{'prompts':<28}{scores.count():>7}")
    for name, metric in {**scores.compute_summary_metrics(), "task_type_accuracy": report.task_type_accuracy}.items():
        click.echo(f"{name:<28}{_format_percent(metric):>7}")
    click.echo(f"{'median_microseconds':<28}{report.median_microseconds:>7.0f}")


def _format_percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.1%}"
