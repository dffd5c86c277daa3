"""`steproute usage`: show calls, tokens and cost by one dimension."""

from typing import TYPE_CHECKING

import click

from steproute_services.cli.connection import Connection
from steproute_services.cli.output import print_table
from steproute_services.cli.report_options import format_usd, json_option, normalize_dimension, print_json, with_filter

if TYPE_CHECKING:
    from steproute.analytics.v1.reports_pb2 import Filter, Totals


@click.command("usage")
@click.option("--by", default="model", show_default=True, help="Or team, user, agent, step_id, provider, key, ...")
@click.option("--csv", "as_csv", is_flag=True, help="Print the groups as CSV.")
@json_option
@with_filter
def command(connection: Connection, call_filter: Filter, by: str, as_csv: bool, as_json: bool) -> None:
    """Show calls, tokens, cost and savings."""
    from steproute.analytics.v1.analytics_pb2 import ExportUsageRequest, GetUsageRequest
    from steproute.analytics.v1.analytics_pb2_grpc import AnalyticsServiceStub

    if as_csv and as_json:
        raise click.UsageError("Give --csv or --json, not both.")
    analytics, by = connection.create_stub(AnalyticsServiceStub), normalize_dimension(by)
    if as_csv:
        click.echo(analytics.ExportUsage(ExportUsageRequest(filter=call_filter, group_by=by)).csv.encode(), nl=False)
        return
    report = analytics.GetUsage(GetUsageRequest(filter=call_filter, group_by=by))
    if as_json:
        print_json(report)
        return
    totals = report.totals
    rows = [_format_row(group.name or "(none)", group.totals) for group in report.groups]
    if report.HasField("others"):
        rows.append(_format_row("(all others)", report.others.totals))
    print_table([by, "calls", "errors", "input", "output", "cost", "net saving"], [*rows, _format_row("total", totals)])
    click.echo(
        f"\nReceipts estimate {format_usd(totals.saving_nano_usd)} saved, "
        f"before {format_usd(totals.overhead_nano_usd)} of classification "
        f"and {format_usd(totals.exploration_nano_usd)} of exploration."
    )
    if totals.unpriced:
        click.echo(f"Calls with no known price, which the cost leaves out: {totals.unpriced:,}.")


def _format_row(name: str, totals: Totals) -> list[str]:
    tokens = totals.tokens
    input_tokens, output_tokens = (
        tokens.uncached_input + tokens.cache_read + tokens.cache_write,
        tokens.answer + tokens.reasoning,
    )
    counts = (f"{count:,}" for count in (totals.calls, totals.errors, input_tokens, output_tokens))
    return [name, *counts, format_usd(totals.cost_nano_usd), format_usd(totals.net_saving_nano_usd)]
