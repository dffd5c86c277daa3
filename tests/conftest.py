import inspect
import os

import pytest
from hypothesis import HealthCheck, settings

from tests.harness import servers

settings.register_profile(
    "quick",
    max_examples=50,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=2000, derandomize=False)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

# No test may reach a real provider with the developer's keys, or their own mesh.
for name in list(os.environ):
    if name.endswith(("_API_KEY", "_BASE_URL")) or (
        name.startswith("STEPROUTE_") and not name.startswith("STEPROUTE_TEST_")
    ):
        del os.environ[name]
# Nor may it reach a cloud's metadata service.
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
    "NO_GCE_CHECK": "true",
}

SYSTEM_DIRECTORIES = {"console", "demo", "formats", "sdk", "system"}
# The analytics tests use embedded ClickHouse, which needs no event loop.
INTEGRATION_DIRECTORIES = {"analytics"}


def pytest_itemcollected(item):
    """Mark each test by its directory, or else by whether it needs an event loop, as every service and server does."""
    directory = item.path.relative_to(item.config.rootpath / "tests").parts[0]
    if directory in SYSTEM_DIRECTORIES:
        item.add_marker("system")
    elif directory in INTEGRATION_DIRECTORIES or inspect.iscoroutinefunction(item.function):
        item.add_marker("integration")
    else:
        item.add_marker("unit")


@pytest.fixture
def postgres():
    """The URL of an empty PostgreSQL database."""
    with servers.create_database() as url:
        yield url


@pytest.fixture
def kafka():
    """`.hosts`, and a `.topic_prefix` that no other test has."""
    return servers.create_kafka_config()
