"""A gRPC caller writes `Prompt.native` itself, so no ingress has validated its fields or listed its features."""

import json

import pytest

from steproute.common.v1 import conversation_pb2 as pb
from tests.harness.adapter import build_user_message


@pytest.mark.parametrize(
    ("fields", "expected_fields"),
    [({"n": 3}, {"n": 3}), ({"n": 1000}, {"n": 128}), ({"n": "50"}, {"n": 1}), ({"best_of": 5}, {"best_of": None})],
)
async def test_capped_call_requests_only_the_reserved_choices(adapter, monkeypatch, fields, expected_fields):
    monkeypatch.setattr("tests.providers.chat.validate_request", lambda request: None)
    server = await adapter.serve_provider("openai-compatible")
    native = pb.Native(format=pb.WIRE_FORMAT_CHAT, fields_json=json.dumps(fields))
    await adapter.dispatch(pb.Prompt(messages=[build_user_message("Hi")], native=native), server, single_charge=True)
    assert {name: server.requests[-1].body.get(name) for name in fields} == expected_fields
