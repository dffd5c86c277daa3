"""Removes secrets from the configuration that callers read."""

from steproute.admin.v1 import config_pb2 as pb
from steproute.admin.v1 import document_pb2 as doc


def strip_secrets(workspace: pb.Workspace) -> pb.Workspace:
    """Clear the key hashes, encrypted credentials and provider headers of `workspace` in place, and return it."""
    for key in workspace.keys:
        key.ClearField("secret_sha256")
    for provider in workspace.providers:
        provider.ClearField("sealed_api_key")
    return strip_headers(workspace)


def strip_headers[Workspace: (pb.Workspace, doc.WorkspaceConfig)](workspace: Workspace) -> Workspace:
    """Clear each provider's `headers` in place, and return `workspace`. `ConnectProvider` keeps omitted headers."""
    for provider in workspace.providers:
        provider.ClearField("headers")
    return workspace
