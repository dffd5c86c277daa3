"""The configuration snapshots that a process has received from admin."""

import asyncio

from steproute.admin.v1 import config_pb2 as pb
from steproute_services.common.errors import build_unavailable_error
from steproute_services.common.snapshot import Snapshot, WorkspaceView

# Calls that began under an older version make their remaining RPCs under it.
MAX_CACHED_VERSIONS = 8
VERSION_TIMEOUT_SECONDS = 2


class SnapshotCache:
    """The most recent snapshots from admin. They remain in use while admin is unavailable."""

    def __init__(self) -> None:
        self.current = Snapshot(pb.Snapshot())
        self._recent: dict[int, Snapshot] = {}
        self._changed = asyncio.Event()

    def publish(self, config: pb.Snapshot) -> None:
        """Make `config` the current snapshot and wake waiters, unless its version is not newer."""
        if config.version <= self.current.version:
            return
        self.current = self._recent[config.version] = Snapshot(config)
        if len(self._recent) > MAX_CACHED_VERSIONS:
            del self._recent[min(self._recent)]
        self._changed.set()
        self._changed = asyncio.Event()

    async def wait_for_newer(self, version: int) -> Snapshot:
        """Return the current snapshot once its version exceeds `version`."""
        while self.current.version <= version:
            await self._changed.wait()
        return self.current

    async def wait_for_version(self, version: int) -> None:
        """Wait until `version` or a later one has arrived. Raise UNAVAILABLE after `VERSION_TIMEOUT_SECONDS`."""
        try:
            async with asyncio.timeout(VERSION_TIMEOUT_SECONDS):
                await self.wait_for_newer(version - 1)
        except TimeoutError:
            raise build_unavailable_error(
                f"Configuration version {version} has not reached this service yet."
            ) from None

    async def get_workspace(self, name: str, version: int) -> WorkspaceView:
        """Return workspace `name` at configuration `version`, or the latest if that is 0 or no longer cached."""
        if version > self.current.version:
            await self.wait_for_version(version)
        # After a restart only newer versions are cached. Rejecting would fail calls while admin is unavailable.
        return self._recent.get(version, self.current).get_workspace(name)
