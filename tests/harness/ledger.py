"""Policy service replicas over one ledger, with a manual clock."""

import itertools
from datetime import UTC, datetime

from steproute.events.v1.events_pb2 import Event
from steproute.policy.v1 import policy_pb2 as pb
from steproute_services.common.errors import SteprouteError
from steproute_services.mesh.access import SERVICE_CALLER
from steproute_services.mesh.node import Node
from steproute_services.policy.ledger import Ledger
from steproute_services.policy.service import PolicyService
from tests.cases import BASE_WORKSPACE
from tests.harness.config import compile_document


class LedgerHarness:
    """Sends each request to the next replica."""

    def __init__(self, settings):
        self.settings = settings
        self.now = datetime(2027, 1, 31, 23, 0, tzinfo=UTC).timestamp()
        self.nodes = []

    async def start(self, *budgets, requests_per_minute=None):
        keys = [
            {**key, "requests_per_minute": requests_per_minute} if requests_per_minute else key
            for key in BASE_WORKSPACE["keys"]
        ]
        workspace = BASE_WORKSPACE | {"keys": keys, "budgets": list(budgets)}
        snapshot = compile_document({"workspaces": [workspace, workspace | {"name": "other"}]})
        services = []
        for _ in range(2 if self.settings.database else 1):
            self.nodes.append(node := Node(self.settings))
            node.snapshots.publish(snapshot)
            self.ledger = await Ledger.open(node, lambda: self.now)
            services.append(PolicyService(node.snapshots, self.ledger))
        self.replicas = itertools.cycle(services)

    async def stop(self):
        while self.nodes:
            await self.nodes.pop().resources.aclose()

    async def reserve(self, call_id, amount, key="app", agent="bot", workspace="acme", **fields):
        """Return the nano-dollars reserved, or the reason code of the rejection."""
        subject = pb.Subject(workspace=workspace, key=key, team="support", agent=agent)
        request = pb.ReserveRequest(subject=subject, call_id=call_id, worst_case_nano_usd=amount, **fields)
        try:
            return (await next(self.replicas).Reserve(request, SERVICE_CALLER)).held_nano_usd
        except SteprouteError as error:
            self.error = error
            return error.reason_name

    async def settle(self, call_id, cost):
        await next(self.replicas).Settle(pb.SettleRequest(call_id=call_id, cost_nano_usd=cost), SERVICE_CALLER)

    async def log_call(self, call_id, status, cost):
        event = Event(id=call_id, call={"status": status, "reserved": True, "routing": {"cost_nano_usd": cost}})
        await next(self.replicas).settle_events([event])

    async def get_usage(self):
        """Return `(spent, reserved)` by budget name and subject."""
        response = await next(self.replicas).ListBudgetUsage(
            pb.ListBudgetUsageRequest(workspace="acme"), SERVICE_CALLER
        )
        return {
            (usage.budget.name, usage.subject): (usage.spent_nano_usd, usage.held_nano_usd)
            for usage in response.budgets
        }

    async def get_monthly_usage(self):
        return (await self.get_usage())["monthly", ""]
