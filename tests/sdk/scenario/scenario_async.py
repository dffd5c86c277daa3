"""The shared scenario with the async client, and tasks. test_languages.py describes it."""

import asyncio
import os
import sys
from contextlib import aclosing
from pathlib import Path

from opentelemetry import trace

import steproute_client as steproute
from steproute_client import messages


async def run_scenario(client, cases):
    span = trace.NonRecordingSpan(trace.SpanContext(int(os.environ["TRACE"], 16), 1, is_remote=False))
    with (
        trace.use_span(span),
        steproute.run(agent=os.environ["AGENT"], user="José"),
        steproute.step("plan", kind="planner"),
    ):
        response = await client.route("Say hello.")
        print(f"plan|{len(response.text)}|||{response.routing.call_id}")
        client.report(response.routing.call_id, verdict="accepted")
        client.report(run_id=steproute.current().run_id, verdict="edited")
        with steproute.step("write"):
            print(await send_call(client, "write", "auto", "stream", 10, 30_000))
            client.report(json_valid=False)
        await client.route("Say hello.", annotations=messages.Annotations(step=messages.Step(id="own")))
        print(*await asyncio.gather(*(run_child_step(client, *case.split(",")) for case in cases)), sep="\n")


async def run_child_step(client, name, model, mode, size, timeout_ms):
    with steproute.step(name):
        return await send_call(client, name, model, mode, int(size), int(timeout_ms))


async def send_call(client, name, model, mode, size, timeout_ms):
    text = ""
    try:
        if mode == "unary":
            text = (await client.route("x" * size, model, timeout=timeout_ms / 1000)).text
        else:
            async with aclosing(client.stream("x" * size, model, timeout=timeout_ms / 1000)) as stream:
                async for response in stream:
                    text += "".join(delta.part.text for delta in response.deltas)
                    if mode == "cancel":
                        break
    except steproute.SteprouteError as error:
        return f"{name}|{len(text)}|{error.reason}|{str(error.retryable).lower()}|{error.call_id}"
    return f"{name}|{len(text)}|||"


async def call_until_stopped(client, model, stop_file):
    while not Path(stop_file).exists():  # noqa: ASYNC240
        for mode in ("unary", "stream"):
            print(await send_call(client, mode, model, mode, 10, 30_000), flush=True)


async def main(tls):
    async with steproute.AsyncClient(tls=tls) as client:
        await (
            call_until_stopped(client, *sys.argv[2:]) if sys.argv[1] == "loop" else run_scenario(client, sys.argv[2:])
        )


ca = os.environ.get("CA")
asyncio.run(main(steproute.Tls(Path(ca).read_bytes(), "steproute") if ca else None))
