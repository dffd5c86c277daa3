"""`steproute whatif`: try a draft configuration on past calls."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from steproute_services.cli.connection import READABLE_FILE, Connection
from steproute_services.cli.output import print_table
from steproute_services.cli.report_options import format_usd, json_option, print_json, with_filter

if TYPE_CHECKING:
    from steproute.analytics.v1.analytics_pb2 import WhatIfResponse
    from steproute.analytics.v1.reports_pb2 import Filter


@click.command("whatif")
@click.argument("file", type=READABLE_FILE)
@json_option
@with_filter
def command(connection: Connection, call_filter: Filter, file: Path, as_json: bool) -> None:
    """Replay one workspace's recorded calls under FILE, and show what would change.

    It calls no model and saves nothing.
    """
    from steproute.analytics.v1.analytics_pb2 import WhatIfRequest
    from steproute.analytics.v1.analytics_pb2_grpc import AnalyticsServiceStub
    from steproute_services.config.loader import read_config_file

    parsed = read_config_file(file)
    with parsed.locate_errors():
        report = connection.create_stub(AnalyticsServiceStub).WhatIf(
            WhatIfRequest(filter=call_filter, config=parsed.config)
        )
    if as_json:
        print_json(report)
        return
    click.echo(_format_summary(report))
    if report.changes:
        click.echo()
        print_table(
            ["agent", "from", "to", "calls", "cost", "draft cost", "why"],
            (
                [
                    change.agent,
                    change.from_model or "(refused)",
                    change.to_model or "(refused)",
                    f"{change.calls:,}",
                    format_usd(change.cost_nano_usd),
                    format_usd(change.draft_cost_nano_usd),
                    change.reason,
                ]
                for change in report.changes
            ),
        )


def _format_summary(report: WhatIfResponse) -> str:
    cost, draft = report.cost_nano_usd, report.draft_cost_nano_usd
    share = f" ({(draft - cost) / cost:+.1%})" if cost and not report.unpriced_calls else ""
    lines = [
        f"{report.changed_calls:,} of {report.calls:,} calls would change; "
        f"{report.refused_calls:,} would newly be refused.",
        f"They cost {format_usd(cost)}. The same tokens under the draft: {format_usd(draft)}{share}.",
    ]
    if report.unpriced_calls:
        lines.append(f"That leaves out {report.unpriced_calls:,} on models with no known price.")
    return "\n".join(lines)
