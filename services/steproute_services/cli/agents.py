"""`steproute agents`: show discovery's results for each agent, evaluate, pin or reset steps, and add credit."""

from typing import TYPE_CHECKING

import click

from steproute_services.cli import agent_evaluation
from steproute_services.cli.agent_output import format_rounded_usd, print_step
from steproute_services.cli.connection import Connection, with_connection, workspace_option
from steproute_services.cli.output import escape_unprintable, print_table
from steproute_services.cli.report_options import json_option, print_json
from steproute_services.cli.run_output import print_run_comparison

if TYPE_CHECKING:
    from steproute.discovery.v1.discovery_pb2_grpc import DiscoveryServiceStub
    from steproute.discovery.v1.report_pb2 import AgentReport


class DefaultCommandGroup(click.Group):
    """`agents` alone lists them, and `agents NAME` shows one."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args or args[0] not in (*self.commands, *ctx.help_option_names):
            args = ["show" if args and not args[0].startswith("-") else "list", *args]
        return super().parse_args(ctx, args)


@click.group("agents", cls=DefaultCommandGroup)
def command() -> None:
    """Show what discovery has learned; evaluate, pin or reset a step; add credit."""


command.add_command(agent_evaluation.command)


@command.command("list")
@json_option
@workspace_option
@with_connection
def list_agents(connection: Connection, workspace: str, as_json: bool) -> None:
    """List the agents, with their credit and savings. This is the default."""
    from steproute.discovery.v1.discovery_pb2 import ListAgentReportsRequest

    response = _create_discovery_stub(connection).ListAgentReports(ListAgentReportsRequest(workspace=workspace))
    if as_json:
        print_json(response)
    elif response.agents:
        _print_agents(list(response.agents))
    else:
        click.echo("No agent has a learned step yet. Send calls with `model: discover` to start a search.")
    _warn_of_unmatched_outcomes(connection, workspace, "")


@command.command()
@click.argument("agent")
@json_option
@workspace_option
@with_connection
def show(connection: Connection, workspace: str, agent: str, as_json: bool) -> None:
    """Show each step's search: the candidates, why each was eliminated, and the selected model."""
    from steproute.discovery.v1.discovery_pb2 import GetAgentReportRequest

    _warn_of_unmatched_outcomes(connection, workspace, agent)
    report = (
        _create_discovery_stub(connection).GetAgentReport(GetAgentReportRequest(workspace=workspace, agent=agent)).agent
    )
    if as_json:
        print_json(report)
        return
    _print_agents([report])
    if report.HasField("runs"):
        print_run_comparison(report.runs)
    for step in report.steps:
        click.echo()
        print_step(step)


@command.command()
@click.argument("agent")
@click.argument("step")
@click.argument("model", default="")
@workspace_option
@with_connection
def pin(connection: Connection, workspace: str, agent: str, step: str, model: str) -> None:
    """Serve a step's discovery calls with MODEL. With no MODEL, remove the pin."""
    from steproute.discovery.v1.discovery_pb2 import PinStepRequest

    request = PinStepRequest(workspace=workspace, agent=agent, step_id=step, model=model)
    print_step(_create_discovery_stub(connection).PinStep(request).step)


@command.command()
@click.argument("agent")
@click.argument("step")
@workspace_option
@with_connection
def reset(connection: Connection, workspace: str, agent: str, step: str) -> None:
    """Delete a step's evidence, so that its search starts again."""
    from steproute.discovery.v1.discovery_pb2 import ResetStepRequest

    print_step(
        _create_discovery_stub(connection)
        .ResetStep(ResetStepRequest(workspace=workspace, agent=agent, step_id=step))
        .step
    )


@command.command("top-up")
@click.argument("agent")
@click.argument("usd")
@workspace_option
@with_connection
def top_up(connection: Connection, workspace: str, agent: str, usd: str) -> None:
    """Add USD dollars to an agent's credit."""
    from steproute.discovery.v1.discovery_pb2 import TopUpCreditRequest
    from steproute_services.config.validation import parse_nano_usd

    request = TopUpCreditRequest(workspace=workspace, agent=agent, amount_nano_usd=parse_nano_usd("USD", usd))
    credit = _create_discovery_stub(connection).TopUpCredit(request).credit_left_nano_usd
    click.echo(f"{escape_unprintable(agent)} has {format_rounded_usd(credit)} of credit.")


def _create_discovery_stub(connection: Connection) -> DiscoveryServiceStub:
    from steproute.discovery.v1.discovery_pb2_grpc import DiscoveryServiceStub

    return connection.create_stub(DiscoveryServiceStub)


def _warn_of_unmatched_outcomes(connection: Connection, workspace: str, agent: str) -> None:
    """Print the unmatched outcomes to stderr. Discovery's reports do not depend on analytics being available."""
    from steproute.analytics.v1.analytics_pb2 import ListUnmatchedOutcomesRequest
    from steproute.analytics.v1.analytics_pb2_grpc import AnalyticsServiceStub
    from steproute_services.common.errors import SteprouteError

    request = ListUnmatchedOutcomesRequest(workspace=workspace, agent=agent)
    try:
        response = connection.create_stub(AnalyticsServiceStub).ListUnmatchedOutcomes(request)
    except SteprouteError:
        return
    if response.total_count:
        heading = f"Outcomes of the last 7 days that match no call, step or run: {response.total_count:,}."
        click.secho(heading, fg="yellow", err=True)
    for outcome in response.outcomes:
        ids = outcome.call_id or " / ".join(filter(None, (outcome.run_id, outcome.step_id)))
        click.echo(f"  {outcome.reason.replace('_', ' ')}: {escape_unprintable(ids)}", err=True)


def _print_agents(agents: list[AgentReport]) -> None:
    rows = [
        (
            agent.agent,
            "on" if agent.discovery else "off",
            agent.step_count,
            format_rounded_usd(agent.credit_left_nano_usd) if agent.HasField("credit_left_nano_usd") else "",
            format_rounded_usd(agent.savings.realised_nano_usd),
            format_rounded_usd(agent.savings.exploration_nano_usd),
            format_rounded_usd(agent.savings.on_offer_nano_usd),
        )
        for agent in agents
    ]
    print_table(("Agent", "Discovery", "Steps", "Credit", "Saved", "Exploration", "On offer"), rows)
