import pytest
import pytest_asyncio

from tests.harness.gateway import run_gateway
from tests.providers import KINDS
from tests.router.http.conversations import CONVERSATIONS


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared_gateway(request, tmp_path_factory):
    """A module's `WORKSPACE` overrides settings of the workspace."""
    workspace = getattr(request.module, "WORKSPACE", {})
    async with run_gateway(tmp_path_factory.mktemp("gateway"), **workspace) as started:
        yield started


@pytest.fixture
def gateway(shared_gateway):
    yield shared_gateway
    shared_gateway.reset()


@pytest.fixture(params=CONVERSATIONS)
def conversation(request, gateway):
    return CONVERSATIONS[request.param](gateway)


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["plain", "streamed"])
def streamed(request):
    return request.param
