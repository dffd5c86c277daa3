"""Authentication and authorization of callers."""

import hmac
import time
from dataclasses import dataclass, field

from steproute.admin.v1.config_pb2 import Key
from steproute.common.v1.access_pb2 import ACCESS_OPERATOR, ACCESS_UNSPECIFIED, Access
from steproute.common.v1.errors_pb2 import ERROR_REASON_FORBIDDEN, ERROR_REASON_INVALID_KEY
from steproute_services.common.enum_codec import ROLE
from steproute_services.common.errors import SteprouteError, build_invalid_request_error
from steproute_services.common.snapshot import WorkspaceView, hash_secret
from steproute_services.mesh.snapshots import SnapshotCache


@dataclass(slots=True)
class Caller:
    """An authenticated caller. `key` and `workspace` are `None` for the service token."""

    key: Key | None = None
    workspace: WorkspaceView | None = None
    secret: str = field(default="", repr=False)
    remaining_seconds: float | None = None
    """Seconds from the call's arrival to its deadline, if it has one."""
    traceparent: str = ""
    default_workspace: str = ""
    """For the service token: the name of the only workspace, if there is exactly one."""

    @property
    def is_operator(self) -> bool:
        return self.key is None or self.key.role == ACCESS_OPERATOR

    def require_access(self, access: Access.ValueType) -> None:
        """Raise FORBIDDEN unless the caller has the role `access`. The service token has every role."""
        if self.key is None:
            return
        if access == ACCESS_UNSPECIFIED:
            raise SteprouteError(ERROR_REASON_FORBIDDEN, "Only Steproute's own services may call this RPC.")
        if self.key.role < access:
            raise SteprouteError(
                ERROR_REASON_FORBIDDEN,
                f"This requires the role {ROLE.names[access]}; key {self.key.name!r} has {ROLE.names[self.key.role]}.",
            )

    def resolve_workspace(self, workspace: str) -> str:
        """Return `workspace`, or the caller's if it is empty. Raise FORBIDDEN if a non-operator names another."""
        key_workspace = self.workspace.name if self.workspace else ""
        if workspace and workspace != key_workspace and not self.is_operator:
            raise SteprouteError(ERROR_REASON_FORBIDDEN, f"This key can access only the workspace {key_workspace!r}.")
        if not (name := workspace or key_workspace or self.default_workspace):
            raise build_invalid_request_error("Name a workspace; on the command line, with --workspace.")
        return name


SERVICE_CALLER = Caller()


class Authenticator:
    def __init__(self, snapshots: SnapshotCache, service_token: str) -> None:
        self._snapshots = snapshots
        self._service_hash = hash_secret(service_token)

    def authenticate(self, authorization: str) -> Caller:
        """Return the caller for `Bearer <secret>` or a bare secret. Raise INVALID_KEY if it is unknown or expired."""
        secret = (authorization[7:] if authorization[:7].lower() == "bearer " else authorization).strip()
        if not secret:
            raise SteprouteError(ERROR_REASON_INVALID_KEY, "Send a Steproute key as 'Authorization: Bearer <key>'.")
        digest = hash_secret(secret)
        key_and_workspace = self._snapshots.current.keys.get(digest)
        if key_and_workspace and not 0 < key_and_workspace[0].expire_seconds <= time.time():
            return Caller(*key_and_workspace, secret)
        if hmac.compare_digest(digest, self._service_hash):
            workspaces = self._snapshots.current.workspaces
            return Caller(secret=secret, default_workspace=next(iter(workspaces)) if len(workspaces) == 1 else "")
        raise SteprouteError(ERROR_REASON_INVALID_KEY, "This Steproute key is unknown or revoked.")
