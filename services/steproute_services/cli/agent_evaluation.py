"""`steproute agents evaluate`: run a step's search on a file of prompts."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from steproute_services.cli.agent_output import format_rounded_usd, print_step
from steproute_services.cli.connection import READABLE_FILE, Connection, with_connection, workspace_option
from steproute_services.cli.output import escape_unprintable
from steproute_services.cli.report_options import json_option, print_json

if TYPE_CHECKING:
    from steproute.discovery.v1.discovery_pb2 import EvaluatePromptRequest, RoundEstimate
    from steproute.discovery.v1.discovery_pb2_grpc import DiscoveryServiceStub
    from steproute.discovery.v1.report_pb2 import StepReport

MAX_CONSECUTIVE_FAILURES = 5
ROUND_TIMEOUT_SECONDS = 1800.0


@click.command("evaluate")
@click.argument("agent")
@click.argument("step")
@click.argument("file", type=READABLE_FILE)
@click.option("--model", default="", help="The `model` of the step's calls.  [default: each row's, or discover]")
@click.option("--as-key", default="", metavar="NAME", help="The key whose policies and budgets apply.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask for confirmation of the estimate.")
@json_option
@workspace_option
@with_connection
def command(
    *,
    connection: Connection,
    workspace: str,
    agent: str,
    step: str,
    file: Path,
    model: str,
    as_key: str,
    yes: bool,
    as_json: bool,
) -> None:
    """Run STEP's search on the prompts in FILE, before it has traffic.

    FILE is JSON lines: each a Chat Completions request, or {"prompt": "...", "system": "..."}.
    """
    from steproute.discovery.v1.discovery_pb2 import EvaluatePromptRequest
    from steproute.discovery.v1.discovery_pb2_grpc import DiscoveryServiceStub
    from steproute_services.cli.prompt_file import read_prompts
    from steproute_services.common.json_lines import DataFileError

    try:
        rows = read_prompts(file)
    except DataFileError as error:
        raise click.ClickException(escape_unprintable(error)) from None
    requests = []
    for row in rows:
        row.annotations.agent, row.annotations.step.id = agent, step
        requests.append(
            EvaluatePromptRequest(
                workspace=workspace,
                key=as_key,
                model=model or row.model,
                prompt=row.prompt,
                annotations=row.annotations,
            )
        )
    discovery = connection.create_stub(DiscoveryServiceStub)
    click.echo(escape_unprintable(_format_estimates(_request_estimates(discovery, requests))), err=True)
    if not yes:
        click.confirm("Continue?", abort=True, err=True)
    report, stop_reason = _run_rounds(discovery, requests)
    if as_json:
        print_json(report)
    else:
        print_step(report)
    if stop_reason:
        raise click.ClickException(f"Stopped early. {escape_unprintable(stop_reason)} Run it again to resume.")


@contextmanager
def _add_prompt_number_to_errors(index: int) -> Iterator[None]:
    from steproute_services.common.errors import SteprouteError

    try:
        yield
    except SteprouteError as error:
        raise click.ClickException(f"Prompt {index + 1:,}: {escape_unprintable(error)}") from None


def _request_estimates(
    discovery: DiscoveryServiceStub, requests: Sequence[EvaluatePromptRequest]
) -> list[RoundEstimate]:
    """Route every prompt without calling a model, so that an invalid one stops the command before any cost."""
    estimates = []
    for index, request in enumerate(requests):
        request.dry_run = True
        with _add_prompt_number_to_errors(index):
            estimates.append(discovery.EvaluatePrompt(request).estimate)
        request.dry_run = False
    if len(anchors := sorted({estimate.anchor for estimate in estimates})) > 1:
        raise click.ClickException(
            f"A step has one anchor, but these prompts have {escape_unprintable(', '.join(anchors))}. "
            "Give --model, or split the file."
        )
    return estimates


def _format_estimates(estimates: Sequence[RoundEstimate]) -> str:
    candidates = dict.fromkeys(name for estimate in estimates for name in estimate.candidates)
    providers = dict.fromkeys(name for estimate in estimates for name in estimate.providers)
    min_cost = format_rounded_usd(sum(estimate.one_candidate_nano_usd for estimate in estimates))
    max_cost = format_rounded_usd(sum(estimate.all_candidates_nano_usd for estimate in estimates))
    return (
        f"Prompts     {len(estimates):,}, which may be sent to {', '.join(providers)}\n"
        f"Anchor      {estimates[0].anchor}\n"
        f"Candidates  {', '.join(candidates) or 'none'}\n"
        f"Judge       {', '.join(dict.fromkeys(estimate.judge for estimate in estimates))}\n"
        f"Estimate    {min_cost} to {max_cost} if every prompt is needed, within the agent's credit and daily budget"
    )


def _run_rounds(discovery: DiscoveryServiceStub, requests: Sequence[EvaluatePromptRequest]) -> tuple[StepReport, str]:
    """Return the step's final report, and the cause if a limit or repeated failures ended the evaluation."""
    graded_count = duplicate_count = consecutive_failures = 0
    stop_reason = ""
    with click.progressbar(
        requests, label="Evaluating", show_pos=True, file=sys.stderr, hidden=not sys.stderr.isatty()
    ) as progress:
        for index, request in enumerate(progress):
            with _add_prompt_number_to_errors(index):
                response = discovery.EvaluatePrompt(request, timeout=ROUND_TIMEOUT_SECONDS)
            report = response.step
            graded_count += response.graded
            duplicate_count += response.duplicate
            consecutive_failures = 0 if response.graded else consecutive_failures + response.failed
            if report.pinned_model:
                stop_reason = "The step is pinned."
            elif report.paused or consecutive_failures == MAX_CONSECUTIVE_FAILURES:
                stop_reason = report.paused or report.trouble
            if stop_reason:
                break
    skipped = f"; {duplicate_count:,} had been graded before" if duplicate_count else ""
    click.echo(f"Graded {graded_count:,} of {len(requests):,} prompts{skipped}.", err=True)
    return report, stop_reason
