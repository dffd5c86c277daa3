"""A small configuration, and helpers that change it on a running mesh."""

import copy

from steproute.admin.v1 import admin_pb2 as pb
from steproute.router.v1.router_pb2 import DecideRequest
from steproute.router.v1.router_pb2_grpc import RouterServiceStub
from steproute_services.common.errors import SteprouteError
from steproute_services.config.loader import from_document

PRICE = {"input": 1, "output": 2}
CONFIG = {
    "workspaces": [
        {
            "name": "acme",
            "keys": [
                {"name": "root", "role": "operator"},
                {"name": "lead", "role": "workspace_admin"},
                {"name": "app"},
            ],
            "providers": [{"name": "local", "kind": "openai-compatible", "base_url": "http://127.0.0.1:9/v1"}],
            "models": [
                {"name": "small", "provider": "local", "tier": "simple", "usd_per_mtok": PRICE},
                {"name": "large", "provider": "local", "tier": "complex", "usd_per_mtok": PRICE},
            ],
        }
    ]
}


def edit_config(gateway, **settings):
    """Return a copy of the gateway's configuration with `settings` in its first workspace."""
    config = copy.deepcopy(gateway.config)
    config["workspaces"][0] |= settings
    return config


async def apply_config(gateway, config, **options):
    return (await gateway.root.Apply(pb.ApplyRequest(config=from_document(config), **options))).change


async def get_selected_model(gateway, key=None):
    """Return the model that a short call with `key` would be routed to, or the reason code of its rejection."""
    request = DecideRequest(prompt={"messages": [{"role": "ROLE_USER", "text": "Hello"}]})
    try:
        return (await gateway.create_stub(RouterServiceStub, key).Decide(request)).routing.model
    except SteprouteError as error:
        return error.reason_name
