"""Randomises whole runs by hashing their ids, so that every call and every router replica agrees."""

from collections.abc import Iterable

from xxhash import xxh3_64_intdigest

ANCHOR_VARIANT = "(anchor)"


def is_control_run(run_id: str, control_percent: int) -> bool:
    """Return whether the run stays on the anchors. This is independent of a key's rollout."""
    return xxh3_64_intdigest(f"control\0{run_id}".encode()) % 100 < control_percent


def select_variant(run_id: str, step_id: str, variants: Iterable[str]) -> str:
    """Return one of `variants`, independently for each step. Removing a variant moves only the runs that had it."""
    return max(variants, key=lambda name: xxh3_64_intdigest(f"{run_id}\0{step_id}\0{name}".encode()), default="")
