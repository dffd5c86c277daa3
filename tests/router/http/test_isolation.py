"""Interleaved conversations with colliding ids: no text reaches another conversation, or a provider out of bounds."""

import asyncio
import itertools
import json
import random
import re
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace

import anthropic
import openai
import pytest

from steproute.common.v1 import conversation_pb2 as pb
from steproute.router.v1.router_pb2 import RouteRequest, RouteStreamRequest
from steproute.router.v1.router_pb2_grpc import RouterServiceStub
from steproute_services.common.conversation import PartCollector
from steproute_services.common.errors import SteprouteError
from steproute_services.discovery.exploration import judge
from tests.harness import start_mesh, wait_until
from tests.harness.gateway import MODELS, Gateway, build_gateway_config
from tests.providers import KINDS, Completion, ErrorResponse, FunctionCall, run_provider
from tests.router.http.conversations import CONVERSATIONS
from tests.wire.ingress.samples import CITY_SCHEMA

ON_PREMISES = "openai-compatible"
RESTRICTED_KINDS = {ON_PREMISES, "gemini"}
INGRESSES = ["grpc", *CONVERSATIONS]
TOOL_CALL_IDS = ["call_0", "functions.lookup_customer:0"]
TRACEPARENT = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
SHARED_FIRST_MESSAGE = "What is the weather where I live?"
TRIGGER_FAILURE = "The lookup broke."
TURN_COUNT = 3
TOKEN_PATTERN = r"(?:MARK|THOUGHT)\d+X"


@dataclass
class Scenario:
    """One conversation. It sends `mark` in every tool result, and in its opening unless that is the shared one."""

    mark: str
    key: str
    user: str
    run_id: str
    ingress: str
    streamed: bool
    model: str
    opening: str
    keeps_reasoning: bool
    fails: bool = False
    thoughts: list = field(default_factory=list)
    run_ids: set = field(default_factory=set)

    @property
    def allowed_kinds(self):
        if self.model == "cap:private":
            return {ON_PREMISES}
        if self.key.endswith("/restricted"):
            return RESTRICTED_KINDS
        return set(KINDS)

    @property
    def annotations(self):
        run = {"run": {"id": self.run_id}} if self.run_id else {}
        # A new step is always probed, so each routed conversation has its own.
        step = {} if self.model in MODELS.values() else {"step": {"id": self.mark}}
        return {"agent": "uncached" if self.run_id else "cached", "user": self.user, **run, **step}


class GrpcClient:
    def __init__(self, gateway, scenario):
        self._stub = gateway.mesh.create_stub(RouterServiceStub, gateway.mesh.keys[scenario.key])
        self._scenario = scenario
        self._prompt = pb.Prompt(tools=[pb.Tool(name="weather", parameters_json=json.dumps(CITY_SCHEMA))])
        self._prompt.messages.add(role=pb.ROLE_USER, text=scenario.opening)

    async def send_turn(self):
        scenario = self._scenario
        fields = {"model": scenario.model, "prompt": self._prompt, "annotations": scenario.annotations}
        if scenario.streamed:
            collector = PartCollector()
            async for response in self._stub.RouteStream(RouteStreamRequest(**fields)):
                collector.add(response.deltas)
            parts = collector.build_parts()
        else:
            response = await self._stub.Route(RouteRequest(**fields))
            parts = response.answer.parts
        history = [part for part in parts if scenario.keeps_reasoning or not part.HasField("reasoning")]
        self._prompt.messages.add(role=pb.ROLE_ASSISTANT, parts=history)
        return SimpleNamespace(
            thinking="".join(part.reasoning.text for part in parts),
            calls=[part.tool_call.id for part in parts if part.HasField("tool_call")],
            routing={"run_id": response.routing.run_id},
        )

    def add_result(self, call_id, text):
        self._prompt.messages.add(role=pb.ROLE_TOOL, parts=[{"tool_result": {"call_id": call_id, "text": text}}])


class HttpClient:
    def __init__(self, gateway, scenario):
        self._scenario = scenario
        self._conversation = conversation = CONVERSATIONS[scenario.ingress](gateway)
        conversation.client = conversation.client.with_options(api_key=gateway.mesh.keys[scenario.key])
        conversation.add_user_message(scenario.opening).add_tool()

    async def send_turn(self):
        scenario, conversation = self._scenario, self._conversation
        headers = {"traceparent": TRACEPARENT} if scenario.user == "bob" else {}
        body = {"steproute": scenario.annotations}
        turn = await conversation.send(scenario.model, scenario.streamed, extra_body=body, extra_headers=headers)
        if not scenario.keeps_reasoning:
            conversation.history[:] = strip_reasoning(conversation.history)
        return turn

    def add_result(self, call_id, text):
        self._conversation.add_tool_results({call_id: text})


def strip_reasoning(items):
    stripped = []
    for item in items:
        if isinstance(item, dict):
            if isinstance(item.get("content"), list):
                item = item | {"content": strip_reasoning(item["content"])}
        elif getattr(item, "type", "") in ("thinking", "reasoning"):
            continue
        else:
            item.model_extra.pop("reasoning_content", None)
        stripped.append(item)
    return stripped


def generate_scenarios(rng):
    """Pairs of conversations that differ in one respect only, for every ingress and provider kind; then routed ones."""
    marks = (f"MARK{index:03}X" for index in itertools.count())
    differences = itertools.cycle(rng.sample(["workspace", "key", "user", "run_id", "history"], 5))
    scenarios = []

    def add_scenario(ingress, model, **fields):
        mark = next(marks)
        defaults = {
            "key": rng.choice(["acme/app", "rival/app"]),
            "user": rng.choice(["", "ann", "bob"]),
            "run_id": rng.choice(["", "job-1"]),
            "opening": f"I am {mark}. {SHARED_FIRST_MESSAGE}",
            "streamed": rng.random() < 0.5,
            "keeps_reasoning": rng.random() < 0.3,
        }
        scenarios.append(Scenario(mark=mark, ingress=ingress, model=model, **defaults | fields))

    for kind in KINDS:
        for index, ingress in enumerate(INGRESSES):
            common = {
                "key": "acme/app",
                "user": rng.choice(["", "ann", "bob"]),
                "run_id": rng.choice(["", "job-1"]),
                "opening": f"{SHARED_FIRST_MESSAGE} ({kind}, {index})",
            }
            change = {
                "workspace": {"key": "rival/app"},
                "key": {"key": "acme/other"},
                "user": {"user": "cyd"},
                "run_id": {"run_id": "job-2"},
                "history": {"opening": common["opening"] + " Today."},
            }[next(differences)]
            add_scenario(ingress, MODELS[kind], streamed=False, **common)
            add_scenario(ingress, MODELS[kind], streamed=True, **common | change)
        next(differences)
    for ingress in INGRESSES:
        add_scenario(ingress, "auto")
        add_scenario(ingress, "discover")
        add_scenario(ingress, "cap:private", fails=rng.random() < 0.5)
        add_scenario(ingress, rng.choice(["auto", "discover"]), key="acme/restricted", fails=rng.random() < 0.5)
    return scenarios


async def run_scenario(gateway, scenario):
    """Yields after each turn, so that the caller decides the interleaving."""
    client = (GrpcClient if scenario.ingress == "grpc" else HttpClient)(gateway, scenario)
    for index in range(TURN_COUNT):
        is_failing = scenario.fails and index == TURN_COUNT - 1
        try:
            turn = await client.send_turn()
        except SteprouteError, openai.InternalServerError, anthropic.InternalServerError:
            if not is_failing:
                raise
            return
        scenario.thoughts.append(turn.thinking)
        scenario.run_ids.add(turn.routing["run_id"])
        (call_id,) = turn.calls
        suffix = TRIGGER_FAILURE if scenario.fails and index == TURN_COUNT - 2 else ""
        client.add_result(call_id, f"Rain for {scenario.mark}. {suffix}")
        yield


def install_responders(providers, tool_call_id):
    thoughts = (f"THOUGHT{index:04}X" for index in itertools.count())

    def create_responder(kind):
        def create_response(request):
            if "tools" not in request.body:
                return Completion('{"task_type": "chat", "complexity": 1}')
            if kind == ON_PREMISES and TRIGGER_FAILURE in str(request.body):
                return ErrorResponse(404)
            return Completion(
                f"Asking {kind}.", [FunctionCall("weather", {"city": kind}, tool_call_id)], thinking=next(thoughts)
            )

        return create_response

    for kind, server in providers.items():
        server.respond = create_responder(kind)


@asynccontextmanager
async def start_gateway(directory):
    async with AsyncExitStack() as stack:
        providers = {kind: await stack.enter_async_context(run_provider(kind)) for kind in KINDS}
        workspaces = [
            build_gateway_config(
                providers,
                name=name,
                keys=[{"name": "app", "role": "operator"}, {"name": "other"}, {"name": "restricted"}],
                classifier={"model": MODELS["openai"], "timeout_ms": 5000},
                quality_gate={"enabled": True},
                aliases={
                    "private": {"standard": [MODELS[ON_PREMISES]]},
                    "mixed": {"standard": [MODELS["anthropic"], MODELS[ON_PREMISES]]},
                },
                policies=[
                    {"name": "cache", "when": {"agent": "cached"}, "cache": {"ttl_seconds": 600}},
                    {"name": "restrict", "when": {"key": "restricted"}, "allow_providers": sorted(RESTRICTED_KINDS)},
                ],
            )["workspaces"][0]
            for name in ("acme", "rival")
        ]
        environment = {"PROVIDER_KEY": "provider-secret"}
        gateway = Gateway(
            await stack.enter_async_context(start_mesh({"workspaces": workspaces}, directory, env=environment)),
            providers,
        )
        stack.push_async_callback(gateway.openai.close)
        stack.push_async_callback(gateway.anthropic.close)
        yield gateway


def list_requests(gateway):
    return [(kind, str(request.body)) for kind, server in gateway.providers.items() for request in server.requests]


def find_leaks(scenarios, requests):
    owners = {scenario.mark: scenario for scenario in scenarios}
    leaks = []
    for scenario in scenarios:
        for thought in scenario.thoughts:
            if owners.setdefault(thought, scenario) is not scenario:
                leaks.append(f"{scenario.mark} received the response of {owners[thought].mark}")
    for kind, body in requests:
        senders = {owners[token].mark if token in owners else token for token in re.findall(TOKEN_PATTERN, body)}
        if len(senders) > 1:
            leaks.append(f"a request to {kind} mixes {sorted(senders)}")
        for mark in senders & owners.keys():
            if kind not in owners[mark].allowed_kinds:
                leaks.append(f"{mark}, sent to {owners[mark].model} by {owners[mark].key}, reached {kind}")
    return leaks


@pytest.mark.parametrize("seed", range(2))
async def test_no_text_leaves_its_conversation_or_its_providers(seed, tmp_path):
    rng = random.Random(seed)
    scenarios = generate_scenarios(rng)
    async with start_gateway(tmp_path) as gateway:
        install_responders(gateway.providers, TOOL_CALL_IDS[seed % len(TOOL_CALL_IDS)])
        active = [run_scenario(gateway, scenario) for scenario in scenarios]
        while active:
            batch = rng.sample(active, min(len(active), 6))
            finished = await asyncio.gather(*(anext(turns, True) for turns in batch))
            active = [turns for turns in active if turns not in itertools.compress(batch, finished)]
        for instructions in ("You label requests", judge.INSTRUCTIONS[:20]):
            await wait_until(lambda text=instructions: any(text in body for _, body in list_requests(gateway)))
        requests = list_requests(gateway)
        assert find_leaks(scenarios, requests) == []

    inferred_runs = [scenario.run_ids for scenario in scenarios if not (scenario.run_id or scenario.user == "bob")]
    assert [len(run_ids) for run_ids in inferred_runs] == [1] * len(inferred_runs)
    assert len(set.union(*inferred_runs)) == len(inferred_runs)
    # Gemini takes back only a signature, so its reasoning text never appears in a request.
    for scenario in scenarios:
        if scenario.model in MODELS.values() and scenario.model != MODELS["gemini"]:
            expected = [scenario.mark, *scenario.thoughts[:-1]]
            assert any(all(token in body for token in expected) for _, body in requests), scenario


async def post_chat(gateway, key, text, model, **annotations):
    body = {"model": model, "messages": [{"role": "user", "content": text}], "steproute": annotations}
    headers = {"authorization": f"Bearer {gateway.mesh.keys[key]}"}
    response = await gateway.http.post("/v1/chat/completions", json=body, headers=headers)
    assert response.status_code == 200, response.text
    return response.json()["routing"]


async def test_a_cached_response_never_comes_from_a_provider_that_the_key_may_not_use(tmp_path):
    async with start_gateway(tmp_path) as gateway:
        cloud = MODELS["anthropic"]
        await post_chat(gateway, "app", "Hello.", "cap:mixed", agent="cached")
        hit = await post_chat(gateway, "other", "Hello.", "cap:mixed", agent="cached")
        restricted = await post_chat(gateway, "restricted", "Hello.", "cap:mixed", agent="cached")
        assert (hit["cached"], hit["model"]) == (True, cloud)
        assert (restricted["cached"], restricted["model"]) == (False, "house-8b")


async def test_two_keys_with_one_run_id_keep_their_own_evictions_and_reviewed_calls(tmp_path):
    async with start_gateway(tmp_path) as gateway:
        step = {"agent": "cached", "run": {"id": "1"}, "step": {"id": "draft"}}
        calls = [("app", "First.", MODELS["anthropic"]), ("other", "Second.", "house-8b")]
        for call in calls:
            await post_chat(gateway, *call, **step)

        critic = {"run": {"id": "1"}, "step": {"kind": "critic"}}
        assert (await post_chat(gateway, "app", "Review it.", "cap:mixed", **critic))["provider"] == ON_PREMISES

        await gateway.http.post("/v1/outcomes", json={"run_id": "1", "step_id": "draft", "verdict": "rejected"})
        assert [(await post_chat(gateway, *call, **step))["cached"] for call in calls] == [False, True]


async def test_a_rejected_thinking_budget_is_remembered_for_one_key(tmp_path):
    async with start_gateway(tmp_path) as gateway:
        server = gateway.providers["openai"]
        server.enqueue(
            ErrorResponse(400, "Unsupported value: 'reasoning.effort' does not support 'high' with this model.")
        )
        efforts = []
        for key in ("app", "app", "other"):
            await post_chat(gateway, key, "Hello.", MODELS["openai"], thinking="high")
            efforts.append(server.requests[-1].body.get("reasoning", {}).get("effort"))
        assert efforts == [None, None, "high"]


async def test_embeddings_accept_a_long_user_as_chat_does(tmp_path):
    async with start_gateway(tmp_path) as gateway:
        response = await gateway.openai.embeddings.create(model="house-embed", input="Hello.", user="u" * 300)
        assert len(response.data) == 1
