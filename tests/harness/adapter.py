"""A harness for the adapter service alone, with fake providers on loopback."""

import tempfile
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import orjson

from steproute.adapter.v1.adapter_pb2 import DispatchRequest, DispatchResponse, DispatchStreamRequest
from steproute.admin.v1 import config_pb2 as config
from steproute.common.v1 import conversation_pb2 as pb
from steproute.common.v1.routing_pb2 import Target
from steproute_services.common.conversation import PartCollector, join_text
from steproute_services.common.encryption import encrypt_credential
from steproute_services.common.enum_codec import THINKING
from steproute_services.mesh.channels import close_on_exit
from steproute_services.mesh.lifecycle import start_service
from steproute_services.mesh.node import Node
from steproute_services.mesh.settings import Settings
from steproute_services.providers.kinds import PROVIDER_KIND
from tests.providers import run_provider

SEALING_KEY = "a sealing key"
DEFAULT_MODELS = {
    "openai-compatible": "house-8b",
    "openai": "gpt-6-luna",
    "anthropic": "claude-haiku-5-5",
    "gemini": "gemini-3.5-flash-lite",
}
# A model for each API of each cloud. A cloud's first model is its default.
CLOUD_MODELS = {
    "azure": ["gpt-6-luna", "claude-haiku-5-5", "deepseek-v4"],
    "bedrock": ["global.anthropic.claude-haiku-5-5", "global.openai.gpt-6-luna", "us.amazon.nova-2-lite-v1:0"],
    "vertex": ["gemini-3.5-flash-lite", "claude-haiku-5-5", "gpt-6-luna", "deepseek-ai/deepseek-v4.1-flash-maas"],
}
HOSTED_MODELS = [(kind, model) for kind, models in CLOUD_MODELS.items() for model in models]
# $3 in, $15 out, $0.30 to read the cache and $3.75 to write it.
PRICES = {"rates": {"input": 3 * 10**9, "output": 15 * 10**9, "cache_read": 3 * 10**8, "cache_write": 375 * 10**7}}
WEATHER_TOOL = pb.Tool(
    name="weather",
    description="Gives the weather in a city.",
    parameters_json='{"type":"object","properties":{"city":{"type":"string"},"unit":{"type":"string"}},'
    '"required":["city"]}',
)


class AdapterHarness:
    def __init__(self, directory, resources):
        self._directory = directory
        self._resources = resources
        self._workspace = config.Workspace()
        self._version = 0
        self.node = None

    async def start(self, **settings):
        """Start an adapter replica with empty memory. A second call replaces the first replica as `node`."""
        self.node = Node(Settings(self._directory, "token", SEALING_KEY, **settings))
        await self._resources.enter_async_context(self.node.resources)
        await start_service(self.node, "adapter")
        self._publish_snapshot()

    async def serve_provider(self, kind, model=None, *, key=None, **facts):
        """Start a fake provider of `kind` with its own credential and one model, which has the server's `name`."""
        name = f"{kind}-{len(self._workspace.providers)}"
        server = await self._resources.enter_async_context(run_provider(kind, f"sk-{name}-0123456789abcdefghij"))
        server.name, server.provider = (
            name,
            self.connect_provider(name, kind, server.url, key or server.key, **server.settings),
        )
        self.add_model(name, name, model or DEFAULT_MODELS.get(kind) or CLOUD_MODELS[kind][0], **facts)
        return server

    def connect_provider(self, name, kind, url, key, **settings):
        encrypted_key = None if key is None else encrypt_credential(SEALING_KEY, key)
        return self._workspace.providers.add(
            name=name, kind=PROVIDER_KIND.parse(kind), base_url=url, sealed_api_key=encrypted_key, **settings
        )

    def add_model(self, name, provider_name, upstream_id, quirks=None, prices=PRICES, **facts):
        facts["quirks_json"] = orjson.dumps(quirks).decode() if quirks else ""
        self._workspace.models.add(name=name, provider=provider_name, upstream_id=upstream_id, prices=prices, **facts)
        self._publish_snapshot()
        return name

    def add_deployed_model(self, name, servers):
        """Add a model with the model of each server as a deployment named like the server, and return its `Target`."""
        models = {model.name: model for model in self._workspace.models}
        deployments = [{"name": server.name, "model": models[server.name], "weight": 1} for server in servers]
        self._workspace.models.add(name=name, provider=servers[0].name, deployments=deployments)
        self._publish_snapshot()
        return Target(model=name, deployments=[server.name for server in servers])

    def build_request(self, prompt, *chain, thinking=None, workspace="acme", **fields):
        return DispatchRequest(
            workspace=workspace,
            prompt=pb.Prompt(messages=[build_user_message(prompt)]) if isinstance(prompt, str) else prompt,
            chain=[
                target if isinstance(target, Target) else {"model": getattr(target, "name", target)} for target in chain
            ],
            thinking=THINKING.parse(thinking) if thinking else None,
            **{"time_left_ms": 60_000, "input_tokens": 50, "owner": {"key": "app"}} | fields,
        )

    def open_stream(self, *arguments, **options):
        request = DispatchStreamRequest(dispatch=self.build_request(*arguments, **options))
        return close_on_exit(self.node.peers.adapter.DispatchStream(request))

    async def dispatch(self, *arguments, streamed=False, **options):
        """Dispatch a prompt. A stream is merged into a `DispatchResponse`, with any content before a failure."""
        if not streamed:
            return await self.node.peers.adapter.Dispatch(self.build_request(*arguments, **options))
        collector = PartCollector()
        async with self.open_stream(*arguments, **options) as events:
            async for event in events:
                collector.add(event.deltas)
        answer = pb.Answer(
            parts=collector.build_parts(), finish_reason=event.finish_reason, stop_sequence=event.stop_sequence
        )
        return DispatchResponse(answer=answer, result=event.result)

    def _publish_snapshot(self):
        self._version += 1
        snapshot = config.Snapshot(version=self._version, workspaces=[self._workspace] * 2)
        snapshot.workspaces[0].name, snapshot.workspaces[1].name = "acme", "other"
        self.node.snapshots.publish(snapshot)


@asynccontextmanager
async def run_adapter(**settings):
    async with AsyncExitStack() as resources:
        harness = AdapterHarness(Path(resources.enter_context(tempfile.TemporaryDirectory())), resources)
        await harness.start(**settings)
        yield harness


def build_system_message(text):
    return pb.Message(role=pb.ROLE_SYSTEM, text=text)


def build_user_message(text):
    return pb.Message(role=pb.ROLE_USER, text=text)


def build_assistant_message(*parts):
    return pb.Message(
        role=pb.ROLE_ASSISTANT, parts=[{"text": part} if isinstance(part, str) else part for part in parts]
    )


def build_tool_call(call_id, name="weather", arguments='{"city":"Oslo"}'):
    return pb.Part(tool_call=pb.ToolCall(id=call_id, name=name, arguments_json=arguments))


def build_tool_result(call_id, text="Rain, 9 C", **fields):
    return pb.Message(role=pb.ROLE_TOOL, parts=[{"tool_result": {"call_id": call_id, "text": text, **fields}}])


def get_text(response):
    return join_text(response.answer.parts)


def get_tool_calls(response):
    return [part.tool_call for part in response.answer.parts if part.HasField("tool_call")]


def build_next_prompt(prompt, response, *, keep_reasoning=False):
    """Return `prompt` followed by the completion in `response` and a result for each of its tool calls."""
    next_prompt = pb.Prompt()
    next_prompt.CopyFrom(prompt)
    parts = [part for part in response.answer.parts if keep_reasoning or not part.HasField("reasoning")]
    next_prompt.messages.extend(
        [build_assistant_message(*parts), *[build_tool_result(tool_call.id) for tool_call in get_tool_calls(response)]]
    )
    return next_prompt


def dump_request_body(server, index=-1):
    """Return the body of the server's request at `index` as JSON text."""
    return orjson.dumps(server.requests[index].body).decode()


def join_notes(response):
    return " | ".join(response.result.notes)
