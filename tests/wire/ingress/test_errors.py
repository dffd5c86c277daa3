"""Error bodies depend on an error's fields, not on the wording of its message."""

import pytest

from steproute.common.v1 import errors_pb2 as pb
from steproute_services.common.errors import SteprouteError
from steproute_services.wire.ingress.errors import encode_anthropic_error
from steproute_services.wire.ingress.fields import ValidationError
from steproute_services.wire.messages.ingress_request import MessagesIngress

THREAD_DETAILS = {"error_code": "thread_unsupported_request"}


@pytest.mark.parametrize(
    ("fields", "field_path", "expected_details"),
    [
        ({"thread": {"id": "t"}}, "thread", THREAD_DETAILS),
        ({"fallbacks": [{"model": "other"}]}, "fallbacks", None),
        ({"messages": [{"role": "robot"}]}, "messages[0].role", None),
    ],
)
def test_validation_error_has_field_path_and_only_thread_has_error_code(fields, field_path, expected_details):
    with pytest.raises(ValidationError) as raised:
        MessagesIngress({"messages": []} | fields, {})
    error = raised.value.to_steproute_error()
    assert error.field_path == field_path
    assert encode_anthropic_error(error, "call_1")["error"].get("details") == expected_details


@pytest.mark.parametrize(
    ("message", "field_path", "expected_details"),
    [("Reworded.", "thread", THREAD_DETAILS), ("thread is not supported by the provider.", "", None)],
)
def test_thread_error_code_does_not_depend_on_message(message, field_path, expected_details):
    error = SteprouteError(pb.ERROR_REASON_UNSUPPORTED_FEATURE, message, field_path=field_path)
    assert encode_anthropic_error(error, "call_1")["error"].get("details") == expected_details


@pytest.mark.parametrize("message", ["9 tokens > 8 maximum", "prompt is too long: 9 tokens > 8 maximum"])
def test_context_error_has_anthropic_phrase_exactly_once(message):
    error = SteprouteError(pb.ERROR_REASON_CONTEXT_TOO_LONG, message)
    assert encode_anthropic_error(error, "call_1")["error"]["message"] == "prompt is too long: 9 tokens > 8 maximum"
