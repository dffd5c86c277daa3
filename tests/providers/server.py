"""The HTTP side of a loopback provider."""

import asyncio
import importlib
import traceback
from collections import deque
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlsplit

import h11
import orjson

from tests.providers.script import Completion, ErrorResponse, Hang, RawResponse
from tests.providers.strictness import RequestRejectedError

KINDS = ("openai-compatible", "openai", "anthropic", "gemini")
MODULES = dict(zip(KINDS, ("chat", "responses", "messages", "gemini"), strict=True))
CLOUD_KINDS = ("azure", "bedrock", "vertex")


@dataclass
class ReceivedRequest:
    method: str
    path: str
    query: dict
    headers: dict
    body: dict
    target: str = ""
    """The path and the query, as sent."""
    content: bytes = b""
    key: str = ""
    model: str = ""
    streamed: bool = False
    abandoned: bool = False
    """Whether the caller disconnected before the response ended."""


class FakeProvider:
    def __init__(self, kind, key):
        self.kind = kind
        self.key = key
        """The only accepted credential; `None` disables authentication."""
        self.url = ""
        self.requests = []
        self.rejections = []
        self.respond = lambda request: Completion()
        """May be a coroutine function."""
        self.catalogue = ["model-a", "model-b", "model-c"]
        self._queued_responses = deque()
        self._format_module = _import_format_module(MODULES.get(kind, kind))
        self.settings = getattr(self._format_module, "SETTINGS", {})
        """A cloud's `region` and `project`."""
        self._connections = set()

    def build_config(self, name, **fields):
        return {"name": name, "kind": self.kind, "base_url": self.url, **self.settings, **fields}

    def enqueue(self, *responses):
        self._queued_responses.extend(responses)

    def reset(self):
        self._queued_responses.clear()
        self.requests.clear()
        self.rejections.clear()

    async def _serve(self, reader, writer):
        self._connections.add(task := asyncio.current_task())
        connection = h11.Connection(h11.SERVER)
        try:
            while request := await _receive_request(connection, reader):
                response_task = asyncio.create_task(self._send_response(request, connection, writer))
                read_task = asyncio.create_task(_read_bytes(reader))
                try:
                    await asyncio.wait([response_task, read_task], return_when=asyncio.FIRST_COMPLETED)
                    if not (response_task.done() and response_task.result()):
                        request.abandoned = not response_task.done() or connection.our_state is h11.ERROR
                        return
                finally:
                    response_task.cancel()
                    if connection.our_state is not h11.DONE:
                        read_task.cancel()
                connection.start_next_cycle()
                connection.receive_data(await read_task)
        except ConnectionError, h11.RemoteProtocolError, asyncio.CancelledError:
            pass
        except Exception:
            self.rejections.append(traceback.format_exc())
        finally:
            self._connections.discard(task)
            writer.close()

    async def _send_response(self, request, connection, writer):
        """Send the response to `request`, and return whether the connection can be reused."""
        format_module = self._format_module
        if self.kind in CLOUD_KINDS:
            format_module = format_module.select_api(self, request)
        elif self.kind == "openai" and request.path.endswith("/chat/completions"):
            format_module = _import_format_module("chat")
        response = await self._select_response(format_module, request)
        event_delay, interruption = 0, None
        if isinstance(response, Hang):
            await asyncio.Future()
        if isinstance(response, Completion):
            await asyncio.sleep(response.delay)
            event_delay, interruption = response.pause, response.then
            response = await _render_completion(format_module, request, response)
        elif isinstance(response, ErrorResponse):
            response = _build_json_response(format_module.build_error(response), response.status, response.headers)
        has_fixed_body = isinstance(response.body, bytes)
        headers = response.headers | (
            {"content-length": str(len(response.body))} if has_fixed_body and not response.cut else {}
        )
        try:
            writer.write(connection.send(h11.Response(status_code=response.status, headers=list(headers.items()))))
            for chunk in [response.body] if has_fixed_body else response.body:
                writer.write(connection.send(h11.Data(data=chunk)))
                await writer.drain()
                if not has_fixed_body:
                    await asyncio.sleep(event_delay)
        except ConnectionError:
            connection.send_failed()
            return False
        if isinstance(interruption, Hang):
            await asyncio.Future()
        if not response.cut:
            writer.write(connection.send(h11.EndOfMessage()))
        return not response.cut

    async def _select_response(self, format_module, request):
        format_module.parse_metadata(request)
        self.requests.append(request)
        if self.key is not None and request.key != self.key:
            return format_module.build_invalid_key_error(request.key)
        if request.method == "GET" and not self._queued_responses:
            return _build_json_response(format_module.build_model_list(request, self.catalogue))
        try:
            if "embed" in request.path.rpartition("/")[2].rpartition(":")[2].lower():
                vectors = format_module.build_embeddings(request)
                return self._queued_responses.popleft() if self._queued_responses else _build_json_response(vectors)
            if request.method == "POST":
                format_module.validate_request(request)
        except RequestRejectedError as rejection:
            self.rejections.append(str(rejection))
            return rejection.response
        response = self._queued_responses.popleft() if self._queued_responses else self.respond(request)
        return await response if asyncio.iscoroutine(response) else response


def _import_format_module(name):
    # Each imports its SDK, which takes a second or two.
    return importlib.import_module(f"tests.providers.{name}")


def _build_json_response(body, status=200, headers=None):
    return RawResponse(orjson.dumps(body), status, {"content-type": "application/json", **(headers or {})})


async def _render_completion(format_module, request, completion):
    if not request.streamed:
        if isinstance(completion.then, Hang):
            await asyncio.Future()
        if isinstance(completion.then, ErrorResponse):
            return _build_json_response(format_module.build_error(completion.then), completion.then.status)
        response = _build_json_response(format_module.build_unary_response(request, completion))
        return RawResponse(response.body[: len(response.body) // 2], cut=True) if completion.then else response
    leading_events, trailing_events = format_module.build_stream_events(request, completion)
    if completion.then:
        trailing_events = (
            format_module.build_error_events(completion.then) if isinstance(completion.then, ErrorResponse) else []
        )
    frames = [*map(getattr(format_module, "encode_event", _encode_event), [*leading_events, *trailing_events])]
    content_type = getattr(format_module, "STREAM_CONTENT_TYPE", "text/event-stream")
    return RawResponse(frames, headers={"content-type": content_type}, cut=completion.then == "cut")


def _encode_event(event):
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n".encode() if "type" in event else b""
    return b"%bdata: %b\n\n" % (name, orjson.dumps(event))


async def _read_bytes(reader):
    with suppress(ConnectionError):
        return await reader.read(1 << 20)
    return b""


async def _receive_request(connection, reader):
    head, body = None, bytearray()
    while True:
        event = connection.next_event()
        if event is h11.NEED_DATA:
            connection.receive_data(await _read_bytes(reader))
        elif isinstance(event, h11.Request):
            head = event
        elif isinstance(event, h11.Data):
            body += event.data
        elif isinstance(event, h11.EndOfMessage):
            target = urlsplit(head.target.decode())
            headers = {name.decode(): value.decode() for name, value in head.headers}
            query = dict(parse_qsl(target.query))
            return ReceivedRequest(
                head.method.decode(),
                target.path,
                query,
                headers,
                orjson.loads(body or b"{}"),
                head.target.decode(),
                bytes(body),
            )
        else:
            return None


@asynccontextmanager
async def run_provider(kind, key=None):
    server = FakeProvider(kind, key)
    listener = await asyncio.start_server(server._serve, "127.0.0.1", 0, backlog=1024)
    base_path = getattr(server._format_module, "BASE_PATH", "/v1beta" if kind == "gemini" else "/v1")
    server.url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}{base_path}"
    try:
        yield server
    finally:
        listener.close()
        for task in (connections := list(server._connections)):
            task.cancel()
        await asyncio.gather(*connections, return_exceptions=True)
    assert not server.rejections, f"{kind} rejected a request: {server.rejections[0]}"
