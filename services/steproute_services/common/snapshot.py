"""Immutable, indexed views of one configuration version."""

import hashlib
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import Any, cast

from steproute.admin.v1 import config_pb2 as pb
from steproute.common.v1.errors_pb2 import ERROR_REASON_NOT_FOUND
from steproute.common.v1.routing_pb2 import Target
from steproute_services.common.deployments import merge_deployments
from steproute_services.common.errors import SteprouteError


def hash_secret(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()


def hash_secret_variable(environment: Mapping[str, str], variable: str) -> bytes:
    """Return the hash of the stripped value of `environment[variable]`, or `b""` if it is unset or blank."""
    secret = environment.get(variable, "").strip()
    return hash_secret(secret) if secret else b""


class WorkspaceView:
    """One version of one workspace's configuration. Treat it and everything it references as read-only."""

    def __init__(self, config: pb.Workspace, platform: pb.Platform, version: int) -> None:
        self.config = config
        self.platform = platform
        self.version = version
        self.name = config.name
        self._deployed_models: dict[Hashable, pb.Model] = {}
        self._derived: dict[Callable[[WorkspaceView], Any], Any] = {}

    @cached_property
    def models(self) -> dict[str, pb.Model]:
        return {model.name: model for model in self.config.models}

    @cached_property
    def unlisted_models(self) -> dict[str, pb.Model]:
        return {model.name: model for model in self.config.unlisted_models}

    @cached_property
    def known_models(self) -> dict[str, pb.Model]:
        return self.unlisted_models | self.models

    @cached_property
    def providers(self) -> dict[str, pb.Provider]:
        return {provider.name: provider for provider in self.config.providers}

    @cached_property
    def platform_models(self) -> dict[str, pb.Model]:
        return {model.name: model for model in self.platform.models}

    @cached_property
    def platform_providers(self) -> dict[str, pb.Provider]:
        return {provider.name: provider for provider in self.platform.providers}

    @cached_property
    def deployments(self) -> dict[tuple[str, bool], dict[str, pb.Deployment]]:
        """For each model name and `Target.platform` with deployments, those deployments by name."""
        return {
            (model.name, platform): {deployment.name: deployment for deployment in model.deployments}
            for platform, models in ((False, self.config.models), (True, self.platform.models))
            for model in models
            if model.deployments
        }

    def get_deployments(self, target: Target) -> dict[str, pb.Deployment]:
        """Return all deployments of the target's model by name; empty if it has a single provider."""
        return self.deployments.get((target.model, target.platform), {})

    def get_model(self, target: Target) -> pb.Model:
        """Return the target's model as its deployments serve it: with several, at the highest of their prices."""
        if not (self.deployments and (names := target.deployments[:])):
            return (self.platform_models if target.platform else self.known_models)[target.model]
        key = (target.model, target.platform, *names)
        if key not in self._deployed_models:
            deployments = self.get_deployments(target)
            self._deployed_models[key] = merge_deployments([deployments[name].model for name in names])
        return self._deployed_models[key]

    def get_provider(self, target: Target) -> pb.Provider:
        return (self.platform_providers if target.platform else self.providers)[self.get_model(target).provider]

    def get_derived[T](self, build: Callable[[WorkspaceView], T]) -> T:
        """Return `build(self)`, computed once and cached for this configuration version."""
        if build not in self._derived:
            self._derived[build] = build(self)
        return cast(T, self._derived[build])


class Snapshot:
    def __init__(self, config: pb.Snapshot) -> None:
        self.config = config
        self.version = config.version
        self.workspaces = {
            workspace.name: WorkspaceView(workspace, config.platform, self.version) for workspace in config.workspaces
        }

    @cached_property
    def keys(self) -> dict[bytes, tuple[pb.Key, WorkspaceView]]:
        return {key.secret_sha256: (key, view) for view in self.workspaces.values() for key in view.config.keys}

    def get_workspace(self, name: str) -> WorkspaceView:
        if name not in self.workspaces:
            raise SteprouteError(ERROR_REASON_NOT_FOUND, f"There is no workspace {name[:80]!r}.")
        return self.workspaces[name]
