"""A mesh with three providers for deployments, and a second router and adapter for it."""

import dataclasses
from contextlib import AsyncExitStack, asynccontextmanager

import httpx

from steproute_services.mesh.channels import build_auth_metadata
from steproute_services.mesh.lifecycle import run_services
from steproute_services.mesh.settings import SERVICES
from steproute_services.supervisor.ports import reserve_port
from tests.harness import start_mesh
from tests.providers import run_provider

WEIGHTS = {"east": 5, "west": 3, "north": 2}
REPLICATED_SERVICES = ("adapter", "router")


def build_deployed_model(name, settings_by_provider, **settings):
    """Return a model entry with a deployment at each provider. Its upstream id, and so its breaker, is its own."""
    deployments = [
        {"provider": provider, "upstream_id": f"gpt-6-luna-{name}", **fields}
        for provider, fields in settings_by_provider.items()
    ]
    return {"name": name, "base_model": "gpt-6-luna", "deployments": deployments, **settings}


def build_weighted_model(name, **settings):
    return build_deployed_model(name, {key: {"weight": weight} for key, weight in WEIGHTS.items()}, **settings)


@asynccontextmanager
async def start_deployment_mesh(directory, **workspace):
    """Yield a mesh with the strict servers of `WEIGHTS` in `servers`, which `workspace` uses as providers."""
    async with AsyncExitStack() as stack:
        servers = {name: await stack.enter_async_context(run_provider("openai")) for name in WEIGHTS}
        workspace = {
            "name": "acme",
            "providers": [server.build_config(name, api_key_env="PROVIDER_KEY") for name, server in servers.items()],
            "classifier": {"model": "rules"},
            "quality_gate": {"enabled": False},
        } | workspace
        mesh = await stack.enter_async_context(
            start_mesh({"workspaces": [workspace]}, directory, env={"PROVIDER_KEY": "provider-secret"})
        )
        mesh.servers = servers
        yield mesh


@asynccontextmanager
async def start_replica(mesh, directory):
    """Yield an HTTP client of a second router and adapter, which share no run state with those of `mesh`."""
    async with AsyncExitStack() as stack:
        directory.mkdir()
        settings = dataclasses.replace(
            mesh.node.settings,
            data_dir=directory,
            grpc_port=reserve_port(stack),
            http_port=reserve_port(stack),
            addresses={service: mesh.grpc_address for service in SERVICES if service not in REPLICATED_SERVICES},
        )
        await stack.enter_async_context(run_services(settings, REPLICATED_SERVICES))
        url, headers = f"http://127.0.0.1:{settings.http_port}", dict(build_auth_metadata(mesh.key))
        yield await stack.enter_async_context(httpx.AsyncClient(base_url=url, headers=headers, trust_env=False))


async def run_conversation(clients, model, opening, turn_count):
    """Send each turn to the next of `clients`, and return each turn's routing block."""
    messages, routings = [{"role": "user", "content": opening}], []
    for turn in range(turn_count):
        body = {"model": model, "messages": messages}
        response = await clients[turn % len(clients)].post("/v1/chat/completions", json=body)
        assert response.status_code == 200, response.text
        routings.append(response.json()["routing"])
        answer = response.json()["choices"][0]["message"]["content"]
        messages += [{"role": "assistant", "content": answer}, {"role": "user", "content": f"Continue, {turn}."}]
    return routings
