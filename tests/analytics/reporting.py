"""Appends events to a mesh's log, and queries reports on them."""

import json
from decimal import Decimal

from steproute.analytics.v1.analytics_pb2 import QueryRequest
from steproute_services.events.log import EventLog
from tests.analytics import records


def make_model(name, tier, price, **overrides):
    usd_per_mtok = {"input": price, "output": 4 * price}
    defaults = {"tier": tier, "context_window": 200_000, "capabilities": ["tools"], "usd_per_mtok": usd_per_mtok}
    return {"name": name, "provider": "local", **defaults, **overrides}


def make_config(base_url, **settings):
    acme = {
        "name": "acme",
        "keys": [
            {"name": "operator", "role": "operator"},
            {"name": "analyst", "role": "workspace_admin"},
            {"name": "app"},
            {"name": "legacy", "model_map": {"large": "auto"}, "rollout_percent": 50},
        ],
        "providers": [{"name": "local", "kind": "openai-compatible", "base_url": base_url}],
        "models": [
            make_model("small", "simple", 1),
            make_model("mid", "medium", 3),
            make_model("large", "complex", 10),
        ],
        "flagship": "large",
        "quality_gate": {"enabled": False},
    }
    return {"workspaces": [acme | settings]}


class ReportClient:
    def __init__(self, mesh, stub, workspace):
        self.mesh, self.stub, self.workspace = mesh, stub, workspace

    def make_call(self, **fields):
        return records.make_call(self.workspace, **fields)

    def make_filter(self, **where):
        return {"workspace": self.workspace, "where": where}

    async def deliver(self, *events):
        """Append `events` and wait until they are in ClickHouse, so that each delivery is a separate insert."""
        await (await self.mesh.node.get_shared(EventLog.open)).append_all(events)
        await self.run_sql("SELECT 1")

    async def run_sql(self, query):
        parts = [part.json_lines async for part in self.stub.Query(QueryRequest(sql=query))]
        return [json.loads(line, parse_float=Decimal) for line in b"".join(parts).splitlines()]

    async def read_view(self, name, columns="*", order="tuple()"):
        return await self.run_sql(f"SELECT {columns} FROM {name} WHERE workspace = '{self.workspace}' ORDER BY {order}")
