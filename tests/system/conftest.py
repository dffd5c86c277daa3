import socket

import pytest

from tests.providers.permissive import run_permissive_provider


@pytest.fixture
async def provider():
    async with run_permissive_provider() as server:
        yield server


@pytest.fixture
def closed_port():
    """A loopback port that refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]
