"""`steproute models`: a workspace's models, and its providers' catalogues."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from steproute_services.cli.connection import Connection, with_connection, workspace_option
from steproute_services.cli.output import print_change, print_table

if TYPE_CHECKING:
    from steproute.admin.v1.config_pb2 import Model


@click.group("models")
def command() -> None:
    """List, enable and disable models."""


@command.command("list")
@click.option("--provider", help="List this provider's whole catalogue.")
@workspace_option
@with_connection
def list_models(connection: Connection, workspace: str, provider: str | None) -> None:
    """List a workspace's models, with the tier and price in effect."""
    from steproute.admin.v1.admin_pb2 import GetWorkspaceRequest, ListCatalogueRequest
    from steproute.admin.v1.admin_pb2_grpc import AdminServiceStub

    admin = connection.create_stub(AdminServiceStub)
    if provider:
        entries = admin.ListCatalogue(ListCatalogueRequest(workspace=workspace, provider=provider)).offers
        _print_models(entry.model for entry in entries)
    else:
        _print_models(admin.GetWorkspace(GetWorkspaceRequest(workspace=workspace)).effective.models)


@command.command()
@click.argument("name")
@click.option("--provider", help="Add the model from this provider, if the workspace does not list it yet.")
@workspace_option
@with_connection
def enable(connection: Connection, workspace: str, name: str, provider: str | None) -> None:
    """Let calls be routed to a model."""
    _set_model_enabled(connection, workspace, name, provider, enabled=True)


@command.command()
@click.argument("name")
@workspace_option
@with_connection
def disable(connection: Connection, workspace: str, name: str) -> None:
    """Stop routing calls to a model."""
    _set_model_enabled(connection, workspace, name, None, enabled=False)


def _set_model_enabled(
    connection: Connection, workspace: str, name: str, provider: str | None, *, enabled: bool
) -> None:
    """Enable or disable the model `name` and print the change. With `provider`, add it as a new model."""
    from steproute.admin.v1.admin_pb2 import SaveEntryRequest
    from steproute.admin.v1.admin_pb2_grpc import AdminServiceStub
    from steproute.admin.v1.document_pb2 import ModelConfig

    request = SaveEntryRequest(
        workspace=workspace,
        model=ModelConfig(name=name, provider=provider or "", enabled=enabled),
        fields=[] if provider else ["enabled"],
        create_only=bool(provider),
    )
    print_change(connection.create_stub(AdminServiceStub).SaveEntry(request).change)


def _print_models(models: Iterable[Model]) -> None:
    from steproute_services.common.deployments import list_providers
    from steproute_services.common.enum_codec import CAPABILITY, TIER
    from steproute_services.common.pricing import format_exact_dollars

    def format_price(model: Model) -> str:
        rates = model.prices.rates
        price = f"{format_exact_dollars(rates.input)} / {format_exact_dollars(rates.output)}"
        return price if model.HasField("prices") else "unknown"

    print_table(
        ("Model", "Provider", "Enabled", "Tier", "$ per million in / out", "Window", "Capabilities"),
        (
            (
                model.name,
                ", ".join(dict.fromkeys(list_providers(model))),
                "yes" if model.enabled else "no",
                TIER.names[model.tier],
                format_price(model),
                model.context_window or "",
                " ".join(CAPABILITY.names[capability] or "" for capability in model.capabilities),
            )
            for model in models
        ),
    )
