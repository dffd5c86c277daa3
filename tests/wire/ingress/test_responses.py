"""However a completion is split into deltas, each official SDK assembles the same response as the unary one."""

import json
from itertools import pairwise

import anthropic
import httpx2
import openai
import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steproute.common.v1 import conversation_pb2 as pb
from steproute.common.v1.routing_pb2 import Routing
from steproute.router.v1.router_pb2 import RouteStreamResponse
from steproute_services.common.conversation import get_streamed_text
from steproute_services.wire.chat.ingress_request import ChatIngress
from steproute_services.wire.messages.ingress_request import MessagesIngress
from steproute_services.wire.messages.mappings import parse_reasoning
from steproute_services.wire.responses.ingress_request import ResponsesIngress

ROUTING = Routing(call_id="call_1", model="m", usage=pb.Usage(input_tokens=9, cache_read_tokens=4, output_tokens=2))
HELLO = [{"role": "user", "content": "Hello"}]

texts = st.text(alphabet='a }{"\\\n\u2028é🙂', min_size=1, max_size=8)
reasonings = st.one_of(
    texts.map(lambda text: pb.Reasoning(text=text)),
    (texts | st.just("")).map(lambda text: parse_reasoning({"type": "thinking", "thinking": text, "signature": "s"})),
    st.just(parse_reasoning({"type": "redacted_thinking", "data": "d"})),
    st.just(pb.Reasoning(format=pb.WIRE_FORMAT_GEMINI, state_json='{"thoughtSignature":"g"}')),
)
arguments = st.just("") | texts.map(lambda text: json.dumps({"input": text, "more": {}}))


@st.composite
def generate_answer(draw):
    parts = [pb.Part(reasoning=reasoning) for reasoning in draw(st.lists(reasonings, max_size=2))]
    parts += [pb.Part(text=text) for text in draw(st.lists(texts, max_size=2))]
    calls = draw(st.lists(st.tuples(st.sampled_from(("weather", "patch")), arguments), max_size=3))
    parts += [
        pb.Part(tool_call=pb.ToolCall(id=f"c{number}", name=name, arguments_json=text))
        for number, (name, text) in enumerate(calls)
    ]
    return pb.Answer(parts=parts, finish_reason=pb.FINISH_REASON_TOOL_CALLS if calls else pb.FINISH_REASON_STOP)


def split_part(part, draw):
    text = get_streamed_text(part)
    cuts = [0, *sorted(draw(st.lists(st.integers(0, len(text)), max_size=3))), len(text)]
    slices = [text[start:end] for start, end in pairwise(cuts)]
    match part.WhichOneof("content"):
        case "text":
            return [pb.Part(text=fragment_text) for fragment_text in slices]
        case "reasoning":
            state = pb.Reasoning(format=part.reasoning.format, state_json=part.reasoning.state_json)
            return [
                *(pb.Part(reasoning=pb.Reasoning(text=fragment_text)) for fragment_text in slices),
                pb.Part(reasoning=state),
            ]
    header = pb.ToolCall(id=part.tool_call.id, name=part.tool_call.name)
    return [
        pb.Part(tool_call=header),
        *(pb.Part(tool_call=pb.ToolCall(arguments_json=fragment_text)) for fragment_text in slices),
    ]


def split_answer(answer, draw):
    """Parts start in order, but parallel calls' arguments may then arrive interleaved."""
    deltas, delayed_deltas = [], []
    for index, part in enumerate(answer.parts):
        fragments = [pb.Delta(index=index, part=fragment) for fragment in split_part(part, draw)]
        immediate_count = draw(st.integers(1, len(fragments))) if part.HasField("tool_call") else len(fragments)
        deltas += fragments[:immediate_count]
        delayed_deltas = fragments[immediate_count:] + delayed_deltas
    return deltas + delayed_deltas


def encode_stream(ingress, answer, draw):
    encoder, deltas, size = ingress.create_stream_encoder(ROUTING), split_answer(answer, draw), draw(st.integers(1, 4))
    frames = [
        encoder.encode_start(),
        *(encoder.encode_deltas(deltas[start : start + size]) for start in range(0, len(deltas), size)),
    ]
    last = RouteStreamResponse(routing=ROUTING, finish_reason=answer.finish_reason)
    return b"".join([*frames, encoder.encode_deltas([], is_last=True), encoder.encode_end(last, {})])


def encode_unary(ingress, answer):
    return json.loads(orjson.dumps(ingress.encode_response(answer, ROUTING)))


class ReplayClients:
    """Official clients whose mock transport responds with `body`."""

    def __init__(self):
        self.body = b""
        client = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, content=self.body)))
        self.openai = openai.OpenAI(api_key="k", base_url="http://replay.invalid", http_client=client)
        self.anthropic = anthropic.Anthropic(api_key="k", base_url="http://replay.invalid", http_client=client)


@pytest.fixture(scope="module")
def replay():
    return ReplayClients()


def test_whitespace_after_a_finished_tool_call_starts_no_new_part():
    encoder = MessagesIngress({"messages": []}, {}).create_stream_encoder(ROUTING)
    for index, name, text in ((0, "first", "{}"), (1, "second", "{}"), (0, "", "\n")):
        encoder.encode_deltas(
            [pb.Delta(index=index, part=pb.Part(tool_call=pb.ToolCall(name=name, arguments_json=text)))]
        )
    encoder.encode_deltas([], is_last=True)
    assert [part.tool_call.name for part in encoder.parts] == ["first", "second"]


@given(answer=generate_answer(), data=st.data())
def test_chat_stream_equals_unary_response(replay, answer, data):
    ingress = ChatIngress({"messages": [dict(HELLO[0])], "stream_options": {"include_usage": True}}, {})
    replay.body = encode_stream(ingress, answer, data.draw)
    with replay.openai.chat.completions.stream(model="m", messages=HELLO) as stream:
        assembled = stream.get_final_completion()
    expected = openai.types.chat.ChatCompletion.model_validate(encode_unary(ingress, answer))

    def summarize_completion(completion):
        (choice,) = completion.choices
        calls = [(call.id, call.function.name, call.function.arguments) for call in choice.message.tool_calls or ()]
        thinking = choice.message.model_extra.get("reasoning_content")
        return choice.message.content or "", thinking, calls, choice.finish_reason, completion.usage

    assert summarize_completion(assembled) == summarize_completion(expected)
    assert summarize_completion(expected)[0] == "".join(part.text for part in answer.parts)


@given(answer=generate_answer(), data=st.data())
def test_messages_stream_equals_unary_response(replay, answer, data):
    ingress = MessagesIngress({"messages": [dict(HELLO[0])]}, {})
    replay.body = encode_stream(ingress, answer, data.draw)
    with replay.anthropic.messages.stream(model="m", messages=HELLO, max_tokens=9) as stream:
        assembled = stream.get_final_message()
    expected = anthropic.types.Message.model_validate(encode_unary(ingress, answer))
    assert assembled.model_dump(exclude_none=True) == expected.model_dump(exclude_none=True)
    assert (expected.usage.input_tokens, expected.usage.cache_read_input_tokens) == (5, 4)


@given(answer=generate_answer(), data=st.data())
def test_responses_stream_equals_unary_response(replay, answer, data):
    ingress = ResponsesIngress({"input": "Hello", "tools": [{"type": "custom", "name": "patch"}]}, {})
    replay.body = encode_stream(ingress, answer, data.draw)
    with replay.openai.responses.stream(model="m", input="Hello") as stream:
        events = list(stream)
    expected = openai.types.responses.Response.model_validate(encode_unary(ingress, answer))

    assert [event.sequence_number for event in events] == list(range(len(events)))
    done = [event.item.to_dict() for event in events if event.type == "response.output_item.done"]
    assert done == [item.to_dict() for item in expected.output]
    assert (
        "".join(event.delta for event in events if event.type == "response.output_text.delta") == expected.output_text
    )
    assert events[-1].response.usage == expected.usage
    for index, item in enumerate(expected.output):
        if item.type.endswith("_call"):
            sent = [event.delta for event in events if event.type.endswith(".delta") and event.output_index == index]
            assert "".join(sent) == (item.input if item.name == "patch" else item.arguments)
