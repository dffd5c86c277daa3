"""Outcomes that depend on a field's value or on streaming, which the field tables do not cover."""

import orjson
import pytest

from steproute.common.v1.routing_pb2 import Routing
from steproute.router.v1.router_pb2 import RouteStreamResponse
from tests.wire.fields.samples import BASE_REQUESTS, BASE_RESPONSES, QUESTION
from tests.wire.fields.translation import create_decoder, decode_request, translate_request, translate_response
from tests.wire.ingress.samples import PIXEL_URL

CONTAINER = {"id": "container_1", "expires_at": "2027-01-01T00:00:00Z"}
APPLIED_EDITS = {"applied_edits": [{"type": "clear_thinking_20251015", "cleared_input_tokens": 9}]}


@pytest.mark.parametrize(
    ("ingress_name", "fields"),
    [
        ("messages", {"inference_geo": "global"}),
        ("messages", {"billing_policy": {"type": "billing_policy", "bill_to": "self"}}),
        ("messages", {"resumption": {"type": "disabled"}}),
        ("messages", {"context_management": {}}),
        ("responses", {"reasoning": {"mode": "standard"}}),
    ],
)
def test_value_that_requests_nothing_excludes_no_format(ingress_name, fields):
    assert translate_request(ingress_name, BASE_REQUESTS[ingress_name] | fields, "gemini").failure is None


@pytest.mark.parametrize("content_fields", [{}, {"content": []}])
def test_system_message_with_only_settings_is_sent_or_noted(content_fields):
    settings = {"role": "system", "output_config": {"effort": "low"}}
    body = {"messages": [QUESTION, settings | content_fields]}
    assert translate_request("messages", body, "messages").output["body"]["messages"][-1] == settings | {"content": []}
    for format_name in ("chat", "responses", "gemini", "converse"):
        (note,) = translate_request("messages", body, format_name).notes
        assert "left out output_config" in note


@pytest.mark.parametrize("format_name", ["chat", "responses", "gemini", "converse"])
def test_direct_caller_gets_no_note(format_name):
    call = {"type": "tool_use", "id": "a", "name": "weather", "input": {}, "caller": {"type": "direct"}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": "Snow"}
    messages = [QUESTION, {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    assert translate_request("messages", BASE_REQUESTS["messages"] | {"messages": messages}, format_name).notes == ()


def test_dropped_fields_share_one_note():
    image = {"type": "image_url", "image_url": {"url": PIXEL_URL, "detail": "low"}}
    body = {"seed": 1, "messages": [{"role": "user", "name": "ann", "content": [image, image]}]}
    assert translate_request("chat", body, "gemini").notes == (
        "model: left out detail, name, seed, which its format does not support",
    )


def test_empty_response_fields_get_no_note():
    fields = {"container": None, "context_management": {"applied_edits": []}, "stop_details": {"type": "end_turn"}}
    assert translate_response("messages", BASE_RESPONSES["messages"] | fields, "chat").notes == ()


def test_response_fields_are_not_content():
    body = BASE_RESPONSES["messages"] | {"container": CONTAINER}
    output = translate_response("messages", body, "messages").output
    assert (output["container"], output["content"]) == (CONTAINER, body["content"])


def test_streamed_response_fields_are_where_the_sdk_reads_them():
    ingress = decode_request("messages", BASE_REQUESTS["messages"])
    decoder, encoder = create_decoder(ingress, "messages"), ingress.create_stream_encoder(Routing())
    for event in (
        {"type": "message_start", "message": {"container": None}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "Snow"}},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn", "container": CONTAINER},
            "context_management": APPLIED_EDITS,
        },
        {"type": "message_stop"},
    ):
        decoder.decode_event(event)
    stream = encoder.encode_deltas(decoder.deltas, is_last=True)
    stream += encoder.encode_end(RouteStreamResponse(finish_reason=decoder.finish_reason), {})
    events = [orjson.loads(line[6:]) for line in stream.splitlines() if line.startswith(b"data: ")]
    assert [event["content_block"]["type"] for event in events if "content_block" in event] == ["text"]
    assert (events[-2]["delta"]["container"], events[-2]["context_management"]) == (CONTAINER, APPLIED_EDITS)
