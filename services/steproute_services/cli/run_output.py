"""Prints an agent's run comparison for `steproute agents`."""

from typing import TYPE_CHECKING

import click

from steproute_services.cli.agent_output import format_rounded_usd
from steproute_services.cli.output import escape_unprintable, print_table

if TYPE_CHECKING:
    from collections.abc import Iterable

    from steproute.discovery.v1.report_pb2 import RunComparison, RunEstimate, RunGroup


def print_run_comparison(comparison: RunComparison) -> None:
    click.echo(
        f"\n{click.style('Run outcomes', bold=True)} ({comparison.control_percent}% control): {comparison.summary}"
    )
    _print_groups((comparison.routed, comparison.control))
    if comparison.HasField("score_difference"):
        click.echo(f"Routed less control: {_format_estimate(comparison.score_difference, '+.2f')}.")
    for reversion in comparison.reversions:
        line = f"Reverted {reversion.candidate} on {reversion.step_id}. {reversion.reason}"
        click.secho(escape_unprintable(line), fg="yellow")
    for search in comparison.searches:
        click.echo(f"Search on whole runs for {escape_unprintable(search.step_id)}:")
        _print_groups(search.groups)


def _print_groups(groups: Iterable[RunGroup]) -> None:
    rows = [
        (
            f"{group.name} ({group.status.replace('_', ' ')})" if group.status else group.name,
            f"{group.runs:,}",
            _format_estimate(group.score, ".2f") if group.runs else "",
            format_rounded_usd(group.mean_cost_nano_usd, digits=6) if group.runs else "",
        )
        for group in groups
    ]
    print_table(("Group", "Runs", "Score (95% interval)", "Cost per run"), rows)


def _format_estimate(estimate: RunEstimate, number_format: str) -> str:
    return f"{estimate.value:{number_format}} ({estimate.low:{number_format}} to {estimate.high:{number_format}})"
