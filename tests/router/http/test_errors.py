"""Invalid requests, failing providers, and clients that disconnect or stall."""

import asyncio
import itertools
import json
import socket
from urllib.parse import urlsplit

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steproute_services.router.http.transport import request_tracker
from tests.harness import wait_until
from tests.harness.gateway import EMBEDDING_MODELS, MODELS
from tests.providers import Completion, ErrorResponse, Hang, RawResponse
from tests.wire.ingress import samples
from tests.wire.ingress.mutations import json_values, mutate_body

pytestmark = pytest.mark.asyncio(loop_scope="module")

HELLO = [{"role": "user", "content": "Hello"}]
CHAT = "/v1/chat/completions"
SAMPLES = {
    CHAT: samples.CHAT,
    "/v1/messages": samples.MESSAGES,
    "/v1/messages/count_tokens": samples.MESSAGES,
    "/v1/responses": samples.RESPONSES,
    "/v1/embeddings": samples.EMBEDDINGS,
    "/v1/outcomes": {"call_id": "call_1", "run": {"id": "r"}, "step_id": "s", "verdict": "edited", "retried": False},
}


@pytest.fixture
def local_provider(gateway):
    return gateway.providers["openai-compatible"]


@pytest.mark.parametrize(
    ("extra", "exception", "reason"),
    [
        ({"extra_headers": {"Authorization": "Bearer wrong"}}, "AuthenticationError", "INVALID_KEY"),
        ({"extra_headers": {"x-steproute-agent": "outlaw"}}, "PermissionDeniedError", "BLOCKED"),
        ({"extra_body": {"model": "no-such-model"}}, "NotFoundError", "UNKNOWN_MODEL"),
        ({"extra_body": {"steproute": {"stratgy": "cost"}}}, "BadRequestError", "INVALID_REQUEST"),
    ],
)
async def test_rejection_raises_the_sdk_exception(conversation, streamed, extra, exception, reason):
    with pytest.raises(getattr(conversation.sdk, exception)) as raised:
        await conversation.add_user_message("Hello").send("auto", streamed, **extra)
    response = raised.value.response
    error = response.json()["error"]
    assert (error["reason"], response.headers["x-should-retry"]) == (reason, "false")
    assert raised.value.request_id == error["call_id"] == response.headers["x-steproute-call-id"]


async def test_provider_rejection_is_an_http_status_even_when_streamed(conversation, local_provider, streamed):
    local_provider.enqueue(ErrorResponse(400, "This model's maximum context length is 8 tokens."))
    with pytest.raises(conversation.sdk.BadRequestError) as raised:
        await conversation.add_user_message("Hello").send("house-8b", streamed)
    error = raised.value.response.json()["error"]
    assert error.get("code") == "context_length_exceeded" or error["message"].startswith("prompt is too long")


async def test_a_deadline_is_a_retryable_error(conversation, local_provider):
    local_provider.enqueue(Hang())
    with pytest.raises(conversation.sdk.APIStatusError) as raised:
        await conversation.add_user_message("Hello").send("house-8b", extra_headers={"x-steproute-timeout-ms": "100"})
    assert (raised.value.status_code, raised.value.response.headers["x-should-retry"]) == (504, "true")
    await conversation.send("house-8b")


async def test_a_failure_after_content_is_never_a_clean_end(gateway, conversation, kind):
    gateway.providers[kind].enqueue(Completion("Half an ans", then="cut"))
    with pytest.raises(conversation.sdk.APIError) as raised:
        await conversation.add_user_message("Hello").send(MODELS[kind], streamed=True)
    assert "PROVIDER_FAILED" in str(raised.value.body)
    await conversation.send(MODELS[kind])


@pytest.mark.parametrize(
    ("body", "status", "expected_text"),
    [
        (b"", 400, "not valid JSON"),
        (b'{"model": "auto",', 400, "not valid JSON"),
        (b"\xff\xfe{\x00", 400, "not valid JSON"),
        (b"[]", 400, "must be a JSON object"),
        (b"[" * 100_000, 400, "not valid JSON"),
        (b"[" + b"[]," * 1_100_000 + b"[]]", 413, "commas and opening brackets"),
        (b" " * (32 * 2**20 + 1), 413, "at most 32 MB"),
    ],
    ids=lambda value: "body" if isinstance(value, bytes) else None,
)
async def test_unparsable_or_oversized_body_is_rejected(gateway, body, status, expected_text):
    response = await gateway.http.post(CHAT, content=body)
    assert (response.status_code, expected_text in response.json()["error"]["message"]) == (status, True)


async def test_a_body_of_unknown_length_is_bounded_too(gateway):
    async def iter_megabytes():
        for _ in range(33):
            yield b" " * 2**20

    assert (await gateway.http.post(CHAT, content=iter_megabytes())).status_code == 413


async def test_a_byte_order_mark_is_ignored(gateway):
    response = await gateway.http.post(CHAT, content=json.dumps({"messages": HELLO}).encode("utf-8-sig"))
    assert response.status_code == 200


async def test_a_wrong_path_gets_a_hint(gateway):
    assert CHAT in (await gateway.http.post("/chat/completions", json={})).json()["error"]["message"]
    assert "use POST" in (await gateway.http.get(CHAT)).json()["error"]["message"]


async def test_body_annotations_override_headers(gateway):
    headers = {"X-Steproute-Run-Id": "UTF-8''Jos%C3%A9", "x-steproute-step-id": "a", "x-steproute-step-kind": "Coder"}
    body = {"messages": HELLO, "steproute": {"step": {"id": "b"}}}
    routing = (await gateway.http.post(CHAT, json=body, headers=headers)).json()["routing"]
    assert (routing["run_id"], routing["step_id"], routing["step_class"]) == ("José", "b", "coder")


async def test_outcomes_accept_an_object_or_a_list(gateway):
    one = {"call_id": "call_1", "verdict": "Accepted"}
    for body, count in ((one, 1), ([one, {"run_id": "r", "step_id": "s", "json_valid": False}], 2)):
        assert (await gateway.http.post("/v1/outcomes", json=body)).json() == {"accepted": count}
    rejected = await gateway.http.post("/v1/outcomes", json=[one, {"call_id": "c", "verdit": "edited"}])
    assert rejected.json()["error"]["message"] == "[1].verdit is not a field of an outcome; did you mean 'verdict'?"


@pytest.mark.parametrize("path", SAMPLES)
async def test_mutated_body_never_causes_an_internal_error(gateway, path):
    models = st.sampled_from(list((EMBEDDING_MODELS if "embed" in path else MODELS).values()))
    sample = st.just(SAMPLES[path]) if "outcomes" in path else models.map(lambda name: SAMPLES[path] | {"model": name})

    @given(body=sample.flatmap(mutate_body) | json_values)
    def check_body(body):
        response = client.post(path, json=body)
        assert response.status_code != 500, response.text

    with httpx.Client(base_url=gateway.mesh.http_url, headers=gateway.http.headers, trust_env=False) as client:
        await asyncio.to_thread(check_body)
    gateway.clear_rejections()


async def open_call(gateway, streamed):
    """Send a request on a socket that never reads, and return the socket."""
    loop, client = asyncio.get_running_loop(), socket.socket()
    client.setblocking(False)
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    await loop.sock_connect(client, ("127.0.0.1", urlsplit(gateway.mesh.http_url).port))
    body = json.dumps({"model": "house-8b", "messages": HELLO, "stream": streamed})
    head = f"POST {CHAT} HTTP/1.1\r\nhost: x\r\nx-api-key: {gateway.mesh.key}\r\ncontent-length: {len(body)}\r\n\r\n"
    await loop.sock_sendall(client, (head + body).encode())
    return client


@pytest.mark.parametrize(("streamed", "response"), [(False, Hang()), (True, Hang()), (True, Completion(then=Hang()))])
async def test_client_disconnect_cancels_the_provider_call(gateway, local_provider, streamed, response):
    local_provider.enqueue(response)
    with await open_call(gateway, streamed):
        (request,) = await wait_until(lambda: local_provider.requests)
        await asyncio.sleep(0.05)
        assert not request.abandoned
    await wait_until(lambda: request.abandoned)


async def test_stalled_client_blocks_no_other_call_and_is_disconnected(gateway, local_provider, monkeypatch):
    chunk = b'data: {"choices":[{"index":0,"delta":{"content":"%b"}}]}\n\n' % (b"x" * 50_000)
    sent = itertools.count()
    local_provider.enqueue(RawResponse((chunk for _ in sent), headers={"content-type": "text/event-stream"}))

    async def is_provider_blocked():
        before = next(sent)
        await asyncio.sleep(0.3)
        return next(sent) == before + 1

    with await open_call(gateway, streamed=True):
        (request,) = await wait_until(lambda: local_provider.requests)
        await wait_until(is_provider_blocked)
        assert (await gateway.mesh.post_chat("Hello", "house-8b")).status_code == 200
        assert not request.abandoned
        monkeypatch.setattr(request_tracker, "STALL_TIMEOUT_SECONDS", 0.1)
        await wait_until(lambda: request.abandoned)


async def test_idle_stream_receives_keep_alive(gateway, local_provider, monkeypatch):
    monkeypatch.setattr(request_tracker, "KEEP_ALIVE_SECONDS", 0.1)
    local_provider.enqueue(Completion(then=Hang()))
    async with gateway.http.stream(
        "POST", CHAT, json={"model": "house-8b", "messages": HELLO, "stream": True}
    ) as response:
        assert await anext(line async for line in response.aiter_lines() if line.startswith(":")) == ": keep-alive"
