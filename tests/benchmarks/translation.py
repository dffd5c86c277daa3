"""CPU time to turn a prompt into each kind's request body: `python -m tests.benchmarks.translation`."""

import json
import statistics
import time

import orjson

from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.providers.codecs import COMPLETION_CODECS
from steproute_services.providers.kinds import PROVIDER_KIND, PROVIDER_SPECS
from steproute_services.providers.quirks import resolve_quirks
from steproute_services.wire.egress.request import ProviderRequest
from steproute_services.wire.egress.state import TranslationState
from tests.harness.adapter import (
    DEFAULT_MODELS,
    WEATHER_TOOL,
    build_assistant_message,
    build_tool_call,
    build_tool_result,
    build_user_message,
)

TEXT = ("The parcel left the depot on Tuesday and has not been seen since. " * 31)[:2048]
BATCHES = 15


def make_conversation(scale):
    """61 messages of 2 KB, 125 KB in all."""
    turns = [{"role": (pb.ROLE_USER, pb.ROLE_ASSISTANT)[index % 2], "text": TEXT} for index in range(60 * scale)]
    return pb.Prompt(messages=[*turns, build_user_message(TEXT)])


def make_tool_loop(scale):
    """30 calls with results of 4 KB, and 10 tools."""
    messages = [build_user_message(TEXT)]
    for index in range(30 * scale):
        messages += [
            build_assistant_message(build_tool_call(f"call_{index:024}")),
            build_tool_result(f"call_{index:024}", TEXT * 2),
        ]
    return pb.Prompt(messages=messages, tools=[WEATHER_TOOL] * 10)


def measure_microseconds(kind, prompt, repeats):
    wire_format, model = PROVIDER_SPECS[PROVIDER_KIND.parse(kind)].formats[0], DEFAULT_MODELS[kind]
    write, quirks = COMPLETION_CODECS[wire_format].encode_request, resolve_quirks(wire_format, model)
    times = []
    for _ in range(BATCHES):
        started = time.process_time()
        for _ in range(repeats):
            request = ProviderRequest(prompt, list(prompt.messages), wire_format, model, quirks, "low")
            orjson.dumps(write(TranslationState(request)))
        times.append((time.process_time() - started) / repeats)
    return round(statistics.median(times) * 1e6)


if __name__ == "__main__":
    for shape in (make_conversation, make_tool_loop):
        for scale in (1, 10):
            prompt = shape(scale)
            figures = {kind: measure_microseconds(kind, prompt, 100 // scale) for kind in DEFAULT_MODELS}
            print(
                json.dumps(
                    {
                        "shape": shape.__name__.removeprefix("make_"),
                        "kb": prompt.ByteSize() // 1000,
                        "microseconds": figures,
                    }
                )
            )
