"""One attempt: encoding a request for one model, sending it and decoding the response."""

import httpx
import orjson

from steproute.adapter.v1.adapter_pb2 import DispatchRequest
from steproute.common.v1.conversation_pb2 import Message
from steproute.common.v1.routing_pb2 import PURPOSE_CLASSIFICATION, PURPOSE_JUDGE, Target
from steproute_services.adapter.endpoints import Endpoint
from steproute_services.adapter.provider_call import JSON_SHAPE_ERRORS, ProviderCall, build_malformed_error
from steproute_services.common.deployments import get_base_model
from steproute_services.common.errors import build_invalid_request_error
from steproute_services.common.model_names import is_release_of
from steproute_services.providers.families import get_model_family
from steproute_services.providers.spec import StreamParser
from steproute_services.wire.egress.errors import ErrorCause, ProviderError
from steproute_services.wire.egress.request import ProviderRequest
from steproute_services.wire.egress.state import TranslationState
from steproute_services.wire.json_values import Json

# More than any model has output tokens.
MAX_DELTAS = 500_000
ONE_OFF_PURPOSES = (PURPOSE_CLASSIFICATION, PURPOSE_JUDGE)
FORWARDED_HEADERS = frozenset({"anthropic-beta", "anthropic-version", "openai-beta"})


def build_provider_request(
    request: DispatchRequest,
    target: Target,
    endpoint: Endpoint,
    messages: list[Message],
    thinking_budget: str | None,
    *,
    is_streamed: bool,
) -> ProviderRequest:
    """Return the request for `endpoint`, with the lower of the prompt's and the target's output limits."""
    prompt, upstream_id = request.prompt, endpoint.upstream_id
    # A cloud has its own ids and deployment names.
    if request.release and not endpoint.connection.spec.cloud and is_release_of(request.release, upstream_id):
        upstream_id = request.release
    return ProviderRequest(
        prompt,
        messages,
        endpoint.format,
        upstream_id,
        endpoint.quirks,
        thinking_budget=thinking_budget,
        output_limit=min(filter(None, (prompt.max_output_tokens, target.max_output_tokens)), default=0),
        model_output_limit=endpoint.model.max_output_tokens,
        is_streamed=is_streamed,
        is_one_off=request.purpose in ONE_OFF_PURPOSES,
        is_capped=request.single_charge,
        context_window=endpoint.model.context_window,
        estimated_input_tokens=request.input_tokens,
        billing_header=request.billing_header,
    )


class ProviderAttempt:
    def __init__(self, transport: httpx.AsyncBaseTransport, endpoint: Endpoint, request: ProviderRequest) -> None:
        """Encode `request`. Raise `SteprouteError` if the endpoint's format cannot express it."""
        state, spec = TranslationState(request), endpoint.connection.spec
        if endpoint.codec is None:
            raise state.build_unsupported_error("embeddings")
        try:
            body = endpoint.codec.encode_request(state)
            if request.cache_affinity_key:
                body.setdefault("prompt_cache_key", request.cache_affinity_key)
            if request.billing_header:
                _restore_billing_header(state, endpoint, body)
            if spec.adapt_body:
                spec.adapt_body(state, body)
            self._content = orjson.dumps(body)
        except orjson.JSONEncodeError:
            raise build_invalid_request_error("The request's JSON is nested too deeply.") from None
        except JSON_SHAPE_ERRORS as error:
            raise build_invalid_request_error(f"A field of the request has the wrong shape: {error!r:.200}.") from None
        self._url = endpoint.stream_url if request.is_streamed else endpoint.url
        self._headers = endpoint.connection.headers
        if state.headers:
            self._headers = self._headers.copy()
            self._headers.update({name: _validate_header(name, value) for name, value in state.headers.items()})
        self.state = state
        self.decoder = endpoint.codec.create_decoder(state)
        self.call = ProviderCall(transport, endpoint.connection)
        self._create_stream_parser = spec.create_stream_parser
        self._stream_parser: StreamParser

    async def send_request(self) -> None:
        """Send the request, and decode the complete response or, for a stream, up to its first content."""
        call, decoder = self.call, self.decoder
        await call.send_request("POST", self._url, self._headers, self._content)
        self._content = b""
        if self.state.request.is_streamed and not call.is_json:
            self._stream_parser = self._create_stream_parser()
            while not (decoder.has_visible_content or decoder.has_ended):
                await self.read_chunk()
            return
        body = await call.read_body()
        try:
            decoder.decode_body(orjson.loads(body))
        except JSON_SHAPE_ERRORS as error:
            raise build_malformed_error(error) from None

    async def read_chunk(self) -> None:
        """Wait for the stream's next chunk and decode it."""
        decoder = self.decoder
        chunk = await self.call.read_chunk()
        try:
            for data in self._stream_parser.flush() if chunk is None else self._stream_parser.feed(chunk):
                decoder.decode_event_data(data)
                if decoder.has_ended:
                    break
            if chunk is None and not decoder.has_ended:
                decoder.handle_stream_end()
        except JSON_SHAPE_ERRORS as error:
            raise build_malformed_error(error) from None
        finally:
            decoder.flush_text()
        if len(decoder.deltas) > MAX_DELTAS:
            raise ProviderError(ErrorCause.BAD_RESPONSE, f"the provider's stream exceeded {MAX_DELTAS:,} deltas")


def _restore_billing_header(state: TranslationState, endpoint: Endpoint, body: Json) -> None:
    """Send the header to Claude at Anthropic's API, which excludes it from the prompt if it is the first block."""
    if endpoint.connection.spec.maker == get_model_family(get_base_model(endpoint.model)).maker == "anthropic":
        body["system"] = [{"type": "text", "text": state.request.billing_header}, *body.get("system", ())]
    else:
        state.add_note("left out the system prompt's billing header, which only Anthropic reads")


def _validate_header(name: str, value: str) -> str:
    """Return `value`, or raise INVALID_REQUEST if the header `name` may not be forwarded with it."""
    if name.lower() not in FORWARDED_HEADERS or not (value.isascii() and value.isprintable()):
        raise build_invalid_request_error(f"The header {name[:80]!r} cannot be passed to a provider.")
    return value
