"""The operator RPCs, each run within one transaction."""

import sqlalchemy as sa

from steproute.common.v1.errors_pb2 import ERROR_REASON_CONFLICT, ERROR_REASON_NOT_FOUND
from steproute.discovery.v1 import discovery_pb2 as pb
from steproute.discovery.v1.report_pb2 import AgentReport, Savings, StepReport
from steproute_services.common.errors import SteprouteError, build_invalid_request_error
from steproute_services.common.pricing import NANO
from steproute_services.discovery.accounts import AgentAccount
from steproute_services.discovery.learner import StepLearner
from steproute_services.discovery.persistence.tables import AGENTS, STEPS
from steproute_services.discovery.persistence.unit_of_work import MAX_AGENTS, UnitOfWork
from steproute_services.discovery.report import build_step_report
from steproute_services.discovery.run_report import apply_run_plan, build_run_comparison

MAX_TOP_UP = 1_000_000 * NANO
MAX_CREDIT = 1000 * MAX_TOP_UP
MAX_REQUEST_ID_LENGTH = 256


def list_agents(unit_of_work: UnitOfWork) -> list[AgentReport]:
    """Return a summary of each agent that has learned state or is named in the configuration."""
    stored_agents = unit_of_work.connection.scalars(
        sa.select(AGENTS.c.agent).filter_by(workspace=unit_of_work.workspace)
    ).all()
    return [
        _build_agent_summary(unit_of_work, agent)
        for agent in sorted({*stored_agents, *_get_discovery_flags(unit_of_work)})
    ]


def get_agent_report(request: pb.GetAgentReportRequest, unit_of_work: UnitOfWork) -> AgentReport:
    report = _build_agent_summary(unit_of_work, _require_agent(unit_of_work, request.agent))
    learners = unit_of_work.load_agent_learners(request.agent)
    if monitor := unit_of_work.update_run_monitor(request.agent):
        report.runs.CopyFrom(build_run_comparison(monitor))
    for step_id, learner in sorted(learners.items()):
        report.steps.append(_build_step_report(unit_of_work, request.agent, step_id, learner))
    return report


def pin_step(request: pb.PinStepRequest, unit_of_work: UnitOfWork) -> StepReport:
    learner = _require_step(unit_of_work, request.agent, request.step_id)
    _check_pin_unchanged(request, learner)
    choices = [learner.step.anchor, *learner.step.candidates]
    if request.model and request.model not in choices:
        raise build_invalid_request_error(
            f"{request.model[:80]!r} is not one of this step's models: {', '.join(choices)}."
        )
    if request.model and not learner.step.discovering:
        raise build_invalid_request_error("Discovery is off for this step, so a pin would serve none of its calls.")
    learner.machine.pin_model(request.model)
    unit_of_work.update_run_monitor(request.agent)
    return _build_step_report(unit_of_work, request.agent, request.step_id, learner)


def reset_step(request: pb.ResetStepRequest, unit_of_work: UnitOfWork) -> StepReport:
    learner = _require_step(unit_of_work, request.agent, request.step_id)
    _check_pin_unchanged(request, learner)
    learner.reset_step()
    unit_of_work.update_run_monitor(request.agent)
    return _build_step_report(unit_of_work, request.agent, request.step_id, learner)


def _build_step_report(unit_of_work: UnitOfWork, agent: str, step_id: str, learner: StepLearner) -> StepReport:
    report = build_step_report(step_id, learner, unit_of_work.get_account(agent))
    if monitor := unit_of_work.find_run_monitor(agent):
        apply_run_plan(report, monitor, learner)
    return report


def _check_pin_unchanged(request: pb.PinStepRequest | pb.ResetStepRequest, learner: StepLearner) -> None:
    if request.HasField("read_pinned_model") and request.read_pinned_model != learner.step.pinned_model:
        message = f"pinned_model: was changed to {learner.step.pinned_model or 'none'} since you read it."
        raise SteprouteError(ERROR_REASON_CONFLICT, f"{message} Reload, then try again.")


def top_up_credit(request: pb.TopUpCreditRequest, unit_of_work: UnitOfWork) -> int:
    """Add credit to an agent, resume its paused steps, and return its balance. Idempotent by `request_id`."""
    if not 0 < request.amount_nano_usd <= MAX_TOP_UP:
        raise build_invalid_request_error("A top-up is more than zero, and at most a million dollars.")
    if len(request.request_id) > MAX_REQUEST_ID_LENGTH or "\0" in request.request_id:
        raise build_invalid_request_error(
            f"request_id is at most {MAX_REQUEST_ID_LENGTH} characters, with no NUL among them."
        )
    account = unit_of_work.find_or_create_account(_require_agent(unit_of_work, request.agent))
    if account is None:
        raise build_invalid_request_error(f"The workspace already has {MAX_AGENTS} agents that learn.")
    if account.funded > MAX_CREDIT:
        raise build_invalid_request_error("The agent has already been given a billion dollars.")
    unit_of_work.grant_initial_credit(request.agent)
    if not request.request_id or request.request_id != account.top_up_id:
        account.add_credit(request.amount_nano_usd)
        account.top_up_id = request.request_id
        for learner in unit_of_work.load_agent_learners(request.agent).values():
            learner.metadata.pause_reason = ""
    return account.credit or 0


def _build_agent_summary(unit_of_work: UnitOfWork, agent: str) -> AgentReport:
    account = unit_of_work.find_account(agent) or AgentAccount()
    sums = [sa.func.sum(STEPS.c[column]) for column in ("realised", "on_offer", "exploration")]
    query = sa.select(sa.func.count(), *sums).where(STEPS.c.workspace == unit_of_work.workspace, STEPS.c.agent == agent)
    step_count, realised_saving, potential_saving, exploration_cost = (
        int(value or 0) for value in unit_of_work.connection.execute(query).one()
    )
    return AgentReport(
        agent=agent,
        discovery=_get_discovery_flags(unit_of_work).get(agent, False),
        credit_left_nano_usd=account.credit,
        spent_today_nano_usd=account.spent,
        daily_budget_nano_usd=unit_of_work.pool.view.config.quality_gate.daily_budget_nano_usd,
        savings=Savings(
            realised_nano_usd=realised_saving, on_offer_nano_usd=potential_saving, exploration_nano_usd=exploration_cost
        ),
        step_count=step_count,
    )


def _get_discovery_flags(unit_of_work: UnitOfWork) -> dict[str, bool]:
    return {agent.name: agent.discovery for agent in unit_of_work.pool.view.config.agents}


def _require_agent(unit_of_work: UnitOfWork, agent: str) -> str:
    """Return `agent`, or raise NOT_FOUND if it is neither configured nor stored."""
    if "\0" in agent or not (agent in _get_discovery_flags(unit_of_work) or unit_of_work.find_account(agent)):
        raise SteprouteError(ERROR_REASON_NOT_FOUND, f"Nothing has been learned about an agent {agent[:80]!r}.")
    return agent


def _require_step(unit_of_work: UnitOfWork, agent: str, step_id: str) -> StepLearner:
    """Return the step's learner, or raise NOT_FOUND."""
    learner = None if "\0" in step_id else unit_of_work.find_learner(_require_agent(unit_of_work, agent), step_id)
    if learner is None:
        raise SteprouteError(ERROR_REASON_NOT_FOUND, f"The agent {agent[:80]!r} has no learned step {step_id[:80]!r}.")
    return learner
