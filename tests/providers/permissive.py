"""An OpenAI-compatible provider that skips validation, so that it can serve thousands of calls."""

import asyncio
import json
import re
from collections import Counter
from contextlib import asynccontextmanager, suppress

USAGE = {"prompt_tokens": 10, "completion_tokens": 100}
COST_NANO_USD = 210_000


class PermissiveProvider:
    def __init__(self):
        self.request_counts = Counter()
        """By the last message's text."""
        self.open_streams = 0
        self.resume_streams = asyncio.Event()
        """While it is clear, streams stop after their first word."""
        self.resume_streams.set()

    def build_config(self, **settings):
        provider = {"name": "local", "kind": "openai-compatible", "base_url": self.url}
        model = {"name": "only", "provider": "local", "max_output_tokens": 100}
        model["usd_per_mtok"] = {"input": 1, "output": 2}
        return {"workspaces": [{"name": "acme", "providers": [provider], "models": [model], **settings}]}

    async def serve(self, reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                body = json.loads(await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1])))
                self.request_counts[text := body["messages"][-1]["content"]] += 1
                await (self._send_stream(writer, text) if body.get("stream") else self._send_unary_response(writer))
        writer.close()

    async def _send_unary_response(self, writer):
        choice = {"message": {"role": "assistant", "content": "One two"}, "finish_reason": "stop"}
        body = json.dumps({"choices": [choice], "usage": USAGE}).encode()
        writer.write(
            b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)
        )

    async def _send_stream(self, writer, text):
        def send_event(data):
            event = f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n".encode()
            writer.write(b"%x\r\n%b\r\n" % (len(event), event))

        writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
        self.open_streams += 1
        try:
            send_event({"choices": [{"delta": {"content": "One"}}]})
            for _ in range(3000 if text == "flood" else 0):
                send_event({"choices": [{"delta": {"content": "x" * 16_000}}]})
                await writer.drain()
            await self.resume_streams.wait()
            send_event({"choices": [{"delta": {"content": " two"}, "finish_reason": "stop"}], "usage": USAGE})
            send_event("[DONE]")
            writer.write(b"0\r\n\r\n")
        finally:
            self.open_streams -= 1


@asynccontextmanager
async def run_permissive_provider():
    provider = PermissiveProvider()
    server = await asyncio.start_server(provider.serve, "127.0.0.1", 0, backlog=8192)
    provider.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
    try:
        yield provider
    finally:
        provider.resume_streams.set()
        server.close()
