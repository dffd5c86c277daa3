"""Warnings about a compiled workspace's models."""

from collections.abc import Iterator

from steproute.admin.v1 import config_pb2 as pb


def iterate_model_warnings(workspace: pb.Workspace) -> Iterator[str]:
    """Yield a warning for each enabled model without a price, and one if no model is enabled."""
    for model in workspace.models:
        if model.enabled and not model.HasField("prices"):
            yield (
                f"{workspace.name}/{model.name} has no known price, so its calls have no cost and no budget or cap "
                "admits it. Set usd_per_mtok."
            )
    if not any(model.enabled for model in workspace.models):
        yield f"{workspace.name} has no enabled model, so it cannot serve calls."
