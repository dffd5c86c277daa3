import os
import uuid
from urllib.parse import urlsplit

import clickhouse_connect
import pytest
import pytest_asyncio

from steproute.analytics.v1.analytics_pb2_grpc import AnalyticsServiceStub
from steproute_services.demo.models import SimulatedModels
from steproute_services.demo.provider import run_simulated_provider
from tests.analytics.reporting import ReportClient, make_config
from tests.harness import start_mesh

TENANTS = [f"tenant-{number}" for number in range(30)]


@pytest.fixture(scope="module")
def clickhouse():
    """With STEPROUTE_TEST_CLICKHOUSE set to a server's URL, an empty database there; otherwise chDB is used."""
    if not (server := os.environ.get("STEPROUTE_TEST_CLICKHOUSE")):
        yield ""
        return
    name, client = f"test_{uuid.uuid4().hex}", clickhouse_connect.get_client(dsn=server)
    client.command(f"CREATE DATABASE {name}")
    yield urlsplit(server)._replace(path=f"/{name}").geturl()
    client.command(f"DROP DATABASE {name}")


@pytest.fixture(scope="module")
def provider():
    with run_simulated_provider(SimulatedModels({"small": 1, "mid": 1, "large": 1})) as address:
        yield f"{address}/v1"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def gateway(tmp_path_factory, clickhouse, provider):
    document = make_config(provider)
    document["workspaces"] += [
        document["workspaces"][0] | {"name": name, "keys": [{"name": "app"}]} for name in TENANTS
    ]
    async with start_mesh(document, tmp_path_factory.mktemp("mesh"), clickhouse=clickhouse) as started:
        started.unused_tenants = iter(TENANTS)
        yield started


@pytest_asyncio.fixture(loop_scope="module")
async def reports(gateway):
    """The operator's reports on a workspace that no other test has."""
    return ReportClient(gateway, gateway.create_stub(AnalyticsServiceStub), next(gateway.unused_tenants))
