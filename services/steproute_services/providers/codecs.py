"""The request encoder and response decoder of each wire format."""

from collections.abc import Callable
from typing import NamedTuple

from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.wire.chat import egress_request as chat
from steproute_services.wire.chat.egress_response import ChatDecoder
from steproute_services.wire.converse import egress_request as converse
from steproute_services.wire.converse.egress_response import ConverseDecoder
from steproute_services.wire.egress.response import ResponseDecoder
from steproute_services.wire.egress.state import TranslationState
from steproute_services.wire.embeddings import egress as embeddings
from steproute_services.wire.gemini import egress_request as gemini
from steproute_services.wire.gemini.egress_response import GeminiDecoder
from steproute_services.wire.json_values import Json
from steproute_services.wire.messages import egress_request as messages
from steproute_services.wire.messages.egress_response import MessagesDecoder
from steproute_services.wire.responses import egress_request as responses
from steproute_services.wire.responses.egress_response import ResponsesDecoder


class Codec(NamedTuple):
    encode_request: Callable[[TranslationState], Json]
    create_decoder: Callable[[TranslationState], ResponseDecoder]


COMPLETION_CODECS = {
    pb.WIRE_FORMAT_CHAT: Codec(chat.encode_request, ChatDecoder),
    pb.WIRE_FORMAT_RESPONSES: Codec(responses.encode_request, ResponsesDecoder),
    pb.WIRE_FORMAT_MESSAGES: Codec(messages.encode_request, MessagesDecoder),
    pb.WIRE_FORMAT_GEMINI: Codec(gemini.encode_request, GeminiDecoder),
    pb.WIRE_FORMAT_CONVERSE: Codec(converse.encode_request, ConverseDecoder),
}
_OPENAI_EMBEDDINGS = Codec(embeddings.encode_openai_request, embeddings.OpenAIEmbeddingsDecoder)
# By the provider's completion format.
EMBEDDING_CODECS = {
    pb.WIRE_FORMAT_CHAT: _OPENAI_EMBEDDINGS,
    pb.WIRE_FORMAT_RESPONSES: _OPENAI_EMBEDDINGS,
    pb.WIRE_FORMAT_GEMINI: Codec(embeddings.encode_gemini_request, embeddings.GeminiEmbeddingsDecoder),
}
