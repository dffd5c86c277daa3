"""A mesh with a strict Claude server that bills by the rules of its prompt cache."""

from contextlib import AsyncExitStack, asynccontextmanager

from tests.harness import start_mesh
from tests.providers import Completion, run_provider
from tests.providers.prompt_cache import PromptCache

CLAUDE = "claude-sonnet-5-6"
USD_PER_MTOK = {"input": 3, "output": 15, "cache_read": 0.3, "cache_write": 3.75}


def enable_cache_billing(server):
    """Give `server` an empty `prompt_cache`, from which it computes the usage of each response."""
    server.prompt_cache = PromptCache()
    server.respond = lambda request: Completion(tokens=server.prompt_cache.bill_request(request))


@asynccontextmanager
async def start_caching_mesh(directory, models=(), **workspace):
    """Yield a mesh with `servers`: `claude`, and one for each name, provider kind and upstream id in `models`."""
    async with AsyncExitStack() as stack:
        models = [("claude", "anthropic", CLAUDE), *models]
        servers = {name: await stack.enter_async_context(run_provider(kind)) for name, kind, _ in models}
        enable_cache_billing(servers["claude"])
        workspace = {
            "name": "acme",
            "providers": [server.build_config(name, api_key_env="PROVIDER_KEY") for name, server in servers.items()],
            "models": [
                {"name": name, "provider": name, "upstream_id": upstream_id, "usd_per_mtok": USD_PER_MTOK}
                for name, _, upstream_id in models
            ],
            "classifier": {"model": "rules"},
            "quality_gate": {"enabled": False},
        } | workspace
        mesh = await stack.enter_async_context(
            start_mesh({"workspaces": [workspace]}, directory, env={"PROVIDER_KEY": "provider-secret"})
        )
        mesh.servers = servers
        yield mesh
