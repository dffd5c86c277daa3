import asyncio
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest

from tests.harness.adapter import run_adapter
from tests.providers import KINDS


@pytest.fixture
async def adapter():
    async with run_adapter() as started:
        yield started


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["unary", "streamed"])
def streamed(request):
    return request.param


@pytest.fixture(scope="module")
def sync_adapter():
    """A blocking adapter with one provider of each kind, for property tests, which are not coroutines."""
    loop, resources = asyncio.new_event_loop(), AsyncExitStack()
    run = loop.run_until_complete
    harness = run(resources.enter_async_context(run_adapter()))
    servers = {kind: run(harness.serve_provider(kind)) for kind in KINDS}
    yield SimpleNamespace(
        servers=servers, dispatch=lambda *arguments, **options: run(harness.dispatch(*arguments, **options))
    )
    run(resources.aclose())
    loop.close()
