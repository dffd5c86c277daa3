"""The ingress formats that the router serves."""

from collections.abc import Mapping

from steproute_services.wire.chat.ingress_request import ChatIngress
from steproute_services.wire.embeddings.ingress import EmbeddingsIngress
from steproute_services.wire.ingress.base import Ingress
from steproute_services.wire.ingress.errors import ErrorEncoder, encode_openai_error
from steproute_services.wire.messages.ingress_request import MessagesIngress
from steproute_services.wire.responses.ingress_request import ResponsesIngress

INGRESS_TYPES: tuple[type[Ingress], ...] = (ChatIngress, MessagesIngress, ResponsesIngress, EmbeddingsIngress)


def select_error_encoder(path: str, headers: Mapping[str, str]) -> ErrorEncoder:
    """Return the encoder of the ingress whose `sdk_header` is in `headers`, else by `path` prefix, else OpenAI's."""
    for ingress_type in INGRESS_TYPES:
        if ingress_type.sdk_header and ingress_type.sdk_header in headers:
            return ingress_type.encode_error
    for ingress_type in INGRESS_TYPES:
        if path.startswith(ingress_type.path):
            return ingress_type.encode_error
    return encode_openai_error
