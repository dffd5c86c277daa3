"""Decoding of each ingress format's requests to the canonical form."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steproute.common.v1 import conversation_pb2 as pb
from steproute.common.v1 import labels_pb2
from steproute_services.common.conversation import get_parts
from steproute_services.wire.chat.ingress_request import ChatIngress
from steproute_services.wire.embeddings.ingress import EmbeddingsIngress
from steproute_services.wire.ingress.fields import MAX_NESTING, ValidationError
from steproute_services.wire.messages.ingress_request import MessagesIngress
from steproute_services.wire.responses.ingress_request import ResponsesIngress
from tests.wire.ingress import samples
from tests.wire.ingress.mutations import build_nested_object, list_locations, mutate_body

HELLO = [{"role": "user", "content": "Hello"}]
MINIMAL_BODIES = {
    ChatIngress: {"messages": HELLO},
    MessagesIngress: {"messages": HELLO},
    ResponsesIngress: {"input": HELLO},
    EmbeddingsIngress: {"model": "embedder", "input": "Hello"},
}
FULL_BODIES = {
    ChatIngress: samples.CHAT,
    MessagesIngress: samples.MESSAGES,
    ResponsesIngress: samples.RESPONSES,
    EmbeddingsIngress: samples.EMBEDDINGS,
}


def decode_request(ingress_type, **fields):
    return ingress_type(json.loads(json.dumps(MINIMAL_BODIES[ingress_type] | fields)), {}).request


def build_user_messages(*content):
    return [{"role": "user", "content": list(content)}]


@pytest.mark.parametrize("ingress_type", [MessagesIngress, ResponsesIngress])
def test_equivalent_requests_decode_identically_on_every_ingress(ingress_type):
    request, expected = (
        decode_request(ingress_type, **FULL_BODIES[ingress_type]),
        decode_request(ChatIngress, **samples.CHAT),
    )
    request.prompt.native.format = pb.WIRE_FORMAT_CHAT
    assert request == expected
    system, user, assistant, tool = request.prompt.messages
    assert system.parts[0].HasField("cache")
    assert user.parts[1].image == pb.Image(base64=samples.PIXEL, media_type="image/png")
    assert assistant.parts[1].tool_call == pb.ToolCall(id="c1", name="weather", arguments_json='{"city":"Oslo"}')
    assert (tool.role, tool.parts[0].tool_result.text) == (pb.ROLE_TOOL, "Snow")
    assert request.prompt.tool_choice == pb.ToolChoice(mode=pb.TOOL_MODE_REQUIRED, name="weather", single_call=True)
    assert not request.prompt.native.features


@pytest.mark.parametrize(
    ("ingress_type", "fields", "features"),
    [
        (ChatIngress, {"top_k": 5, "frequency_penalty": 0.5}, ["frequency_penalty"]),
        (ChatIngress, {"seed": 1, "metadata": {"a": "b"}}, []),
        (ChatIngress, {"tool_choice": {"type": "allowed_tools"}}, ["tool_choice"]),
        (MessagesIngress, {"inference_geo": "us"}, ["inference_geo"]),
        (MessagesIngress, {"output_config": {"new_option": {"total": 9}}}, ["output_config.new_option"]),
        (MessagesIngress, {"context_management": {"edits": [{"type": "clear_thinking_20251015"}]}}, []),
        (MessagesIngress, {"context_management": {"edits": [{"type": "compact_20260112"}]}}, ["context_management"]),
        (ResponsesIngress, {"reasoning": {"summary": "auto"}, "prompt_cache_key": "k"}, []),
        (ResponsesIngress, {"max_tool_calls": 2}, []),
    ],
)
def test_unknown_fields_pass_through_and_require_format_unless_hints(ingress_type, fields, features):
    native = decode_request(ingress_type, **fields).prompt.native
    assert json.loads(native.fields_json) == fields
    assert native.features == features


@pytest.mark.parametrize(
    ("ingress_type", "fields", "feature"),
    [
        (
            ChatIngress,
            {"messages": build_user_messages({"type": "input_audio", "input_audio": {}})},
            "content of type input_audio",
        ),
        (
            MessagesIngress,
            {"messages": build_user_messages({"type": "document", "source": {}})},
            "content of type document",
        ),
        (MessagesIngress, {"tools": [{"type": "computer_20250124"}]}, "the tool type computer_20250124"),
        (
            ResponsesIngress,
            {"input": build_user_messages({"type": "input_image", "file_id": "f"})},
            "content of type input_image",
        ),
        (
            ResponsesIngress,
            {
                "tools": [
                    {"type": "namespace", "name": name, "tools": [{"type": "function", "name": "f"}]} for name in "ab"
                ]
            },
            "the tool type namespace",
        ),
        (ResponsesIngress, {"tools": [{"type": "web_search"}]}, "the tool type web_search"),
    ],
)
def test_native_content_and_tools_require_format(ingress_type, fields, feature):
    assert decode_request(ingress_type, **fields).prompt.native.features == [feature]


def test_unknown_item_role_is_inferred_from_its_fields():
    items = [{"type": "additional_tools", "role": "developer"}, {"type": "shell_call"}, {"type": "shell_call_output"}]
    roles = [message.role for message in decode_request(ResponsesIngress, input=items).prompt.messages]
    assert roles == [pb.ROLE_SYSTEM, pb.ROLE_ASSISTANT, pb.ROLE_TOOL]


def test_default_and_null_values_are_ignored():
    explicit_defaults = decode_request(
        ChatIngress, n=1, presence_penalty=0.0, logprobs=False, seed=None, stop=None, tools=[], stream=None
    )
    assert explicit_defaults == decode_request(ChatIngress)


def test_tool_results_and_text_in_one_turn_keep_their_order():
    result = {"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": "x"}], "is_error": True}
    tool, user = decode_request(
        MessagesIngress, messages=build_user_messages(result, result, {"type": "text", "text": "Go"})
    ).prompt.messages
    assert (tool.role, [part.tool_result.is_error for part in tool.parts]) == (pb.ROLE_TOOL, [True, True])
    assert (user.role, get_parts(user)[0].text) == (pb.ROLE_USER, "Go")


@pytest.mark.parametrize(
    ("fields", "level"),
    [
        ({}, labels_pb2.THINKING_UNSPECIFIED),
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, labels_pb2.THINKING_LOW),
        ({"thinking": {"type": "enabled", "budget_tokens": 10_000}}, labels_pb2.THINKING_MEDIUM),
        ({"thinking": {"type": "enabled", "budget_tokens": 31_999}}, labels_pb2.THINKING_HIGH),
        ({"thinking": {"type": "adaptive"}, "output_config": {"effort": "medium"}}, labels_pb2.THINKING_MEDIUM),
        ({"thinking": {"type": "disabled"}, "output_config": {"effort": "high"}}, labels_pb2.THINKING_NONE),
    ],
)
def test_anthropic_thinking_fields_map_to_levels(fields, level):
    assert decode_request(MessagesIngress, **fields).annotations.thinking == level


@pytest.mark.parametrize(
    ("ingress_type", "fields", "message"),
    [
        (ChatIngress, {"messages": None}, "messages is required."),
        (ChatIngress, {"messages": [*HELLO, {"role": "robot"}]}, "messages[1].role must be one of system, developer,"),
        (
            ChatIngress,
            {"messages": build_user_messages({"type": "text", "text": 1})},
            "messages[0].content[0].text must be a str",
        ),
        (
            ChatIngress,
            {"messages": build_user_messages({"type": "image_url", "image_url": {"url": "cat.png"}})},
            "messages[0].content[0].image_url.url must be an http or https URL",
        ),
        (ChatIngress, {"max_tokens": 0}, "max_tokens must be an integer from 1 to"),
        (
            ChatIngress,
            {"messages": build_user_messages(*[{}] * 200_000)},
            "messages[0].content exceeds the request limit of 200,000",
        ),
        (ChatIngress, {"n": 129}, "n may be at most 128."),
        (MessagesIngress, {"tools": [{"name": "f"}]}, "tools[0].input_schema is required."),
        (
            MessagesIngress,
            {"messages": build_user_messages({"type": "tool_use"})},
            "messages[0].content[0] is a tool_use block",
        ),
        (MessagesIngress, {"fallbacks": [{"model": "other"}]}, "fallbacks is not supported"),
        (ResponsesIngress, {"background": True}, "background is not supported"),
        (ResponsesIngress, {"text": {"format": {"type": "json_schema"}}}, "text.format.schema is required."),
        (EmbeddingsIngress, {"input": ["a", ""]}, "input must be a text or a list of tokens"),
    ],
)
def test_validation_error_names_the_field_path(ingress_type, fields, message):
    with pytest.raises(ValidationError) as raised:
        decode_request(ingress_type, **fields)
    assert str(raised.value.to_steproute_error()).startswith(message)


@pytest.mark.parametrize("depth", [MAX_NESTING + 1, 300])
def test_nesting_is_bounded(depth):
    assert decode_request(
        MessagesIngress, tools=[{"name": "f", "input_schema": build_nested_object(MAX_NESTING)}]
    ).prompt.tools
    with pytest.raises(ValidationError, match="nests more than 64"):
        decode_request(MessagesIngress, tools=[{"name": "f", "input_schema": build_nested_object(depth)}])


@pytest.mark.parametrize("ingress_type", FULL_BODIES)
def test_any_value_at_any_path_is_decoded_or_rejected(ingress_type):
    for index in range(len(list_locations(FULL_BODIES[ingress_type]))):
        for value in (None, True, -1, 2**64 - 1, 1e300, "", "x", [], [[]], [{}], {}, build_nested_object(260)):
            body = json.loads(json.dumps(FULL_BODIES[ingress_type]))
            container, key = list_locations(body)[index]
            container[key] = value
            with suppress(ValidationError):
                assert ingress_type(body, {}).prompt.native.format == ingress_type.format


@pytest.mark.parametrize("ingress_type", FULL_BODIES)
@settings(max_examples=settings().max_examples * 2)
@given(data=st.data())
def test_mutated_body_is_decoded_or_rejected(ingress_type, data):
    with suppress(ValidationError):
        assert (
            ingress_type(data.draw(mutate_body(FULL_BODIES[ingress_type])), {}).prompt.native.format
            == ingress_type.format
        )
