"""Prints a step's report for `steproute agents`."""

from typing import TYPE_CHECKING

import click

from steproute_services.cli.output import escape_unprintable, print_table

if TYPE_CHECKING:
    from steproute.discovery.v1.report_pb2 import CandidateReport, StepReport


def print_step(step: StepReport) -> None:
    from steproute.discovery.v1.report_pb2 import CandidateStanding

    calls = "1 call" if step.calls == 1 else f"{step.calls:,} calls"
    click.echo(
        f"{click.style(escape_unprintable(step.step_id), bold=True)} ({calls}): {escape_unprintable(step.summary)}"
    )
    if step.provider_to_connect:
        saving = format_rounded_usd(step.savings.on_offer_nano_usd)
        click.echo(f"Connecting {escape_unprintable(step.provider_to_connect)} would have saved {saving} so far.")
    for warning in filter(None, (step.paused, step.trouble, step.judge_warning)):
        click.secho(escape_unprintable(warning), fg="yellow")
    rows = [
        (
            candidate.model,
            CandidateStanding.Name(candidate.standing).removeprefix("CANDIDATE_STANDING_").lower(),
            f"{candidate.relative_cost:.0%}" if candidate.HasField("relative_cost") else "",
            f"{candidate.score_difference:+.2f}" if candidate.HasField("score_difference") else "",
            _format_interval(candidate),
            f"{candidate.confidence:.0%}" if candidate.confidence else "",
            candidate.reason,
        )
        for candidate in step.candidates
    ]
    if rows:
        print_table(("Model", "Standing", "Cost", "Score", "Interval", "Confidence", "Why"), rows)
    for line in _list_details(step):
        click.echo(escape_unprintable(line))
    if step.scenarios:
        print_table(("max_score_loss", "Would save", "With"), _list_scenario_rows(step))


def _format_interval(candidate: CandidateReport) -> str:
    if not candidate.HasField("score_difference_low"):
        return ""
    return f"{candidate.score_difference_low:+.2f} to {candidate.score_difference_high:+.2f}"


def _list_details(step: StepReport) -> list[str]:
    """Return a line on each cascade that has served or is selected, on the judge and on audits."""
    lines = []
    for candidate in step.candidates:
        cascade = candidate.cascade
        agreement = f"Cascade {candidate.model}: its members agree on {cascade.agreement_rate:.0%}"
        if cascade.served_calls:
            cost = format_rounded_usd(cascade.mean_served_cost_nano_usd, digits=6)
            lines.append(
                f"{agreement} of {cascade.served_calls:,} calls, at {cost} "
                f"and {cascade.mean_added_latency_ms:,} ms of added latency per call."
            )
        elif cascade.members and candidate.model == step.serving:
            lines.append(f"{agreement} of rounds.")
    if step.judges:
        lines.append(f"Judge: {', '.join(step.judges)}.")
    if (audits := step.audits).count or audits.pending:
        lines.append(
            f"Audits: {audits.count:,}, of which {audits.losses:,} graded below the anchor; {audits.pending:,} due "
            f"after a change; sampling {audits.rate:.1%} of calls."
        )
    return lines


def _list_scenario_rows(step: StepReport) -> list[tuple[str, str, str]]:
    return [
        (
            f"{scenario.max_score_loss:g}{' (current)' * (scenario.max_score_loss == step.max_score_loss)}",
            f"{scenario.saving:.0%}",
            scenario.model + ", if more rounds confirm it" * (not scenario.confirmed),
        )
        for scenario in step.scenarios
    ]


def format_rounded_usd(nano_usd: int, *, digits: int = 4) -> str:
    from steproute_services.common.pricing import to_dollars

    return f"{'-' * (nano_usd < 0)}${to_dollars(abs(nano_usd)):,.{digits}f}"
