"""Runs the files in `cases/`.

A request is `user` or `messages` (each one of user, assistant, image, call and result), and perhaps `system`, `tools`,
`json`, `stream`, `needs` and `kind`. `<N tokens>` stands for filler of that length.
"""

import re
from pathlib import Path

import pytest
import yaml

from steproute.common.v1 import conversation_pb2 as pb
from steproute.common.v1.annotations_pb2 import Annotations
from steproute_services.classification.labelling import label_by_rules
from steproute_services.classification.sample import build_sample
from steproute_services.common.enum_codec import CAPABILITY, STEP_CLASS, TASK_TYPE, THINKING, TIER

CASES = {
    f"{path.stem}: {name}": case
    for path in sorted(Path(__file__).with_name("cases").glob("*.yaml"))
    for name, case in yaml.safe_load(path.read_text("utf-8")).items()
}
MESSAGES = {
    "system": lambda text: {"role": pb.ROLE_SYSTEM, "text": text},
    "user": lambda text: {"role": pb.ROLE_USER, "text": text},
    "assistant": lambda text: {"role": pb.ROLE_ASSISTANT, "text": text},
    "image": lambda url: {"role": pb.ROLE_USER, "parts": [{"image": {"url": url}}]},
    "call": lambda name: {"role": pb.ROLE_ASSISTANT, "parts": [{"tool_call": {"name": name}}]},
    "result": lambda text: {"role": pb.ROLE_TOOL, "parts": [{"tool_result": {"text": text}}]},
}


def expand_filler(text):
    return re.sub(r"<(\d+) tokens>", lambda size: "moo " * int(size[1]), text)


def compute_labels(case):
    turns = [{role: case[role]} for role in ("system", "user") if role in case] + case.get("messages", [])
    prompt = pb.Prompt(
        messages=[MESSAGES[kind](expand_filler(text)) for turn in turns for kind, text in turn.items()],
        tools=[{"name": name, "description": expand_filler(text)} for name, text in case.get("tools", {}).items()],
        json_output={} if case.get("json") else None,
    )
    annotations = Annotations(
        capabilities=map(CAPABILITY.parse, case.get("needs", ())),
        step={"kind": STEP_CLASS.values.get(case.get("kind"))},
    )
    labels = label_by_rules(build_sample(prompt, annotations, streaming=case.get("stream", False)))
    return {
        "task_type": TASK_TYPE.names[labels.task_type],
        "complexity": labels.complexity,
        "capabilities": [CAPABILITY.names[capability] for capability in labels.capabilities],
        "step_class": STEP_CLASS.names[labels.step_class],
        "tier": TIER.names[labels.tier],
        "thinking": THINKING.names[labels.suggested_thinking],
    }


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_request_gets_expected_labels(case):
    labels = compute_labels(case)

    assert {name: labels[name] for name in case["expected"]} == case["expected"]
