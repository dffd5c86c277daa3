"""An httpx transport on pyqwest, which takes a fraction of the CPU of httpx's own."""

import re
from collections.abc import AsyncIterator
from functools import lru_cache

import httpx
import pyqwest

CONNECT_TIMEOUT_SECONDS = 5.0
# Converting every header would cost more than the rest of the response.
ERROR_HEADERS = ("retry-after", "retry-after-ms", "x-should-retry", "x-amzn-errortype")


class PyqwestTransport(httpx.AsyncBaseTransport):
    """Cancelling a request, or closing its response, closes it at the provider too."""

    def __init__(self) -> None:
        self._transport = pyqwest.HTTPTransport(
            connect_timeout=CONNECT_TIMEOUT_SECONDS,
            tls_include_system_certs=True,
            use_system_dns=True,
            # A redirect would carry the credential to another host.
            follow_redirects=False,
            enable_otel=False,
        )

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url, headers = str(request.url), _convert_headers(tuple(request.headers.raw))
        content = b"".join(request.stream)  # type: ignore[arg-type]
        try:
            response = await self._transport.execute(pyqwest.Request(request.method, url, headers, content))
        except ConnectionError as error:
            raise httpx.ConnectError(_describe_error(error)) from None
        except Exception as error:
            raise httpx.ReadError(_describe_error(error)) from None
        status, response_headers = response.status, response.headers
        if status == 200:
            converted_headers = _build_content_type_headers(response_headers.get("content-type", ""))
        else:
            converted_headers = httpx.Headers(
                {name.encode(): value.encode() for name in ERROR_HEADERS if (value := response_headers.get(name))}
            )
        return httpx.Response(
            status,
            headers=converted_headers,
            stream=_ResponseStream(response, int(response_headers.get("content-length") or -1)),
        )

    async def aclose(self) -> None:
        await self._transport.aclose()


class _ResponseStream(httpx.AsyncByteStream):
    def __init__(self, response: pyqwest.Response, length: int) -> None:
        self._response = response
        self._remaining_bytes = length

    def __aiter__(self) -> AsyncIterator[bytes]:
        self._chunks = aiter(self._response.content)
        return self

    async def __anext__(self) -> bytes:
        # Counting bytes avoids a round trip to the I/O thread just to detect the end.
        if self._remaining_bytes == 0:
            raise StopAsyncIteration
        try:
            chunk = bytes(await anext(self._chunks))
        except StopAsyncIteration:
            self._remaining_bytes = 0
            raise
        except Exception as error:
            raise httpx.ReadError(_describe_error(error)) from None
        self._remaining_bytes -= len(chunk)
        return chunk

    async def aclose(self) -> None:
        if self._remaining_bytes:
            await self._response.aclose()


def _describe_error(error: Exception) -> str:
    """Return the message of `error` without the provider's URL, which callers must not see."""
    return re.sub(r" for url \(\S*\)", "", str(error)) or type(error).__name__


@lru_cache(64)
def _build_content_type_headers(value: str) -> httpx.Headers:
    return httpx.Headers({b"content-type": value.encode()})


@lru_cache(1024)
def _convert_headers(headers: tuple[tuple[bytes, bytes], ...]) -> pyqwest.Headers:
    return pyqwest.Headers([(name.decode(), value.decode()) for name, value in headers])
