"""A mesh in front of one provider of each kind, with the official clients pointed at it."""

from contextlib import AsyncExitStack, asynccontextmanager

import anthropic
import openai

from tests.harness import start_mesh
from tests.providers import KINDS, run_provider

MODELS = {
    "openai-compatible": "house-8b",
    "openai": "gpt-6-luna",
    "anthropic": "claude-sonnet-5-5",
    "gemini": "gemini-3.5-flash",
}
EMBEDDING_MODELS = {
    "openai-compatible": "house-embed",
    "openai": "text-embedding-3-small",
    "gemini": "gemini-embedding-001",
}
PRICES = {"input": 0.01, "output": 0.02}
LOCAL_MODEL_SETTINGS = {
    "tier": "simple",
    "capabilities": ["tools", "json_mode", "streaming", "vision"],
    "usd_per_mtok": PRICES,
}


class Gateway:
    def __init__(self, running_mesh, providers):
        self.mesh = running_mesh
        self.http = running_mesh.http
        self.providers = providers
        self.openai = openai.AsyncOpenAI(
            base_url=f"{running_mesh.http_url}/v1", api_key=running_mesh.key, max_retries=0
        )
        self.anthropic = anthropic.AsyncAnthropic(
            base_url=running_mesh.http_url, api_key=running_mesh.key, max_retries=0
        )

    def clear_rejections(self):
        """Discard recorded rejections, for a test that sends requests which a provider should reject."""
        for server in self.providers.values():
            server.rejections.clear()

    def reset(self):
        rejections = [rejection for server in self.providers.values() for rejection in server.rejections]
        for server in self.providers.values():
            server.reset()
        assert not rejections


def build_gateway_config(providers, **workspace):
    models = [{"name": name, "provider": kind} for kind, name in MODELS.items()]
    models[0] |= LOCAL_MODEL_SETTINGS
    models += [{"name": name, "provider": kind, "usd_per_mtok": PRICES} for kind, name in EMBEDDING_MODELS.items()]
    workspace = {
        "name": "acme",
        "keys": [{"name": "app", "role": "operator"}, {"name": "other"}],
        "providers": [server.build_config(kind, api_key_env="PROVIDER_KEY") for kind, server in providers.items()],
        "models": models,
        "classifier": {"model": "rules"},
        "quality_gate": {"enabled": False},
        "policies": [{"name": "no-outlaws", "when": {"agent": "outlaw"}, "block": True}],
    } | workspace
    return {"workspaces": [workspace]}


@asynccontextmanager
async def run_gateway(directory, **workspace):
    async with AsyncExitStack() as stack:
        providers = {kind: await stack.enter_async_context(run_provider(kind)) for kind in KINDS}
        config = build_gateway_config(providers, **workspace)
        running_mesh = await stack.enter_async_context(
            start_mesh(config, directory, env={"PROVIDER_KEY": "provider-secret"})
        )
        gateway = Gateway(running_mesh, providers)
        stack.push_async_callback(gateway.openai.close)
        stack.push_async_callback(gateway.anthropic.close)
        yield gateway
