"""Compiles a configuration without the admin service."""

from datetime import UTC, datetime

from steproute.admin.v1.state_pb2 import State
from steproute_services.config.compiler import compile_state
from steproute_services.config.loader import from_document


def compile_document(document):
    """Return `document`, a parsed configuration file, as the snapshot of version 1. Its keys have no secrets."""
    return compile_state(State(config=from_document(document)), datetime.now(UTC), version=1)
