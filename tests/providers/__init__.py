"""Loopback providers that reject what the real ones are known to reject, and return scripted responses.

    async with run_provider("anthropic") as server:  # or any of KINDS and CLOUD_KINDS
        server.build_config("claude")  # its entry under `providers`
        server.enqueue(ErrorResponse(529), Completion("Hi", calls=[FunctionCall("search", {"q": "x"})]))
        server.respond = lambda request: Completion(request.model)  # used when the queue is empty
        server.requests[-1].body

Requests and responses are validated against the official SDKs' types. Leaving the block fails the test if a request
was rejected, unless the test has cleared `server.rejections`.
"""

from tests.providers.script import Completion, ErrorResponse, FunctionCall, Hang, RawResponse, TokenUsage
from tests.providers.server import CLOUD_KINDS, KINDS, FakeProvider, run_provider

__all__ = [
    "CLOUD_KINDS",
    "KINDS",
    "Completion",
    "ErrorResponse",
    "FakeProvider",
    "FunctionCall",
    "Hang",
    "RawResponse",
    "TokenUsage",
    "run_provider",
]
