"""A mesh on the demo's simulated provider, with request recording and fault injection."""

import asyncio
import itertools
import json
import threading
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from steproute.discovery.v1.discovery_pb2 import GetAgentReportRequest
from steproute.discovery.v1.discovery_pb2_grpc import DiscoveryServiceStub
from steproute.discovery.v1.report_pb2 import CANDIDATE_STANDING_CONFIRMED, StepReport
from steproute_services.common.errors import SteprouteError
from steproute_services.demo.models import SimulatedModels
from steproute_services.demo.provider import run_simulated_provider
from steproute_services.demo.tickets import TASKS, Ticket
from steproute_services.discovery.exploration import judge
from steproute_services.mesh.channels import build_auth_metadata
from tests.harness import start_mesh, wait_until

EASY, MEDIUM, HARDEST, HARD = TASKS
"""Within the skill of sim-nano, sim-mini, only sim-flagship, and sim-mid."""

MODELS = {
    "sim-nano": ("north", "simple", 0.1),
    "sim-mini": ("south", "simple", 0.3),
    "sim-guest": ("east", "medium", 0.6),
    "sim-mid": ("south", "medium", 1.5),
    "sim-flagship": ("north", "complex", 5),
}
WORKSPACE_MODELS = ("sim-nano", "sim-mini", "sim-mid", "sim-flagship")


def build_model_config(name, **overrides):
    maker, tier, price = MODELS[name]
    return {
        "name": name,
        "provider": maker,
        "maker": maker,
        "tier": tier,
        "context_window": 100_000,
        "max_output_tokens": 8192,
        "capabilities": ["tools", "json_mode", "streaming"],
        "usd_per_mtok": {"input": price, "output": round(4 * price, 2)},
    } | overrides


def build_provider_configs(url, *names):
    return [{"name": name, "kind": "openai-compatible", "base_url": f"{url}/{name}/v1"} for name in names]


def build_config(url, workspaces, **platform):
    shared = {"providers": build_provider_configs(url, "north", "south"), "flagship": "sim-flagship"}
    return {
        "platform": {
            "providers": build_provider_configs(url, "east"),
            "models": [build_model_config("sim-guest")],
            **platform,
        },
        "workspaces": [
            {"name": name, "models": list(map(build_model_config, WORKSPACE_MODELS)), **shared, **overrides}
            for name, overrides in workspaces.items()
        ],
    }


class RecordedRequest(NamedTuple):
    model: str
    is_judge_request: bool
    text: str


@dataclass
class ScriptedModels(SimulatedModels):
    requests: list = field(default_factory=list)
    judge: object = None
    """Replaces the simulated judge: maps the document's text to the response."""
    fixed_completions: dict = field(default_factory=dict)
    """By model."""
    release_events: dict = field(default_factory=dict)
    """By model, the event that it waits for before responding."""

    def generate_completion(self, model, request):
        first, last = (request["messages"][index]["content"] for index in (0, -1))
        last = last if isinstance(last, str) else last[0]["text"]
        is_judge_request = first.startswith(judge.INSTRUCTIONS)
        self.requests.append(RecordedRequest(model, is_judge_request, last))
        if model in self.release_events:
            self.release_events[model].wait(60)
        if is_judge_request and self.judge:
            return self.judge(last)
        return (
            self.fixed_completions[model]
            if model in self.fixed_completions and not is_judge_request
            else super().generate_completion(model, request)
        )

    def block_models(self, *models):
        release = threading.Event()
        self.release_events.update(dict.fromkeys(models, release))
        return release

    def restore_defaults(self):
        for release in self.release_events.values():
            release.set()
        self.__dict__.update(ScriptedModels().__dict__)


def fail_only_control(document):
    """A scripted judge that passes every completion but the control."""
    answers = json.loads(document)["answers"]
    return json.dumps({label: "bad" if text == judge.CONTROL_COMPLETION else "good" for label, text in answers.items()})


class StepClient:
    """Sends calls and outcomes for one step, by default of a new agent, and reads the step's report."""

    numbers = itertools.count(1)

    def __init__(self, running, workspace, task=EASY, model="discover", agent=None, **annotations):
        self.mesh, self.task, self.model = running, task, model
        self.key = running.keys[f"{workspace}/test"]
        self.agent = agent or f"agent-{next(self.numbers)}"
        self.annotations = {"id": task.step_id, **annotations}
        self.discovery = running.create_stub(DiscoveryServiceStub, self.key)
        self.names = {"agent": self.agent, "step_id": self.annotations["id"]}

    async def send_call(self, *, system=None, run=None, body=None, **annotations):
        """Return the call's routing block, with `is_correct` added."""
        ticket = Ticket.from_number(next(self.numbers))
        messages = self.task.build_messages(ticket)
        messages[0]["content"] = system or messages[0]["content"]
        steproute = {"agent": self.agent, "step": self.annotations | annotations, "run": {"id": run}}
        response = await self.post_json(
            "chat/completions", {"model": self.model, "messages": messages, "steproute": steproute, **(body or {})}
        )
        return response["routing"] | {
            "is_correct": response["choices"][0]["message"]["content"] == self.task.build_expected_completion(ticket)
        }

    async def send_calls(self, count, **arguments):
        return await asyncio.gather(*(self.send_call(**arguments) for _ in range(count)))

    async def report_outcomes(self, calls, **signals):
        """Report `signals` for each call; by default, whether it was correct."""
        outcomes = [{"call_id": call["call_id"], **(signals or {"json_valid": call["is_correct"]})} for call in calls]
        await self.post_json("outcomes", outcomes)

    async def post_json(self, path, body):
        response = await self.mesh.http.post(f"/v1/{path}", json=body, headers=dict(build_auth_metadata(self.key)))
        assert response.status_code == 200, response.text
        return response.json()

    async def get_agent_report(self):
        return (await self.discovery.GetAgentReport(GetAgentReportRequest(agent=self.agent))).agent

    async def get_report(self):
        try:
            steps = (await self.get_agent_report()).steps
        except SteprouteError:
            steps = []
        return next((step for step in steps if step.step_id == self.annotations["id"]), StepReport())

    async def fetch_candidate(self, model):
        return get_candidate(await self.get_report(), model)

    async def wait_for_report(self, condition, *, send_calls=True):
        """Return the step's report once `condition` holds for it. With `send_calls`, each poll makes a call."""

        async def check_report():
            if send_calls:
                await self.send_call()
                await asyncio.sleep(0.05)
            report = await self.get_report()
            assert condition(report), report
            return [report]

        return (await wait_until(check_report))[0]

    async def wait_until_served_by(self, model, **arguments):
        async def check_model():
            call = await self.send_call(**arguments)
            assert call["model"] == model, await self.get_report()
            return call

        return await wait_until(check_model)

    async def confirm_model(self, model):
        await self.wait_until_served_by(model)
        # How many outcomes it takes depends on the rounds that have finished meanwhile.
        outcome_count = 0
        for call_count in (165, 50, 50, 100, 200):
            await self.report_outcomes(await self.send_calls(call_count))
            outcome_count += call_count

            def is_ingested(report, expected=outcome_count):
                candidate = get_candidate(report, model)
                return candidate.standing == CANDIDATE_STANDING_CONFIRMED or candidate.outcomes >= expected

            report = await self.wait_for_report(is_ingested, send_calls=False)
            if get_candidate(report, model).standing == CANDIDATE_STANDING_CONFIRMED:
                return report
        raise AssertionError(report)

    async def wait_for_ingestion(self):
        """Return once discovery has consumed every event that is in the log now."""
        marker = StepClient(self.mesh, self.mesh.config["workspaces"][0]["name"], model="auto", agent="marker")
        marker.annotations["id"] = f"marker-{next(self.numbers)}"
        await marker.send_call()
        await marker.wait_for_report(lambda report: report.calls, send_calls=False)


def get_candidate(report, model):
    matches = [entry for entry in report.candidates if entry.model == model]
    assert matches, report
    return matches[0]


@asynccontextmanager
async def run_simulated_mesh(tmp_path, workspaces, platform=None, **options):
    """Start a mesh on the simulated provider, and yield it with the provider's `models` and `url` attached."""
    models = ScriptedModels()
    with run_simulated_provider(models) as url:
        async with start_mesh(build_config(url, workspaces, **(platform or {})), tmp_path, **options) as running:
            running.models, running.url = models, url
            try:
                yield running
            finally:
                models.restore_defaults()
