"""The simulated provider: Chat Completions over real HTTP, on loopback."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import orjson

from steproute_services.common.conversation import BYTES_PER_TOKEN
from steproute_services.demo.models import SimulatedModels

SECONDS_PER_SKILL = 0.008


@contextmanager
def run_simulated_provider(models: SimulatedModels) -> Iterator[str]:
    """Start the server and yield its base URL. A GET on any path lists models, and a POST is a chat completion."""
    with _Server(("127.0.0.1", 0), partial(_Handler, models)) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), name="simulated provider", daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class _Server(ThreadingHTTPServer):
    request_queue_size = 512


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, models: SimulatedModels, *connection: Any) -> None:
        self._models = models
        with suppress(ConnectionError):
            super().__init__(*connection)

    def do_GET(self) -> None:
        self._send_json({"object": "list", "data": [{"id": name, "object": "model"} for name in self._models.skills]})

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        try:
            request = orjson.loads(body)
            model = request["model"]
            time.sleep(SECONDS_PER_SKILL * self._models.skills[model])
            text = self._models.generate_completion(model, request)
        except ValueError, LookupError, TypeError:
            self._send_error(HTTPStatus.BAD_REQUEST, "The simulated provider has no such model, or no such API.")
            return
        usage = {"prompt_tokens": len(body) // BYTES_PER_TOKEN, "completion_tokens": len(text) // BYTES_PER_TOKEN + 1}
        response = {"id": "simulated", "model": model}
        if model in self._models.unavailable:
            self._send_error(HTTPStatus.SERVICE_UNAVAILABLE, "A simulated outage.")
        elif request.get("stream"):
            words = text.split(" ")
            pieces = [words[0], *(f" {word}" for word in words[1:])]
            chunks = [response | {"choices": [{"index": 0, "delta": {"content": piece}}]} for piece in pieces]
            last_chunk = response | {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": usage}
            events = [*map(orjson.dumps, [*chunks, last_chunk]), b"[DONE]"]
            self._send_body(b"".join(b"data: %b\n\n" % event for event in events), "text/event-stream")
        else:
            choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
            self._send_json(response | {"object": "chat.completion", "choices": [choice], "usage": usage})

    def log_message(self, format: str, *args: Any) -> None:
        """Suppress the access log."""

    def _send_error(self, status: HTTPStatus, message: str) -> None:
        self._send_json({"error": {"message": message}}, status)

    def _send_json(self, value: object, status: HTTPStatus = HTTPStatus.OK) -> None:
        self._send_body(orjson.dumps(value), "application/json", status)

    def _send_body(self, body: bytes, content_type: str, status: HTTPStatus = HTTPStatus.OK) -> None:
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
