"""The demo's scenario. Every figure that it prints is read from the running mesh."""

import asyncio
from collections.abc import Callable, Iterable, Sequence

import click

from steproute.discovery.v1 import report_pb2 as pb
from steproute.discovery.v1.discovery_pb2 import GetAgentReportRequest
from steproute.discovery.v1.discovery_pb2_grpc import DiscoveryServiceStub
from steproute_services.common.errors import StartupError
from steproute_services.common.pricing import NANO
from steproute_services.demo.agents import DemoAgents, StepResponse
from steproute_services.demo.models import SimulatedModels
from steproute_services.demo.tickets import CASCADE_TASK, TASKS, Task

AGENT = "support-bot"
REGRESSING_STEP = "triage"
OUTAGE_MODEL = "sim-mini"
CASCADE_SAMPLE_CALLS = 5
MAX_BATCHES = 200
POLL_SECONDS = 0.1

type StepReports = dict[str, pb.StepReport]
type TablePrinter = Callable[[Sequence[str], Iterable[Sequence[object]]], None]
"""Prints a table, given its headings and its rows."""


class Scenario:
    def __init__(
        self, agents: DemoAgents, models: SimulatedModels, discovery: DiscoveryServiceStub, print_table: TablePrinter
    ) -> None:
        self._agents = agents
        self._models = models
        self._discovery = discovery
        self._print_table = print_table

    async def run_stages(self) -> None:
        _print_heading(f"1. {AGENT} handles a ticket in four steps. Each step is new, so the flagship answers.")
        first = await self._agents.handle_ticket(report=False)
        self._print_calls(first)

        _print_heading(
            "2. More tickets arrive. In the background, cheaper models get the same prompts and a judge grades them."
        )
        await self._handle_tickets_until(
            lambda steps: all(step.phase != pb.STEP_PHASE_SEARCHING for step in steps.values()), concurrency=1
        )
        settled = await self._agents.handle_ticket(report=True)
        self._print_calls(settled)
        click.echo(f"A ticket now costs {_sum_costs(settled) / _sum_costs(first):.0%} of what the first did.")

        _print_heading("3. The agent reports which answers it could use, and that confirms the picks.")
        final = (pb.STEP_PHASE_CONFIRMED, pb.STEP_PHASE_ANCHORED)
        steps, _ = await self._handle_tickets_until(
            lambda steps: all(step.phase in final for step in steps.values()), concurrency=6
        )
        self._print_steps(steps)

        await self._run_other_agents()
        await self._run_regression(steps[REGRESSING_STEP].serving)
        await self._run_cascade()

    async def _run_other_agents(self) -> None:
        _print_heading(
            "4. Other teams' agents call too: with aliases, a response cache, a block, a holdout and an outage."
        )
        agents = self._agents
        for number in range(4):
            await asyncio.gather(
                agents.run_research(number), *(agents.request_digest(25 * number + week) for week in range(25))
            )
        await agents.send_blocked_call()
        self._models.unavailable.add(OUTAGE_MODEL)
        responses = await agents.handle_ticket(report=True)
        self._models.unavailable.clear()
        for step_id, routing, _ in responses:
            if len(routing["attempts"]) > 1:
                click.echo(f"While {OUTAGE_MODEL} answered 503, {step_id} fell back to {routing['model']}.")

    async def _run_regression(self, model: str) -> None:
        _print_heading(
            f"5. {model} silently gets worse, and the agent starts to reject its answers to {REGRESSING_STEP}."
        )
        skill, self._models.skills[model] = self._models.skills[model], 0
        steps, responses = await self._handle_tickets_until(
            lambda steps: steps[REGRESSING_STEP].serving != model, concurrency=1
        )
        rejected_count = sum(not response.is_correct for response in responses if response.step_id == REGRESSING_STEP)
        demoted = next(candidate for candidate in steps[REGRESSING_STEP].candidates if candidate.model == model)
        click.echo(f"After {rejected_count} rejected answers it is out. The report says that it {demoted.reason}.")
        await self._handle_tickets_until(
            lambda steps: steps[REGRESSING_STEP].phase != pb.STEP_PHASE_ANCHORED, concurrency=1
        )
        self._models.skills[model] = skill
        self._print_calls(await self._agents.handle_ticket(report=True))

    async def _run_cascade(self) -> None:
        step_id, tasks = CASCADE_TASK.step_id, [CASCADE_TASK]
        _print_heading(
            f"6. On a new step, {step_id}, every cheaper model is wrong on some tickets, so a cascade serves."
        )
        # A reported outcome replaces a judged round, and cascades are proposed from judged rounds.
        await self._handle_tickets_until(
            lambda steps: any(candidate.HasField("cascade") for candidate in steps[step_id].candidates),
            concurrency=1,
            tasks=tasks,
            report=False,
        )
        steps, _ = await self._handle_tickets_until(
            lambda steps: _is_served_by_cascade(steps[step_id]), concurrency=1, tasks=tasks
        )
        click.echo(f"{steps[step_id].serving}: the first two answer, and the third only if they disagree.")
        rows = []
        for _ in range(CASCADE_SAMPLE_CALLS):
            ((_, routing, is_correct),) = await self._agents.handle_ticket(tasks, report=True)
            agreement = "agreed" if routing["cascade"] and routing["cascade"]["agreed"] else "escalated"
            rows.append((agreement, routing["model"], f"${routing['cost_usd']:.6f}", "yes" if is_correct else "no"))
        self._print_table(("Members", "Model", "Cost", "Correct"), rows)

    async def _handle_tickets_until(
        self,
        condition: Callable[[StepReports], bool],
        *,
        concurrency: int,
        tasks: Sequence[Task] = TASKS,
        report: bool = True,
    ) -> tuple[StepReports, list[StepResponse]]:
        """Handle tickets until `condition` holds for the step reports. Return those and all the responses."""
        responses: list[StepResponse] = []
        for _ in range(MAX_BATCHES):
            tickets = (self._agents.handle_ticket(tasks, report=report) for _ in range(concurrency))
            for ticket in await asyncio.gather(*tickets):
                responses += ticket
            await asyncio.sleep(POLL_SECONDS)
            response = await asyncio.to_thread(self._discovery.GetAgentReport, GetAgentReportRequest(agent=AGENT))
            steps = {step.step_id: step for step in response.agent.steps}
            if all(task.step_id in steps for task in tasks) and condition(steps):
                await asyncio.sleep(POLL_SECONDS)  # for the decision to reach the router
                return steps, responses
        raise StartupError(f"The demo did not get further than this:\n{response.agent}")

    def _print_calls(self, responses: Sequence[StepResponse]) -> None:
        rows = [
            (
                step,
                routing["task_type"],
                routing["model"],
                f"${routing['cost_usd']:.6f}",
                routing["reason"].partition(": ")[2],
            )
            for step, routing, _ in responses
        ]
        self._print_table(("Step", "Task", "Model", "Cost", "Why"), rows)

    def _print_steps(self, steps: StepReports) -> None:
        self._print_table(("Step", "Finding"), [(task.step_id, steps[task.step_id].summary) for task in TASKS])
        for step in steps.values():
            if step.provider_to_connect:
                potential_saving = step.savings.on_offer_nano_usd / NANO
                click.echo(
                    f"{step.serving} runs on the platform's key. "
                    f"Connecting {step.provider_to_connect} would have saved ${potential_saving:.4f} so far."
                )


def _is_served_by_cascade(step: pb.StepReport) -> bool:
    return any(candidate.model == step.serving and candidate.cascade.served_calls for candidate in step.candidates)


def _print_heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True, fg="cyan")


def _sum_costs(responses: Sequence[StepResponse]) -> float:
    return float(sum(response.routing["cost_usd"] for response in responses))
