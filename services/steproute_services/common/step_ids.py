"""The format of inferred step ids: `<label>.<fingerprint version>-<hash>`, then `.<tier>` above `simple`."""

import re
from enum import Enum, auto

from steproute.common.v1.labels_pb2 import TIER_SIMPLE, Tier
from steproute_services.common.enum_codec import TIER

# Learned state is keyed by fingerprints, so any change to template extraction needs a new version.
SYSTEM_FINGERPRINT_VERSION, MESSAGE_FINGERPRINT_VERSION, LEGACY_FINGERPRINT_VERSION = "fp2", "fp2m", "fp1"
_INFERRED_STEP_ID = re.compile(r"(?:[a-z-]+\.)?(fp1|fp2m?)-[0-9a-f]{12,16}(?:\.[a-z]+)?")


class StepSource(Enum):
    """What identifies a step. An agent has a separate step limit for each."""

    DECLARED = auto()
    SYSTEM_TEMPLATE = auto()
    FIRST_MESSAGE = auto()
    LEGACY_FINGERPRINT = auto()


_SOURCE_BY_VERSION = {
    SYSTEM_FINGERPRINT_VERSION: StepSource.SYSTEM_TEMPLATE,
    MESSAGE_FINGERPRINT_VERSION: StepSource.FIRST_MESSAGE,
    LEGACY_FINGERPRINT_VERSION: StepSource.LEGACY_FINGERPRINT,
}


def get_step_source(step_id: str) -> StepSource:
    match = _INFERRED_STEP_ID.fullmatch(step_id)
    return _SOURCE_BY_VERSION[match[1]] if match else StepSource.DECLARED


def append_tier(call_site_id: str, tier: Tier.ValueType) -> str:
    """Return the step id of a call site's calls of `tier`. Each tier has its own, and so its own evidence."""
    return call_site_id if tier <= TIER_SIMPLE else f"{call_site_id}.{TIER.names[tier]}"
