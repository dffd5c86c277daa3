"""Selection of the error format from a request's path and headers."""

import pytest

from steproute_services.router.http.ingresses import select_error_encoder
from steproute_services.wire.ingress.errors import encode_anthropic_error, encode_openai_error

ANTHROPIC_HEADERS = {"anthropic-version": "2023-06-01"}


@pytest.mark.parametrize(
    ("path", "headers", "expected_encoder"),
    [
        ("/v1/chat/completions", {}, encode_openai_error),
        ("/v1/chat/completions", ANTHROPIC_HEADERS, encode_anthropic_error),
        ("/v1/responses", {}, encode_openai_error),
        ("/v1/embeddings", {}, encode_openai_error),
        ("/v1/messages", {}, encode_anthropic_error),
        ("/v1/messages/batches", {}, encode_anthropic_error),
        ("/v1/models", {}, encode_openai_error),
        ("/v1/models", ANTHROPIC_HEADERS, encode_anthropic_error),
    ],
)
def test_sdk_header_takes_precedence_over_path(path, headers, expected_encoder):
    assert select_error_encoder(path, headers) is expected_encoder
