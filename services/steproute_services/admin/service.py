"""The admin service: the only writer of configuration."""

import asyncio
import os
from collections.abc import AsyncGenerator, Callable
from contextlib import asynccontextmanager
from copy import deepcopy
from datetime import UTC, datetime

from steproute.adapter.v1 import adapter_pb2
from steproute.admin.v1 import admin_pb2 as pb
from steproute.admin.v1.document_pb2 import WorkspaceConfig
from steproute.admin.v1.state_pb2 import State
from steproute.common.v1.access_pb2 import ACCESS_OPERATOR
from steproute.common.v1.errors_pb2 import ERROR_REASON_CONFLICT, ERROR_REASON_INVALID_CONFIG, ERROR_REASON_NOT_FOUND
from steproute_services.admin import apply, dependencies, edit, entries, keys, providers, redaction, startup
from steproute_services.admin.conflicts import BaseVersion
from steproute_services.admin.provider_kinds import iterate_provider_kinds
from steproute_services.admin.store import ConfigStore
from steproute_services.common.enum_codec import ROLE
from steproute_services.common.errors import SteprouteError
from steproute_services.config import references
from steproute_services.config.compiler import compile_state
from steproute_services.config.model_warnings import iterate_model_warnings
from steproute_services.mesh.access import Caller
from steproute_services.mesh.node import Node
from steproute_services.mesh.price_refresh import PriceRefresher

POLL_INTERVAL_SECONDS = 0.5
REPRICE_INTERVAL_SECONDS = 3600
CATALOGUE_TIMEOUT_SECONDS = 60


class AdminService:
    def __init__(self, node: Node, store: ConfigStore, prices: PriceRefresher) -> None:
        self._node = node
        self._store = store
        self._prices = prices

    async def WatchSnapshots(
        self, request: pb.WatchSnapshotsRequest, caller: Caller
    ) -> AsyncGenerator[pb.WatchSnapshotsResponse]:
        version = 0
        while True:
            snapshot = await self._node.snapshots.wait_for_newer(version)
            version = snapshot.version
            yield pb.WatchSnapshotsResponse(snapshot=snapshot.config)

    async def WhoAmI(self, request: pb.WhoAmIRequest, caller: Caller) -> pb.WhoAmIResponse:
        own_workspace = caller.workspace.name if caller.workspace else ""
        return pb.WhoAmIResponse(
            key=caller.key.name if caller.key else "",
            role=ROLE.names[caller.key.role if caller.key else ACCESS_OPERATOR] or "",
            workspace=own_workspace,
            workspaces=self._node.snapshots.current.workspaces if caller.is_operator else [own_workspace],
        )

    async def Apply(self, request: pb.ApplyRequest, caller: Caller) -> pb.ApplyResponse:
        change = await self._store.commit_change(
            _get_author(caller),
            f"Applied {request.source or 'a configuration'}",
            lambda state: apply.apply_config(state, request, os.environ),
            dry_run=request.dry_run,
        )
        if not request.dry_run:
            for workspace in self._node.snapshots.current.config.workspaces:
                change.notes.extend(iterate_model_warnings(workspace))
        return pb.ApplyResponse(change=change)

    async def Rollback(self, request: pb.RollbackRequest, caller: Caller) -> pb.RollbackResponse:
        read_state, _ = await self._store.read_current()
        if not (version := request.version or read_state.undo_version):
            raise SteprouteError(ERROR_REASON_NOT_FOUND, "There is no earlier configuration.")
        stored_version = await self._store.read_version(version)

        def restore_version(state: State) -> list[str]:
            if state.undo_version != read_state.undo_version:
                raise SteprouteError(ERROR_REASON_CONFLICT, "The configuration changed during the rollback. Try again.")
            state.undo_version = stored_version.undo_version
            return [f"Restored version {version}.", *apply.restore_version(state, stored_version.config, version)]

        summary = f"Rolled back to version {version}"
        return pb.RollbackResponse(
            change=await self._store.commit_change(_get_author(caller), summary, restore_version, undoable=False)
        )

    async def ListVersions(self, request: pb.ListVersionsRequest, caller: Caller) -> pb.ListVersionsResponse:
        return pb.ListVersionsResponse(versions=await self._store.list_versions())

    async def GetConfiguration(
        self, request: pb.GetConfigurationRequest, caller: Caller
    ) -> pb.GetConfigurationResponse:
        source = (
            await self._store.read_version(request.version)
            if request.version
            else (await self._store.read_current())[0]
        )
        return pb.GetConfigurationResponse(config=source.config)

    async def Compile(self, request: pb.CompileRequest, caller: Caller) -> pb.CompileResponse:
        draft = State(config=request.config)
        for workspace in draft.config.workspaces:
            caller.resolve_workspace(workspace.name)
        return pb.CompileResponse(snapshot=await asyncio.to_thread(compile_state, draft, datetime.now(UTC)))

    async def GetWorkspace(self, request: pb.GetWorkspaceRequest, caller: Caller) -> pb.GetWorkspaceResponse:
        name = caller.resolve_workspace(request.workspace)
        state, snapshot = await self._store.read_current()
        effective = entries.require_entry("workspace", snapshot.workspaces, name)
        saved = entries.require_entry("workspace", state.config.workspaces, name)
        return pb.GetWorkspaceResponse(
            version=snapshot.version,
            stored_headers=[
                pb.StoredHeaders(provider=provider.name, names=sorted(provider.headers))
                for provider in saved.providers
                if provider.headers
            ],
            saved=redaction.strip_headers(saved),
            provider_kinds=iterate_provider_kinds(),
            dependencies=dependencies.list_dependencies(saved),
            stored_credentials=[provider.name for provider in effective.providers if provider.sealed_api_key],
            effective=redaction.strip_secrets(effective),
            notes=[
                *iterate_model_warnings(effective),
                *references.list_warnings(saved),
                *filter(None, [self._prices.warning]),
            ],
        )

    async def UpdateSettings(self, request: pb.UpdateSettingsRequest, caller: Caller) -> pb.UpdateSettingsResponse:
        base = await self._load_base_version(caller, request.workspace, request.read_version)
        change = await self._edit_workspace(
            caller, request.workspace, "Saved settings", lambda _, saved: edit.update_settings(saved, request, base)
        )
        return pb.UpdateSettingsResponse(change=change)

    async def SaveEntry(self, request: pb.SaveEntryRequest, caller: Caller) -> pb.SaveEntryResponse:
        kind = edit.get_entry_kind(request)
        summary = f"Saved the {kind} {getattr(request, kind).name}"
        base = await self._load_base_version(caller, request.workspace, request.read_version)
        change = await self._edit_workspace(
            caller, request.workspace, summary, lambda _, saved: edit.save_entry(saved, request, caller, base)
        )
        return pb.SaveEntryResponse(change=change)

    async def DeleteEntry(self, request: pb.DeleteEntryRequest, caller: Caller) -> pb.DeleteEntryResponse:
        kind = edit.get_entry_kind(request)
        summary = f"Deleted the {kind} {getattr(request, kind)}"
        base = await self._load_base_version(caller, request.workspace, request.read_version)
        async with self._explain_removal_error(caller, request.workspace, kind, getattr(request, kind)):
            change = await self._edit_workspace(
                caller, request.workspace, summary, lambda _, saved: edit.delete_entry(saved, request, base)
            )
        return pb.DeleteEntryResponse(change=change)

    async def ReorderPolicies(self, request: pb.ReorderPoliciesRequest, caller: Caller) -> pb.ReorderPoliciesResponse:
        base = await self._load_base_version(caller, request.workspace, request.read_version)
        change = await self._edit_workspace(
            caller,
            request.workspace,
            "Reordered the policies",
            lambda _, saved: edit.reorder_policies(saved, request.names, base),
        )
        return pb.ReorderPoliciesResponse(change=change)

    async def ConnectProvider(self, request: pb.ConnectProviderRequest, caller: Caller) -> pb.ConnectProviderResponse:
        base = await self._load_base_version(caller, request.workspace, request.read_version)
        change = await self._edit_workspace(
            caller,
            request.workspace,
            f"Connected {request.provider.name}",
            lambda state, saved: providers.connect_provider(
                state, saved, request, self._node.settings.sealing_key, caller, base
            ),
        )
        return pb.ConnectProviderResponse(change=change)

    async def DisconnectProvider(
        self, request: pb.DisconnectProviderRequest, caller: Caller
    ) -> pb.DisconnectProviderResponse:
        base = await self._load_base_version(caller, request.workspace, request.read_version)
        async with self._explain_removal_error(caller, request.workspace, "provider", request.name):
            change = await self._edit_workspace(
                caller,
                request.workspace,
                f"Disconnected {request.name}",
                lambda state, saved: providers.disconnect_provider(state, saved, request.name, base),
            )
        return pb.DisconnectProviderResponse(change=change)

    async def ListCatalogue(self, request: pb.ListCatalogueRequest, caller: Caller) -> pb.ListCatalogueResponse:
        name = caller.resolve_workspace(request.workspace)
        state, snapshot = await self._store.read_current()
        saved = entries.require_entry("workspace", state.config.workspaces, name)
        connected = entries.require_entry("workspace", snapshot.workspaces, name).providers
        provider = entries.require_entry("provider", connected, request.provider)
        listing = await self._node.peers.adapter.ListCatalogue(
            adapter_pb2.ListCatalogueRequest(provider=provider), timeout=CATALOGUE_TIMEOUT_SECONDS
        )
        offers = providers.iterate_catalogue_offers(saved, provider, listing.models, datetime.now(UTC).date())
        return await asyncio.to_thread(pb.ListCatalogueResponse, offers=offers)

    async def CreateKey(self, request: pb.CreateKeyRequest, caller: Caller) -> pb.CreateKeyResponse:
        secret = keys.generate_secret()
        change = await self._edit_workspace(
            caller,
            request.workspace,
            f"Made the key {request.key.name}",
            lambda state, saved: keys.create_key(state, saved, request.key, secret, caller),
            undoable=False,
        )
        return pb.CreateKeyResponse(change=change, secret=secret)

    async def RotateKey(self, request: pb.RotateKeyRequest, caller: Caller) -> pb.RotateKeyResponse:
        secret = keys.generate_secret()
        base = await self._load_base_version(caller, request.workspace, request.read_version)
        change = await self._edit_workspace(
            caller,
            request.workspace,
            f"Rotated the key {request.name}",
            lambda state, saved: keys.rotate_key(
                state, saved, request.name, secret, request.overlap_seconds, caller, base
            ),
            undoable=False,
        )
        return pb.RotateKeyResponse(change=change, secret=secret)

    async def RevokeKey(self, request: pb.RevokeKeyRequest, caller: Caller) -> pb.RevokeKeyResponse:
        base = await self._load_base_version(caller, request.workspace, request.read_version)
        change = await self._edit_workspace(
            caller,
            request.workspace,
            f"Revoked the key {request.name}",
            lambda state, saved: keys.revoke_key(state, saved, request.name, caller, base),
            undoable=False,
        )
        return pb.RevokeKeyResponse(change=change)

    @asynccontextmanager
    async def _explain_removal_error(
        self, caller: Caller, workspace: str, kind: str, name: str
    ) -> AsyncGenerator[None]:
        """Reword the compiler's error about one dangling reference, to list everything that uses the entry `name`."""
        try:
            yield
        except SteprouteError as error:
            if error.reason != ERROR_REASON_INVALID_CONFIG:
                raise
            state, _ = await self._store.read_current()
            saved = entries.require_entry("workspace", state.config.workspaces, caller.resolve_workspace(workspace))
            if not (description := dependencies.describe_dependents(saved, kind, name)):
                raise
            message = f"{description} Remove those references first."
            raise SteprouteError(error.reason, message, field_path=error.field_path) from None

    async def _load_base_version(self, caller: Caller, workspace: str, read_version: int) -> BaseVersion | None:
        """Return the workspace at `read_version`, or None if that is 0. Raise CONFLICT if it is not stored."""
        if not read_version:
            return None
        name = caller.resolve_workspace(workspace)
        try:
            config = (await self._store.read_version(read_version)).config
            return BaseVersion(read_version, entries.require_entry("workspace", config.workspaces, name))
        except SteprouteError as error:
            if error.reason != ERROR_REASON_NOT_FOUND:
                raise
            message = f"Version {read_version} of this workspace is not stored, so nothing was saved."
            raise SteprouteError(ERROR_REASON_CONFLICT, f"{message} Reload, then try again.") from None

    async def _edit_workspace(
        self,
        caller: Caller,
        workspace: str,
        summary: str,
        mutate: Callable[[State, WorkspaceConfig], None],
        *,
        undoable: bool = True,
    ) -> pb.Change:
        """Commit `mutate` on the saved workspace as one change. Its notes are the new reference warnings."""
        name = caller.resolve_workspace(workspace)

        def edit_state(state: State) -> list[str]:
            saved = entries.require_entry("workspace", state.config.workspaces, name)
            before = deepcopy(saved)
            mutate(state, saved)
            old_warnings = set(references.list_warnings(before))
            return [warning for warning in references.check_references(saved, before) if warning not in old_warnings]

        return await self._store.commit_change(
            _get_author(caller), f"{summary} in {name}", edit_state, undoable=undoable
        )


def _get_author(caller: Caller) -> str:
    return f"{caller.workspace.name}/{caller.key.name}" if caller.workspace and caller.key else startup.LOCAL_AUTHOR


async def start(node: Node) -> AdminService:
    store = await ConfigStore.open(node)
    prices = await node.get_shared(PriceRefresher.open)
    await startup.initialize_config(store, node.settings)

    async def compile_config() -> None:
        await store.commit_change(
            startup.LOCAL_AUTHOR, "A price changed or a key expired", lambda state: None, undoable=False
        )

    async def poll_replicas() -> None:
        while True:
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
            await store.refresh_snapshot()

    async def compile_config_hourly() -> None:
        """Recompile the configuration at the next hour, since catalogue prices have effective dates."""
        # On the hour, as dated prices start at midnight UTC.
        await asyncio.sleep(REPRICE_INTERVAL_SECONDS - datetime.now(UTC).timestamp() % REPRICE_INTERVAL_SECONDS)
        await compile_config()

    if store.is_shared:
        node.start_background_job("other admins", poll_replicas)
    node.start_background_job("prices", compile_config_hourly)
    prices.start_refreshing(compile_config)
    return AdminService(node, store, prices)
