"""One workspace's learned state within one transaction: loaded on demand, changed in memory, and saved together."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Any

import msgspec
import sqlalchemy as sa

from steproute.events.v1.events_pb2 import Event
from steproute_services.common.errors import build_unavailable_error
from steproute_services.common.step_ids import StepSource, get_step_source
from steproute_services.discovery.accounts import AgentAccount
from steproute_services.discovery.algorithm.state import StepState
from steproute_services.discovery.events import build_discovery_event
from steproute_services.discovery.learner import CallObservation, StepLearner
from steproute_services.discovery.model_pool import ModelPool
from steproute_services.discovery.persistence.rows import WorkspaceRows
from steproute_services.discovery.persistence.serialization import (
    decode_account,
    decode_learner,
    decode_state,
    encode_account,
    encode_learner,
    encode_state,
)
from steproute_services.discovery.persistence.tables import AGENTS, STEPS, WORKSPACES
from steproute_services.discovery.run_plans import build_run_plan, build_step_status
from steproute_services.discovery.runs.monitor import RunMonitor
from steproute_services.discovery.runs.state import RunState
from steproute_services.storage.database import Database

MAX_AGENTS = 200
MAX_STEPS_PER_AGENT = 200
"""For each `StepSource`, so that one-off prompts cannot displace declared steps or recurring templates."""
DAY_SECONDS = 86_400
RETENTION_DAYS, ONE_OFF_RETENTION_DAYS, PINNED_RETENTION_DAYS = 90, 1, 36_500
_WORKSPACE_COLUMNS = WORKSPACES.c.keys()
_LOCK_WORKSPACE_SQL = (
    f"INSERT INTO {WORKSPACES.name} (workspace, version) VALUES (?, 1) "
    f"ON CONFLICT (workspace) DO UPDATE SET version = {WORKSPACES.name}.version + 1 "
    f"RETURNING {', '.join(_WORKSPACE_COLUMNS)}"
)


class UnitOfWork:
    """Holds the workspace's row lock, which serializes replicas, so every count and limit is exact."""

    def __init__(self, database: Database, connection: sa.Connection, pool: ModelPool, now: float) -> None:
        self.connection = connection
        self.pool = pool
        self.now = now
        self.workspace = pool.view.name
        self.has_changed_decisions = False
        self.events: list[Event] = []
        self.rows = WorkspaceRows(database, connection, self.workspace)
        (workspace_row,) = database.execute(connection, _LOCK_WORKSPACE_SQL, [self.workspace])
        self._stored_workspace_row = dict(zip(_WORKSPACE_COLUMNS, workspace_row, strict=True))
        self.workspace_row = dict(self._stored_workspace_row)
        self.version: int = self.workspace_row["version"]
        self._learners: dict[tuple[str, str], StepLearner | None] = {}
        self._stored_step_rows: dict[tuple[str, str], dict[str, Any]] = {}
        self._step_counts: dict[str, Counter[StepSource]] = {}
        self._accounts: dict[str, AgentAccount | None] = {}
        self._stored_accounts: dict[str, AgentAccount] = {}
        self._run_monitors: dict[str, RunMonitor] = {}
        self._today = int(now // DAY_SECONDS)
        self._apply_configuration()

    def load_steps(self, keys: Collection[tuple[str, str]]) -> None:
        """Load the steps with these (agent, step id) `keys` in bulk, so that later lookups need no query."""
        self._read_accounts({agent for agent, _ in keys})
        unloaded = defaultdict[str, list[str]](list)
        for agent, step_id in keys:
            if (agent, step_id) not in self._learners and self._accounts[agent]:
                unloaded[agent].append(step_id)
        for agent, step_ids in unloaded.items():
            for row in self.rows.select_rows(STEPS, "step_id", step_ids, agent=agent):
                self._load_step_row(row)
        for key in keys:
            self._learners.setdefault(key, None)

    def find_learner(self, agent: str, step_id: str) -> StepLearner | None:
        if (agent, step_id) not in self._learners:
            self.load_steps([(agent, step_id)])
        return self._learners[agent, step_id]

    def load_agent_learners(self, agent: str) -> dict[str, StepLearner]:
        """Load and return the learner of each of the agent's steps, by step id."""
        for row in self.connection.execute(STEPS.select().filter_by(workspace=self.workspace, agent=agent)).all():
            self._load_step_row(row)
        return {
            step_id: learner
            for (step_agent, step_id), learner in self._learners.items()
            if learner and step_agent == agent
        }

    def find_or_create_learner(self, agent: str, step_id: str, call: CallObservation) -> StepLearner | None:
        """Return the step's learner, created if `call` qualifies and the limits allow; otherwise None.

        A discovery call also grants the agent its initial credit.
        """
        learner = self.find_learner(agent, step_id)
        if (
            learner is None
            and self._can_add_step(agent, step_id)
            and (learner := StepLearner.from_first_call(call, self.pool))
        ):
            self.find_or_create_account(agent)
            self._step_counts.setdefault(agent, Counter())[get_step_source(step_id)] += 1
            self._learners[agent, step_id] = learner
            learner.apply_configuration()
        if learner and call.discover:
            self.grant_initial_credit(agent)
        return learner

    def get_account(self, agent: str) -> AgentAccount:
        """Return the account of an agent that has a learned step."""
        account = self.find_or_create_account(agent)
        assert account is not None
        return account

    def find_account(self, agent: str) -> AgentAccount | None:
        if agent not in self._accounts:
            self._read_accounts({agent})
        return self._accounts[agent]

    def find_or_create_account(self, agent: str) -> AgentAccount | None:
        """Return the agent's account, or None if it is new and the workspace already has `MAX_AGENTS`."""
        if self.find_account(agent) is None and self._agent_count < MAX_AGENTS:
            self._agent_count += 1
            self._accounts[agent] = AgentAccount(day=self._today)
        return self._accounts[agent]

    def grant_initial_credit(self, agent: str) -> None:
        """Give the agent its initial credit, once, up to what remains of the workspace's cap."""
        account, platform = self.get_account(agent), self.pool.view.platform
        if account.credit is None:
            remaining_cap = max(platform.workspace_credit_cap_nano_usd - self.workspace_row["granted"], 0)
            account.add_credit(amount := min(platform.discovery_credit_nano_usd, remaining_cap))
            self.workspace_row["granted"] += amount

    def find_run_monitor(self, agent: str) -> RunMonitor | None:
        """Return the agent's run comparison; None until it has reported a run outcome."""
        if agent not in self._run_monitors and (account := self.find_account(agent)) and account.run_state:
            self._run_monitors[agent] = RunMonitor(
                msgspec.json.decode(account.run_state, type=RunState),
                self.pool.get_settings(agent).max_score_loss,
                self.pool.get_control_percent(agent),
            )
        return self._run_monitors.get(agent)

    def start_run_monitor(self, agent: str) -> None:
        """Start comparing the runs of `agent`, if it has an account and they are not compared yet."""
        if (account := self.find_account(agent)) and not account.run_state:
            account.run_state = msgspec.json.encode(RunState())
            self.load_agent_learners(agent)

    def update_run_monitor(self, agent: str) -> RunMonitor | None:
        """Apply the agent's loaded steps to its run comparison, and all of its steps if any plan has changed."""
        if (monitor := self.find_run_monitor(agent)) is None:
            return None
        self._update_run_steps(agent, monitor)
        if monitor.has_changed_plans:
            for step_id in monitor.state.steps.keys() - self.load_agent_learners(agent).keys():
                monitor.remove_step(step_id)
            self._update_run_steps(agent, monitor)
        self.get_account(agent).run_state = msgspec.json.encode(monitor.state)
        return monitor

    def save_changes(self) -> None:
        for agent in {agent for agent, _ in self._learners}.union(self._run_monitors):
            self.update_run_monitor(agent)
        accounts = []
        for agent, account in self._accounts.items():
            stored = self._stored_accounts.get(agent)
            if account and account != stored:
                accounts.append({"workspace": self.workspace, "agent": agent, **encode_account(account)})
                if stored and stored.has_credit != account.has_credit:
                    self.load_agent_learners(agent)  # their decisions depend on `has_credit`
        self.rows.upsert_rows(AGENTS, accounts)
        rows = {key: self._build_step_row(*key, learner) for key, learner in self._learners.items() if learner}
        self.rows.upsert_rows(STEPS, [row for key, row in rows.items() if row != self._stored_step_rows.get(key)])
        if self.workspace_row != self._stored_workspace_row:
            self.rows.upsert_rows(WORKSPACES, [self.workspace_row])

    def _apply_configuration(self) -> None:
        workspace_row, pool = self.workspace_row, self.pool
        if workspace_row["config_digest"] != pool.digest:
            if workspace_row["config_version"] > pool.view.version:
                raise build_unavailable_error(
                    "This replica of discovery has not received the latest configuration yet."
                )
            workspace_row["config_digest"], workspace_row["config_version"] = pool.digest, pool.view.version
            for row in self.connection.execute(STEPS.select().filter_by(workspace=self.workspace)).all():
                self._load_step_row(row)
            for learner in filter(None, self._learners.values()):
                learner.metadata.pause_reason = ""
                learner.apply_configuration()

    def _update_run_steps(self, agent: str, monitor: RunMonitor) -> None:
        """Apply the agent's loaded steps in the order in which their decisions last changed."""
        learners = {key: learner for key, learner in self._learners.items() if learner and key[0] == agent}
        for key in sorted(learners, key=lambda key: self._stored_step_rows.get(key, {}).get("version", self.version)):
            monitor.update_step(key[1], build_step_status(learners[key]))

    def _read_accounts(self, agents: set[str]) -> None:
        unloaded = agents.difference(self._accounts)
        self._accounts.update(dict.fromkeys(unloaded))
        for row in self.rows.select_rows(AGENTS, "agent", unloaded):
            account = self._accounts[row.agent] = decode_account(row._asdict())
            self._stored_accounts[row.agent] = replace(account)
            account.advance_day(self._today)

    @cached_property
    def _agent_count(self) -> int:
        return self.rows.count_rows(AGENTS)

    def _can_add_step(self, agent: str, step_id: str) -> bool:
        if self.find_account(agent) is None:
            return self._agent_count < MAX_AGENTS
        if agent not in self._step_counts:
            query = sa.select(STEPS.c.step_id).filter_by(workspace=self.workspace, agent=agent)
            self._step_counts[agent] = Counter(map(get_step_source, self.connection.scalars(query)))
        return self._step_counts[agent][get_step_source(step_id)] < MAX_STEPS_PER_AGENT

    def _load_step_row(self, row: Any) -> None:
        key = (row.agent, row.step_id)
        if key not in self._learners:
            columns, state = row._asdict(), decode_state(row.state)
            # Re-encoded, because a float stored as `0` decodes to `0.0`, which must not count as a change.
            self._stored_step_rows[key] = columns | {"state": encode_state(state)}
            learner = self._learners[key] = decode_learner(state, columns, self.pool)
            if learner.metadata.paused_until <= self.now:
                learner.metadata.pause_reason = ""

    def _build_step_row(self, agent: str, step_id: str, learner: StepLearner) -> dict[str, Any]:
        """Return the step's `STEPS` row, and queue an event for each of its status changes."""
        decision = learner.build_decision(has_credit=self.get_account(agent).has_credit)
        decision.workspace, decision.agent, decision.step_id = self.workspace, agent, step_id
        if learner.is_enabled and (monitor := self._run_monitors.get(agent)):
            decision.run_plan.CopyFrom(build_run_plan(monitor, step_id, learner))
        serialized_decision = decision.SerializeToString(deterministic=True)
        stored = self._stored_step_rows.get((agent, step_id), {})
        changed = serialized_decision != stored.get("verdict")
        self.has_changed_decisions |= changed
        for status_change in learner.list_status_changes():
            self.events.append(event := build_discovery_event(self.workspace, agent, step_id, self.now))
            event.discovery.finding.CopyFrom(status_change)
        columns = encode_learner(learner)
        retention_days = _get_retention_days(learner.step)
        is_unchanged = columns["state"] == stored.get("state")
        return {
            "workspace": self.workspace,
            "agent": agent,
            "step_id": step_id,
            "verdict": serialized_decision,
            "version": self.version if changed else stored["version"],
            "keep_until": stored["keep_until"] if is_unchanged else int(self.now) + retention_days * DAY_SECONDS,
            **columns,
        }


def _get_retention_days(step: StepState) -> int:
    """Return how long `step` is stored after its last change."""
    if step.pinned_model:
        return PINNED_RETENTION_DAYS
    if step.is_recurring or step.epoch or (step.discovering and step.selected_model):
        return RETENTION_DAYS
    return ONE_OFF_RETENTION_DAYS
