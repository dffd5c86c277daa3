"""Embedding requests and responses. The completion is one native block that holds OpenAI's `data` list."""

import base64
import struct
from typing import Any

import orjson

from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.common.conversation import get_text
from steproute_services.common.errors import build_invalid_request_error
from steproute_services.wire.egress.errors import ErrorCause, ProviderError, parse_in_band_error
from steproute_services.wire.egress.response import ResponseDecoder
from steproute_services.wire.egress.state import TranslationState
from steproute_services.wire.gemini.egress_request import build_resource_name
from steproute_services.wire.json_values import Json, dump_json, parse_json_object

MAX_GEMINI_INPUTS = 100


def encode_openai_request(state: TranslationState) -> Json:
    return state.finalize_body({"model": state.request.upstream_id, "input": _extract_inputs(state)})


def encode_gemini_request(state: TranslationState) -> Json:
    inputs, options = _extract_inputs(state), _parse_options(state)
    if not all(isinstance(value, str) for value in inputs):
        raise state.build_unsupported_error("lists of tokens; send text")
    if len(inputs) > MAX_GEMINI_INPUTS:
        raise state.build_unsupported_error(f"more than {MAX_GEMINI_INPUTS} inputs in one call")
    if unknown := options.keys() - {"dimensions", "encoding_format"}:
        raise state.build_unsupported_error(", ".join(sorted(unknown)))
    common = {"model": build_resource_name(state.request.upstream_id)}
    if "dimensions" in options:
        common["outputDimensionality"] = options["dimensions"]
    return {"requests": [common | {"content": {"parts": [{"text": text}]}} for text in inputs]}


class EmbeddingsDecoder(ResponseDecoder):
    def decode_event(self, event: Json) -> None:
        raise ProviderError(ErrorCause.BAD_RESPONSE, "the provider streamed its embeddings")

    def _emit_vectors(self, vectors: list[Any]) -> None:
        if len(vectors) != len(self.state.request.messages):
            raise ProviderError(
                ErrorCause.BAD_RESPONSE,
                f"the provider returned {len(vectors)} vectors for {len(self.state.request.messages)} inputs",
            )
        # Gemini, and some compatible servers, return floats whatever the requested encoding.
        if _parse_options(self.state).get("encoding_format") == "base64":
            vectors = [vector if isinstance(vector, str) else _encode_base64_vector(vector) for vector in vectors]
        data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(vectors)]
        self.add_native_block(dump_json(data))
        self.end_response(pb.FINISH_REASON_STOP)


class OpenAIEmbeddingsDecoder(EmbeddingsDecoder):
    def decode_body(self, body: Json) -> None:
        if error := body.get("error"):
            raise parse_in_band_error(error)
        self.upstream_model = body.get("model") or ""
        self.usage.input_tokens = (body.get("usage") or {}).get("prompt_tokens") or 0
        self.is_usage_final = bool(self.usage.input_tokens)
        self._emit_vectors(
            [entry["embedding"] for entry in sorted(body["data"], key=lambda entry: entry.get("index", 0))]
        )


class GeminiEmbeddingsDecoder(EmbeddingsDecoder):
    def decode_body(self, body: Json) -> None:
        self.usage.input_tokens = (body.get("usageMetadata") or {}).get("promptTokenCount") or 0
        self.is_usage_final = bool(self.usage.input_tokens)
        self._emit_vectors([entry["values"] for entry in body["embeddings"]])


def _extract_inputs(state: TranslationState) -> list[Any]:
    """Return each message as a text or a list of tokens. Raise INVALID_REQUEST for a request for a completion."""
    if not state.is_same_format or state.request.is_streamed:
        raise build_invalid_request_error(
            f"{state.request.upstream_id} is an embedding model; call it at /v1/embeddings."
        )
    try:
        return [
            get_text(message) or orjson.loads(message.parts[0].native_block.json) for message in state.request.messages
        ]
    except IndexError, orjson.JSONDecodeError:
        raise build_invalid_request_error("Each input must be a text or a list of tokens.") from None


def _parse_options(state: TranslationState) -> Json:
    return parse_json_object(state.request.prompt.native.fields_json or "{}", "native.fields_json")


def _encode_base64_vector(vector: list[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *map(float, vector))).decode()
