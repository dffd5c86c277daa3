"""Behaviour that depends on both the adapter and the router."""

import pytest
import pytest_asyncio

from tests.harness import wait_until
from tests.harness.gateway import LOCAL_MODEL_SETTINGS, MODELS, run_gateway
from tests.providers import KINDS, Completion, Hang
from tests.wire.ingress.samples import PIXEL_URL

pytestmark = pytest.mark.asyncio(loop_scope="module")

IMAGE = {"type": "image_url", "image_url": {"url": PIXEL_URL}}
CALL = {"id": "a", "type": "function", "function": {"name": "look", "arguments": "{}"}}
THANKS = [{"role": "assistant", "content": "A dot."}, {"role": "user", "content": "Thanks"}]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def gateway(tmp_path_factory):
    models = [{"name": name, "provider": kind} for kind, name in MODELS.items()]
    models[0] |= LOCAL_MODEL_SETTINGS | {"capabilities": ["tools", "streaming"]}
    async with run_gateway(tmp_path_factory.mktemp("whole"), models=models, focus="cost") as started:
        yield started


@pytest.mark.parametrize(
    "history",
    [
        [{"role": "user", "content": [IMAGE]}],
        [
            {"role": "user", "content": "Look"},
            {"role": "assistant", "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": "a", "content": [IMAGE]},
        ],
    ],
    ids=["from the user", "from a tool"],
)
async def test_earlier_image_excludes_models_without_vision(gateway, history):
    async def get_routed_model(messages):
        return (await gateway.openai.chat.completions.create(model="auto", messages=messages)).routing["model"]

    assert await get_routed_model([{"role": "user", "content": "Look"}, *THANKS]) == "house-8b"
    assert await get_routed_model([*history, *THANKS]) != "house-8b"


async def test_abandoned_stream_is_recorded_with_estimated_usage(gateway):
    call_ids = []
    for kind in KINDS:
        gateway.providers[kind].enqueue(Completion("Sixteen letters.", then=Hang()))
        messages, received_text = [{"role": "user", "content": "Hi"}], ""
        async with await gateway.openai.chat.completions.create(
            model=MODELS[kind], messages=messages, stream=True
        ) as chunks:
            while received_text != "Sixteen letters.":
                chunk = await anext(chunks)
                received_text += chunk.choices[0].delta.content or ""
        call_ids.append(chunk.id)

    async def fetch_recorded_rows():
        rows = await gateway.mesh.run_sql(f"SELECT * FROM calls WHERE finished AND call_id IN {tuple(call_ids)}")
        return len(rows) == len(KINDS) and rows

    for row in await wait_until(fetch_recorded_rows, timeout=60):
        assert (row["status"], row["estimated"], float(row["cost_usd"]) > 0) == ("abandoned", True, True)
        assert row["output_tokens"] >= 4
