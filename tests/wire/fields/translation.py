"""Runs a body through the real translation, and derives a field's outcome from what the field changes."""

from dataclasses import replace
from typing import NamedTuple

import orjson

from steproute.common.v1 import conversation_pb2 as pb
from steproute.common.v1 import labels_pb2
from steproute.common.v1.errors_pb2 import ERROR_REASON_UNSUPPORTED_FEATURE
from steproute.common.v1.routing_pb2 import Routing
from steproute_services.common.errors import SteprouteError
from steproute_services.providers.codecs import COMPLETION_CODECS
from steproute_services.wire.chat.ingress_request import ChatIngress
from steproute_services.wire.egress.errors import ProviderError
from steproute_services.wire.egress.quirks import THINKING_BUDGETS, Quirks
from steproute_services.wire.egress.request import ProviderRequest
from steproute_services.wire.egress.state import TranslationState
from steproute_services.wire.field_table import Outcome
from steproute_services.wire.ingress.fields import UnsupportedFieldError
from steproute_services.wire.messages.ingress_request import MessagesIngress
from steproute_services.wire.responses.ingress_request import ResponsesIngress
from tests.wire.fields.samples import BASE_REQUESTS, HEADER_NAMES

INGRESS_TYPES = {ingress_type.name: ingress_type for ingress_type in (ChatIngress, ResponsesIngress, MessagesIngress)}
PROVIDER_FORMATS = {
    pb.WireFormat.Name(wire_format).removeprefix("WIRE_FORMAT_").lower(): wire_format
    for wire_format in COMPLETION_CODECS
}
# A model that accepts everything in its format, so that an outcome depends on the format alone.
QUIRKS = Quirks(thinking={budget: budget for budget in THINKING_BUDGETS}, thinks_by_default=True)
STORED_RESPONSE_ATTRIBUTES = ("previous_response_id", "should_store", "item_references")


class Translation(NamedTuple):
    output: object = None
    """What the receiver gets."""
    internal_state: object = None
    """What Steproute acts on itself."""
    notes: tuple = ()
    failure: Outcome | None = None


def decode_request(ingress_name, body):
    body = orjson.loads(orjson.dumps(body))
    headers = {header: "".join(body.pop(name)) for name, header in HEADER_NAMES.items() if name in body}
    return INGRESS_TYPES[ingress_name](body, headers)


def create_state(ingress, format_name):
    thinking = ingress.request.annotations.thinking
    return TranslationState(
        ProviderRequest(
            ingress.prompt,
            ingress.prompt.messages[:],
            PROVIDER_FORMATS[format_name],
            "model",
            replace(QUIRKS, cache_markers=format_name == "messages"),
            thinking_budget=labels_pb2.Thinking.Name(thinking).removeprefix("THINKING_").lower() if thinking else None,
            output_limit=ingress.prompt.max_output_tokens,
            is_streamed=ingress.streaming,
        )
    )


def translate_request(ingress_name, body, format_name):
    try:
        ingress = decode_request(ingress_name, body)
        state = create_state(ingress, format_name)
        provider_body = COMPLETION_CODECS[state.request.format].encode_request(state)
    except UnsupportedFieldError:
        return Translation(failure=Outcome.REJECTED)
    except SteprouteError as error:
        if error.reason != ERROR_REASON_UNSUPPORTED_FEATURE:
            raise
        return Translation(failure=Outcome.EXCLUDED)
    internal_state = (
        ingress.request.model,
        ingress.request.annotations.user,
        ingress.prompt.tool_choice.single_call and format_name == "gemini",
        state.local_stop_sequences,
        getattr(ingress, "_include_usage", None),
        [getattr(ingress, name) for name in STORED_RESPONSE_ATTRIBUTES],
    )
    # Gemini and Converse select streaming in the URL.
    output = {"body": orjson.loads(orjson.dumps(provider_body)), "headers": state.headers, "url": ingress.streaming}
    return Translation(output, internal_state, tuple(state.notes))


def create_decoder(ingress, format_name):
    state = create_state(ingress, format_name)
    return COMPLETION_CODECS[state.request.format].create_decoder(state)


def translate_response(format_name, body, ingress_name):
    ingress = decode_request(ingress_name, BASE_REQUESTS[ingress_name])
    decoder = create_decoder(ingress, format_name)
    try:
        decoder.decode_body(orjson.loads(orjson.dumps(body)))
    except ProviderError as error:
        return Translation(str(error))
    except LookupError:  # the adapter treats it as a malformed response
        return Translation(failure=Outcome.REJECTED)
    answer = pb.Answer(
        parts=decoder.collect_parts(), finish_reason=decoder.finish_reason, stop_sequence=decoder.stop_sequence
    )
    output = orjson.loads(orjson.dumps(ingress.encode_response(answer, Routing(usage=decoder.usage))))
    output = {name: value for name, value in output.items() if not name.startswith("created")}
    reasoning = [part for part in decoder.collect_parts(include_hidden_state=True) if part.HasField("reasoning")]
    internal_state = (decoder.upstream_model, decoder.service_tier, decoder.stop_sequence, reasoning)
    return Translation(output, internal_state, tuple(decoder.state.notes))


def derive_outcome(before, after):
    """Return the outcome of the field that `after` adds. A field that is passed through counts as translated."""
    assert not before.failure, "the body without the field must be served"
    if after.failure:
        return after.failure
    if any("left out" in note or "not strict" in note for note in set(after.notes) - set(before.notes)):
        return Outcome.DROPPED
    if after.output != before.output:
        return Outcome.TRANSLATED
    return Outcome.IGNORED if after.internal_state == before.internal_state else Outcome.CONSUMED
