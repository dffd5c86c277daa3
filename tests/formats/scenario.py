"""Writes a data directory with something in every store: `python -m tests.formats.scenario`, once for each release."""

import asyncio
import importlib.metadata
import tarfile
import tempfile
from pathlib import Path

from steproute.admin.v1 import admin_pb2
from steproute.admin.v1.admin_pb2_grpc import AdminServiceStub
from steproute.discovery.v1.discovery_pb2 import PinStepRequest
from steproute.discovery.v1.discovery_pb2_grpc import DiscoveryServiceStub
from tests.harness import start_mesh, wait_until
from tests.providers import Completion, TokenUsage, run_provider

CREDENTIAL = "sk-stored"
STEP = {"agent": "clerk", "run": {"id": "job"}, "step": {"id": "filing", "mode": "discover"}}
# Recreated at each start.
TRANSIENT_FILES = {"config.xml", "lock", "status", "tmp", "__cache__"}


def build_config(server):
    models = [
        {"name": name, "provider": "local", "tier": tier, "usd_per_mtok": {"input": price, "output": price}}
        for name, tier, price in (("small", "simple", 1), ("large", "complex", 10))
    ]
    workspace = {
        "name": "acme",
        "providers": [
            {"name": "local", "kind": "openai-compatible", "base_url": server.build_config("local")["base_url"]}
        ],
        "models": models,
        "quality_gate": {"enabled": False},
        "budgets": [{"name": "all-time", "limit_usd": 100, "period": "total"}],
    }
    return {"workspaces": [workspace]}


async def populate_data_directory(directory):
    async with (
        run_provider("openai-compatible", key=CREDENTIAL) as server,
        start_mesh(build_config(server), directory) as started,
    ):
        server.respond = lambda request: Completion("Noted.", tokens=TokenUsage(100, 20))
        admin = started.create_stub(AdminServiceStub)
        await admin.ConnectProvider(admin_pb2.ConnectProviderRequest(provider={"name": "local"}, api_key=CREDENTIAL))
        await admin.SaveEntry(
            admin_pb2.SaveEntryRequest(policy={"name": "kept", "when": {"agent": ["x"]}, "block": True})
        )
        pin = PinStepRequest(agent="clerk", step_id="filing", model="small")
        call_id = (await started.post_chat("File this.", **STEP)).json()["id"]

        async def is_step_learned():
            return "filing" in (await started.run_cli("agents", "show", "clerk")).stdout

        await wait_until(is_step_learned)
        await started.create_stub(DiscoveryServiceStub).PinStep(pin)
        await started.http.post("/v1/outcomes", json={"call_id": call_id, "verdict": "accepted"})
        assert await started.run_sql("SELECT count() AS outcomes FROM outcomes") == [{"outcomes": 1}]
        # Made last, so that its records are still in the event log.
        (await started.post_chat("Last.", model="small", agent="latecomer")).raise_for_status()


def filter_archive_member(member):
    """Drop transient files, and clear the owner of the others."""
    return (
        None
        if Path(member.name).name in TRANSIENT_FILES
        else member.replace(uid=0, gid=0, uname="", gname="", deep=False)
    )


if __name__ == "__main__":
    archive = Path(__file__).with_name(f"{importlib.metadata.version('steproute')}.tar.xz")
    with tempfile.TemporaryDirectory() as home:
        asyncio.run(populate_data_directory(Path(home)))
        with tarfile.open(archive, "w:xz") as packed:
            for name in ("data", "steproute.yaml"):
                packed.add(Path(home, name), name, filter=filter_archive_member)
