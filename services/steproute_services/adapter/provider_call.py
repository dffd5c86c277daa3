"""An HTTP request to a provider, with a size limit on its response."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import cast

import httpx
import orjson

from steproute_services.adapter.auth.credentials import Credential
from steproute_services.adapter.connection import ProviderConnection
from steproute_services.wire.egress.errors import ErrorCause, ProviderError, parse_error_response

MAX_RESPONSE_BYTES = 64 * 1024 * 1024
MAX_ERROR_BYTES = 64 * 1024
# A proxy stopped waiting, and the model behind it may still be generating.
GATEWAY_TIMEOUT_STATUSES = (504, 524)
# What reading JSON of the wrong shape raises.
JSON_SHAPE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)


class MalformedResponseError(ProviderError):
    """The response could not be parsed, as opposed to one that states its own failure."""


class ProviderCall:
    """One HTTP exchange. Its methods raise `ProviderError` for every failure."""

    def __init__(self, transport: httpx.AsyncBaseTransport, connection: ProviderConnection) -> None:
        self._connection = connection
        self.status = 0
        self._was_sent = False
        self._transport = transport
        self._stream: httpx.AsyncByteStream | None = None
        self._headers: httpx.Headers
        self._chunks: AsyncIterator[bytes]
        self._received_bytes = 0

    async def send_request(self, method: str, url: httpx.URL, headers: httpx.Headers, content: bytes = b"") -> None:
        """Send the request and wait for the response headers. Raise `ProviderError` unless the status is 200."""
        if not (identity := self._connection.identity):
            return await self._send_once(method, url, headers, content, self._connection.signer)
        credential = await identity.get_credential()
        try:
            await self._send_once(method, url, headers, content, credential)
        except ProviderError as error:
            # A token can be revoked, or expire early by the provider's clock.
            if error.cause is not ErrorCause.BAD_CREDENTIAL or not identity.discard_credential(credential):
                raise
            await self.close()
            credential = await identity.get_credential()
            await self._send_once(method, url, headers, content, credential)

    async def _send_once(
        self, method: str, url: httpx.URL, headers: httpx.Headers, content: bytes, credential: Credential | None
    ) -> None:
        cloud = self._connection.spec.cloud
        self.status, self._was_sent = 0, True
        try:
            request = httpx.Request(method, url, headers=headers, stream=httpx.ByteStream(content))
            if credential:
                request.headers.update(credential.build_headers(method, url, content))
            response = await self._transport.handle_async_request(request)
        except httpx.TransportError as error:
            self._was_sent = not isinstance(error, httpx.ConnectError)
            remedy = f" ({cloud.unreachable_remedy})" if cloud and not self._was_sent else ""
            raise ProviderError(ErrorCause.UNAVAILABLE, f"the provider could not be reached{remedy}: {error}") from None
        self.status = response.status_code
        self._stream = cast(httpx.AsyncByteStream, response.stream)
        self._chunks = aiter(self._stream)
        if self.status != 200:
            body = bytearray()
            with suppress(ProviderError):
                while len(body) < MAX_ERROR_BYTES and (chunk := await self.read_chunk()) is not None:
                    body += chunk
            parse_error = cloud.parse_error if cloud else parse_error_response
            raise parse_error(self.status, response.headers, bytes(body))
        self._headers = response.headers

    def may_be_billed(self, error: ProviderError) -> bool:
        """Return whether the provider may have generated output for a request that failed with `error`."""
        if self.status in GATEWAY_TIMEOUT_STATUSES:
            return True
        return self._was_sent and self.status in (0, 200) and not error.is_in_band

    @property
    def is_json(self) -> bool:
        return str(self._headers.get("content-type")).startswith("application/json")

    async def read_chunk(self) -> bytes | None:
        """Return the next chunk of the response body; None at its end."""
        try:
            chunk = await anext(self._chunks)
        except StopAsyncIteration:
            return None
        except httpx.TransportError as error:
            raise ProviderError(ErrorCause.UNAVAILABLE, f"the provider's response was interrupted: {error}") from None
        self._received_bytes += len(chunk)
        if self._received_bytes > MAX_RESPONSE_BYTES:
            raise ProviderError(
                ErrorCause.BAD_RESPONSE, f"the provider's response exceeded {MAX_RESPONSE_BYTES >> 20} MB"
            )
        return chunk

    async def read_body(self) -> bytes:
        chunks = []
        while (chunk := await self.read_chunk()) is not None:
            chunks.append(chunk)
        return b"".join(chunks)

    async def close(self) -> None:
        if stream := self._stream:
            self._stream = None
            await stream.aclose()


def build_malformed_error(error: Exception) -> ProviderError:
    detail = f" ({type(error).__name__}: {error})"
    if isinstance(error, orjson.JSONDecodeError):
        return MalformedResponseError(ErrorCause.BAD_RESPONSE, f"the response is not JSON{detail}")
    return MalformedResponseError(
        ErrorCause.BAD_RESPONSE, "the response is not in the provider's format", provider_detail=detail
    )
