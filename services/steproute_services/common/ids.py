"""Ids of calls, events and agents."""

from uuid_utils import uuid7

DEFAULT_AGENT = "default"
MAX_ID_LENGTH = 256


def generate_id(prefix: str) -> str:
    """Return `<prefix>_<UUIDv7 hex>`: unique across replicas, and time-ordered, which keeps indexes compact."""
    return f"{prefix}_{uuid7().hex}"
