"""The simulated models. Each completes a task correctly if its skill is at least the task's."""

from dataclasses import dataclass, field
from typing import Any

import orjson

from steproute.common.v1.annotations_pb2 import Annotations
from steproute.common.v1.conversation_pb2 import ROLE_USER, Message, Prompt
from steproute_services.classification.labelling import label_by_rules
from steproute_services.classification.sample import build_sample
from steproute_services.common.enum_codec import TASK_TYPE
from steproute_services.demo.tickets import Task, Ticket, parse_prompt
from steproute_services.discovery.exploration import judge

SKILLS = {"sim-nano": 1, "sim-mini": 2, "sim-guest": 3, "sim-mid": 3, "sim-flagship": 4}
SIMULATION_NOTICE = "This is a simulated answer"


@dataclass
class SimulatedModels:
    skills: dict[str, int] = field(default_factory=SKILLS.copy)
    unavailable: set[str] = field(default_factory=set)
    """Models that respond with HTTP 503."""

    def generate_completion(self, model: str, request: dict[str, Any]) -> str:
        messages = request["messages"]
        first_text, last_text = _get_message_text(messages[0]), _get_message_text(messages[-1])
        if first_text.startswith(judge.INSTRUCTIONS):
            return _grade_completions(orjson.loads(last_text))
        if '"task_type"' in first_text and '"complexity"' in first_text:
            return _classify_text(last_text)
        if match := parse_prompt(last_text):
            task, ticket = match
            # A model with too little skill returns the completion for a different ticket.
            if self.skills[model] < task.skill and _is_failed_ticket(model, task, ticket):
                ticket = Ticket.from_number(ticket.number + 1)
            return task.build_expected_completion(ticket)
        completion = (
            f"{SIMULATION_NOTICE} from {model}, to a prompt of {len(last_text.split())} words. "
            "Connect a provider for a real one."
        )
        return orjson.dumps({"answer": completion}).decode() if request.get("response_format") else completion


def _is_failed_ticket(model: str, task: Task, ticket: Ticket) -> bool:
    """Return whether a `model` with less skill than `task` needs fails on `ticket`."""
    return not task.is_error_prone or ticket.number % len(SKILLS) == list(SKILLS).index(model)


def _get_message_text(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def _grade_completions(document: dict[str, Any]) -> str:
    match = parse_prompt(document["request"])
    expected = match[0].build_expected_completion(match[1]) if match else SIMULATION_NOTICE
    return orjson.dumps(
        {label: "good" if expected in text else "bad" for label, text in document["answers"].items()}
    ).decode()


def _classify_text(text: str) -> str:
    prompt = Prompt(messages=[Message(role=ROLE_USER, text=text)])
    labels = label_by_rules(build_sample(prompt, Annotations(), streaming=False))
    return orjson.dumps({"task_type": TASK_TYPE.names[labels.task_type], "complexity": labels.complexity}).decode()
