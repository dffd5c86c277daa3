"""`POST /v1/embeddings`."""

import orjson

from steproute.common.v1 import conversation_pb2 as pb
from steproute.common.v1.routing_pb2 import Routing
from steproute_services.common.ids import MAX_ID_LENGTH
from steproute_services.wire.ingress.base import Ingress
from steproute_services.wire.ingress.errors import encode_openai_error
from steproute_services.wire.ingress.fields import (
    UnsupportedFieldError,
    ValidationError,
    lookup_choice,
    pop_optional,
    pop_positive_integer,
    serialize_unknown_fields,
)
from steproute_services.wire.ingress.stream import StreamEncoder
from steproute_services.wire.json_values import Json, dump_json

MAX_INPUTS = 2048


class EmbeddingsIngress(Ingress):
    name = "embeddings"
    format = pb.WIRE_FORMAT_EMBEDDINGS
    path = "/v1/embeddings"
    encode_error = staticmethod(encode_openai_error)

    def encode_response(self, answer: pb.Answer, routing: Routing) -> Json:
        tokens = routing.usage.input_tokens
        return {
            "id": routing.call_id,
            "object": "list",
            "data": orjson.Fragment(answer.parts[0].native_block.json),
            "model": routing.model,
            "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        }

    def create_stream_encoder(self, routing: Routing) -> StreamEncoder:
        raise AssertionError("`_read_request` rejects streamed requests")

    def _read_request(self, fields: Json) -> None:
        if self.streaming:
            raise UnsupportedFieldError("is not supported for embeddings", "stream")
        if not self.request.model:
            raise ValidationError("is required: vectors from different models cannot be compared", "model")
        input_field = fields.pop("input", None)
        inputs = input_field if type(input_field) is list and not _is_token_list(input_field) else [input_field]
        if not 1 <= len(inputs) <= MAX_INPUTS:
            raise ValidationError(f"must hold from 1 to {MAX_INPUTS:,} inputs", "input")
        for item in inputs:
            if type(item) is str and item:
                self.prompt.messages.add(role=pb.ROLE_USER, text=item)
            elif _is_token_list(item):
                block = pb.NativeBlock(format=self.format, json=dump_json(item))
                self.prompt.messages.add(role=pb.ROLE_USER).parts.add(native_block=block)
            else:
                raise ValidationError(
                    "must be a text or a list of tokens, or a list of either, and none may be empty", "input"
                )
        if user := pop_optional(fields, "user", str):
            self.request.annotations.user = user[:MAX_ID_LENGTH]
        if (encoding := fields.get("encoding_format")) is not None:
            lookup_choice(encoding, dict.fromkeys(("float", "base64")), "encoding_format")
        fields["dimensions"] = pop_positive_integer(fields, "dimensions")

    def _pass_through(self, fields: Json) -> None:
        """Pass `fields` through without calling `require_format`, because the model is always pinned."""
        self.prompt.native.fields_json = serialize_unknown_fields(fields)


def _is_token_list(value: object) -> bool:
    return type(value) is list and set(map(type, value)) == {int}
