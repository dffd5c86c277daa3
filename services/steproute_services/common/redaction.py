"""Removal of prompt and completion text from failures, for workspaces that store no text."""

from steproute.common.v1.errors_pb2 import Failure


def strip_provider_detail(failure: Failure) -> None:
    """Remove `provider_detail` from `failure.message`, or the entire message if it does not end with it."""
    if detail := failure.provider_detail:
        failure.message = failure.message.removesuffix(detail) if failure.message.endswith(detail) else ""
