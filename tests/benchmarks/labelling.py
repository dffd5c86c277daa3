"""The time of labelling and step inference, on unique prompts: `python -m tests.benchmarks.labelling`."""

import json
import random
import statistics
import time
from importlib.resources import files
from pathlib import Path

from steproute.common.v1.annotations_pb2 import Annotations
from steproute.common.v1.conversation_pb2 import ROLE_SYSTEM, ROLE_USER, Message, Prompt, Tool
from steproute_services.classification.labelling import label_by_rules
from steproute_services.classification.sample import build_sample
from steproute_services.classification.templates.fingerprints import identify_call_site

ROUNDS, PROMPTS = 5, 200
ROWS = (Path(__file__).parents[1] / "classification" / "prompts.jsonl").read_text("utf-8").splitlines()
REQUESTS = [json.loads(row)["text"].partition("\n")[0] for row in ROWS]
PASSAGES = files("steproute_services.classification.training").joinpath("passages.txt").read_text("utf-8").splitlines()
rng = random.Random(0)


def generate_text(size):
    content = " ".join(rng.sample(PASSAGES, 20)).replace("\\n", "\n")
    return f"{rng.choice(REQUESTS)} ({rng.getrandbits(40)})\n{content * (size // len(content) + 1)}"[:size]


def generate_message(size, role=ROLE_USER):
    return Message(role=role, text=generate_text(size))


CACHED_SYSTEM_PROMPT = generate_message(20_000, ROLE_SYSTEM)
TOOLS = [
    Tool(name=f"tool_{number}", description=generate_text(200), parameters_json=generate_text(500))
    for number in range(30)
]
SHAPES = {
    "empty": lambda: Prompt(messages=[Message(role=ROLE_USER)]),
    "200 bytes": lambda: Prompt(messages=[generate_message(200)]),
    "2 KB": lambda: Prompt(messages=[generate_message(2000)]),
    "2 KB, known 20 KB system prompt": lambda: Prompt(messages=[CACHED_SYSTEM_PROMPT, generate_message(2000)]),
    "1 KB, new 1 KB system prompt": lambda: Prompt(
        messages=[generate_message(1000, ROLE_SYSTEM), generate_message(1000)]
    ),
    "200 bytes, 30 tools": lambda: Prompt(messages=[generate_message(200)], tools=TOOLS),
    "125 KB, one message": lambda: Prompt(messages=[generate_message(125_000)]),
    "125 KB, 61 messages": lambda: Prompt(messages=[generate_message(2000) for _ in range(61)]),
    "125 KB, Chinese": lambda: Prompt(
        messages=[Message(role=ROLE_USER, text=generate_text(20) + "请总结这篇文章。" * 5200)]
    ),
    "1.25 MB, one message": lambda: Prompt(messages=[generate_message(1_250_000)]),
    "1.25 MB, 610 messages": lambda: Prompt(messages=[generate_message(2000)] * 610),
}


def measure_microseconds(prompt, annotations):
    start = time.perf_counter_ns()
    identify_call_site(prompt, prompt.messages[:])
    label_by_rules(build_sample(prompt, annotations, streaming=False))
    return (time.perf_counter_ns() - start) / 1000


if __name__ == "__main__":
    for name, shape in SHAPES.items():
        medians = [
            statistics.median(measure_microseconds(shape(), Annotations()) for _ in range(PROMPTS))
            for _ in range(ROUNDS)
        ]
        print(f"{name:<34}{statistics.median(medians):>7.0f} µs")
