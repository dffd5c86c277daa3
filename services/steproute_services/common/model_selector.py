"""Values of a request's `model` field other than a model name."""

from steproute.common.v1.labels_pb2 import TIER_COMPLEX, TIER_MEDIUM, TIER_SIMPLE

ALIAS_PREFIX = "cap:"
BUILT_IN_ALIASES = {"cheap-fast": TIER_SIMPLE, "balanced": TIER_MEDIUM, "heavy-reasoning": TIER_COMPLEX}
"""The default tier of each alias, unless the workspace overrides it."""


def is_pin(model: str) -> bool:
    """Return whether `model` names one model, as opposed to `auto`, `discover` or a `cap:` alias."""
    return model not in ("auto", "discover") and not model.startswith(ALIAS_PREFIX)
