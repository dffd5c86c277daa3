"""Per-test topics and databases on the servers that `.ci/kafka` and `.ci/postgres` start."""

import os
import uuid
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import urlsplit

import pytest


class KafkaConfig(NamedTuple):
    hosts: str
    topic_prefix: str


def require_dependency(value, description):
    """Return `value`. If it is falsy, skip the test with `description`, or fail it under CI=true."""
    if not value:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {description}")
    return value


def create_kafka_config():
    hosts = require_dependency(os.environ.get("STEPROUTE_TEST_KAFKA"), "Kafka: eval $(.ci/kafka start)")
    return KafkaConfig(hosts, f"test-{uuid.uuid4().hex[:12]}")


@contextmanager
def create_database():
    server = require_dependency(os.environ.get("STEPROUTE_TEST_POSTGRES"), "PostgreSQL: eval $(.ci/postgres start)")
    import psycopg

    name = f"test_{uuid.uuid4().hex[:12]}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        try:
            yield urlsplit(server)._replace(path=f"/{name}").geturl()
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")
