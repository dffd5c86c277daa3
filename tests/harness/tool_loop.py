"""A mesh with a strict provider of each format, whose models all run the same three-turn tool loop."""

from contextlib import AsyncExitStack, asynccontextmanager

from tests.harness import start_mesh
from tests.harness.gateway import LOCAL_MODEL_SETTINGS, MODELS, PRICES
from tests.providers import Completion, run_provider

FORMATS = {
    "chat": ("openai-compatible", MODELS["openai-compatible"]),
    "responses": ("openai", MODELS["openai"]),
    "messages": ("anthropic", MODELS["anthropic"]),
    "gemini": ("gemini", MODELS["gemini"]),
    "converse": ("bedrock", "us.amazon.nova-2-lite-v1:0"),
}
"""The provider kind and upstream id of each format. The mesh has a model and a key with each format's name."""
FILE_NAMES_BY_TURN = (("a", "b"), ("c",))
FILE_CONTENTS = {name: f"content-of-{name}" for names in FILE_NAMES_BY_TURN for name in names}
TURN_COUNT = len(FILE_NAMES_BY_TURN) + 1
PROMPT = "Read the files a, b and c."
FINAL_TEXT = "All three files were read: é, 日本."


def build_completion(request, build_call):
    """Call `build_call(name)` for the earliest turn's files whose content is not in `request`; finish if none is."""
    for turn_names in FILE_NAMES_BY_TURN:
        if names := [name for name in turn_names if FILE_CONTENTS[name].encode() not in request.content]:
            text = "Reading two files." if len(names) > 1 else ""
            return Completion(text, [*map(build_call, names)], thinking=f"The next file is {names[0]}.")
    return Completion(FINAL_TEXT, thinking="No file is left.")


@asynccontextmanager
async def start_tool_loop_mesh(directory):
    """Yield a mesh with `servers` by format. A format's key maps every model name to that format's model."""
    async with AsyncExitStack() as stack:
        servers = {name: await stack.enter_async_context(run_provider(kind)) for name, (kind, _) in FORMATS.items()}
        # A mapped call gets no model above the requested one's price, and agents request a small one for titles.
        models = [
            {"name": name, "provider": name, "upstream_id": upstream_id, "usd_per_mtok": PRICES}
            for name, (_, upstream_id) in FORMATS.items()
        ]
        models[0] |= LOCAL_MODEL_SETTINGS | {"context_window": 200_000}
        workspace = {
            "name": "acme",
            "keys": [{"name": "operator", "role": "operator"}]
            + [{"name": name, "model_map": {"*": f"cap:only-{name}"}} for name in FORMATS],
            "aliases": {f"only-{name}": {"cheap": [name], "standard": [name], "premium": [name]} for name in FORMATS},
            "providers": [server.build_config(name, api_key_env="PROVIDER_KEY") for name, server in servers.items()],
            "models": models,
            "classifier": {"model": "rules"},
            "quality_gate": {"enabled": False},
        }
        mesh = await stack.enter_async_context(
            start_mesh({"workspaces": [workspace]}, directory, env={"PROVIDER_KEY": "provider-secret"})
        )
        mesh.servers = servers
        yield mesh
