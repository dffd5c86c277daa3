"""Each parser as a function of bytes, with seeds. It may reject its input, and must raise nothing else."""

import asyncio
import atexit
import tempfile
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import httpx
import orjson

from steproute.admin.v1.config_pb2 import Model, Provider
from steproute.admin.v1.state_pb2 import State
from steproute.common.v1.conversation_pb2 import Answer
from steproute.common.v1.routing_pb2 import Routing
from steproute.router.v1.router_pb2 import RouteStreamResponse
from steproute_services.adapter.attempt import ProviderAttempt
from steproute_services.adapter.auth.identity import IdentityRegistry
from steproute_services.adapter.breakers import CircuitBreaker
from steproute_services.adapter.connection import ProviderConnection
from steproute_services.adapter.endpoints import Endpoint
from steproute_services.classification.labelling import label_by_rules
from steproute_services.classification.sample import build_sample
from steproute_services.common.errors import SteprouteError
from steproute_services.config.compiler import compile_state
from steproute_services.config.loader import read_config_file
from steproute_services.providers.kinds import DEFAULTS_BY_KIND
from steproute_services.router.http.annotations import ANNOTATION_BY_HEADER, TIMEOUT_HEADER, parse_timeout_seconds
from steproute_services.router.http.inference import decode_request
from steproute_services.wire.chat.ingress_request import ChatIngress
from steproute_services.wire.egress.errors import ProviderError
from steproute_services.wire.egress.request import ProviderRequest
from steproute_services.wire.embeddings.ingress import EmbeddingsIngress
from steproute_services.wire.messages.ingress_request import MessagesIngress
from steproute_services.wire.responses.ingress_request import ResponsesIngress
from tests.providers import Completion, FunctionCall, chat, gemini, messages, responses
from tests.providers.server import ReceivedRequest
from tests.wire.ingress import samples

SAMPLE_BY_CONVERSATION_INGRESS = {
    ChatIngress: samples.CHAT,
    MessagesIngress: samples.MESSAGES,
    ResponsesIngress: samples.RESPONSES,
}
SAMPLE_BY_INGRESS = SAMPLE_BY_CONVERSATION_INGRESS | {EmbeddingsIngress: samples.EMBEDDINGS}
HELLO = {"model": "auto", "messages": [{"role": "user", "content": "Hi"}]}
ENDPOINTS = [
    Endpoint(
        Model(upstream_id=model),
        ProviderConnection(Provider(kind=kind, base_url="http://x"), "", IdentityRegistry()),
        CircuitBreaker(),
        CircuitBreaker(),
    )
    for kind, model in [(4, "local"), *((kind, defaults.models[1]) for kind, defaults in DEFAULTS_BY_KIND.items())]
]
LOOP = asyncio.new_event_loop()
atexit.register(LOOP.close)


def decode_body(ingress_type, body, headers=None):
    context = SimpleNamespace(headers=headers or {}, scope=SimpleNamespace(headers=headers or {}))
    return decode_request(ingress_type, context, body)


DECODED_SAMPLES = [
    decode_body(ingress_type, orjson.dumps(sample)) for ingress_type, sample in SAMPLE_BY_CONVERSATION_INGRESS.items()
]
GREETING = decode_body(ChatIngress, orjson.dumps(HELLO)).prompt


def create_attempt(endpoint, prompt, transport=None, streamed=False):
    request = ProviderRequest(
        prompt,
        prompt.messages[:],
        endpoint.format,
        endpoint.upstream_id,
        endpoint.quirks,
        thinking_budget="low",
        is_streamed=streamed,
    )
    return ProviderAttempt(transport, endpoint, request)


def fuzz_request_body(data):
    for ingress_type in SAMPLE_BY_INGRESS:
        with suppress(SteprouteError):
            request = decode_body(ingress_type, data).request
            label_by_rules(build_sample(request.prompt, request.annotations, streaming=False))
            for endpoint in ENDPOINTS if request.prompt.messages else ():
                with suppress(SteprouteError):
                    create_attempt(endpoint, request.prompt)


def fuzz_annotations(data):
    with suppress(SteprouteError, orjson.JSONDecodeError):
        parsed = orjson.loads(data)
        decode_body(ChatIngress, orjson.dumps(HELLO)[:-1] + b',"steproute":' + data + b"}")
        fields = parsed.items() if isinstance(parsed, dict) else ()
        headers = {f"x-steproute-{name}": value for name, value in fields if isinstance(value, str) and value.isascii()}
        parse_timeout_seconds(headers)
        decode_body(ChatIngress, orjson.dumps(HELLO), headers)


def fuzz_provider_stream(data):
    """Relay `data` as a provider's response. A JSON list becomes one event per item; other input is sent as is."""
    with suppress(orjson.JSONDecodeError, orjson.JSONEncodeError):
        if isinstance(events := orjson.loads(data), list):
            data = b"".join(
                b"data: %b\n\n" % (event.encode() if isinstance(event, str) else orjson.dumps(event))
                for event in events
            )
    for endpoint in ENDPOINTS:
        for streamed in (True, False):
            with suppress(ProviderError):
                LOOP.run_until_complete(_relay_response(endpoint, data, streamed))


async def _relay_response(endpoint, data, streamed):
    async def iter_chunks():
        size = len(data) % 500 + 50
        for start in range(0, len(data), size):
            yield data[start : start + size]

    transport = httpx.MockTransport(lambda _: httpx.Response(200, content=iter_chunks()))
    attempt = create_attempt(endpoint, GREETING, transport, streamed)
    try:
        await attempt.send_request()
        while not attempt.decoder.has_ended:
            await attempt.read_chunk()
    finally:
        await attempt.call.close()
    decoder = attempt.decoder
    routing = Routing(call_id="call_1", usage=decoder.usage)
    for ingress in DECODED_SAMPLES:
        orjson.dumps(
            ingress.encode_response(Answer(parts=decoder.collect_parts(), finish_reason=decoder.finish_reason), routing)
        )
        encoder = ingress.create_stream_encoder(routing)
        encoder.encode_start()
        encoder.encode_deltas(decoder.deltas, is_last=True)
        encoder.encode_end(RouteStreamResponse(routing=routing, finish_reason=decoder.finish_reason), {})


def fuzz_config_file(data):
    with tempfile.NamedTemporaryFile(buffering=0) as file, suppress(SteprouteError):
        file.write(data)
        compile_state(State(config=read_config_file(Path(file.name)).config), datetime.now(UTC))


def _generate_response_seeds():
    completion = Completion("Hi there", calls=[FunctionCall("weather", {"city": "Oslo"})], thinking="Hm")
    for format_module, endpoint in zip((chat, responses, messages, gemini), ENDPOINTS, strict=True):
        body = orjson.loads(create_attempt(endpoint, GREETING, streamed=True)._content)
        request = ReceivedRequest("POST", "/", {}, {}, body, model=endpoint.upstream_id)
        leading_events, trailing_events = format_module.build_stream_events(request, completion)
        yield orjson.dumps([*leading_events, *trailing_events])
        yield orjson.dumps(format_module.build_unary_response(request, completion))
    yield b': hello\r\nevent: x\rdata: {"choices":\r\ndata: [{"delta":{"content":"Hi"}}]}\r\n\r\ndata: [DONE]'


_BODY_ANNOTATIONS = {
    "agent": "a",
    "user": 7,
    "strategy": "cost",
    "thinking": "low",
    "capabilities": ["vision"],
    "optimize": True,
}
_STEP = {"id": "s", "parent": "p", "kind": "critic", "mode": "off", "min_score": 0.9, "reviews": "call_1"}
_HEADER_ANNOTATIONS = {name.removeprefix("x-steproute-"): "1" for name in (*ANNOTATION_BY_HEADER, TIMEOUT_HEADER)}
TARGETS = {
    "bodies": (fuzz_request_body, [orjson.dumps(sample) for sample in SAMPLE_BY_INGRESS.values()]),
    "annotations": (
        fuzz_annotations,
        [orjson.dumps(_BODY_ANNOTATIONS | {"run": {"id": "r"}, "step": _STEP}), orjson.dumps(_HEADER_ANNOTATIONS)],
    ),
    "streams": (fuzz_provider_stream, list(_generate_response_seeds())),
    "configuration": (fuzz_config_file, [(Path(__file__).parents[2] / "docs/example.yaml").read_bytes()]),
}
