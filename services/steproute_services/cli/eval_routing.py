"""`steproute eval routing`: score the rule-based tier on a file of recorded agent steps."""

import json
from pathlib import Path

import click

from steproute_services.cli.output import escape_unprintable


@click.command("routing")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(file: Path, as_json: bool) -> None:
    """Score the tier that `auto` selects under the rules on the agent steps in FILE. No model is called.

    FILE is JSON lines, perhaps gzipped, in step order. A row has `run`, `tier` (0 to 3), `input_tokens`,
    `prefix_tokens`, `output_tokens` and `messages`, and may have `tools` and `source`.
    """
    from steproute_services.classification.routing_evaluation import evaluate_routing, parse_recorded_step
    from steproute_services.common.json_lines import DataFileError, read_json_lines

    try:
        steps = read_json_lines(file, parse_recorded_step)
    except DataFileError as error:
        raise click.ClickException(escape_unprintable(error)) from None
    metrics = evaluate_routing(steps)
    if as_json:
        click.echo(json.dumps({"rows": len(steps), **metrics}))
        return
    click.echo(f"{'rows':<12}{len(steps):>7}")
    for name, percentage in metrics.items():
        click.echo(f"{name:<12}{percentage:>7.1f}")
