"""A provider that bills the maximum that a request allows, and whose responses a test can block."""

import asyncio
import json
from contextlib import asynccontextmanager

from tests.providers import Completion, ErrorResponse, RawResponse, TokenUsage, run_provider

REASONING = "Let me think."


class MaxBillingProvider:
    def __init__(self, server):
        self.url, self.requests = server.url, server.requests
        self.responses_enabled = asyncio.Event()
        self.responses_enabled.set()
        self.unavailable_models = set()
        self.truncated_models = set()
        """Models whose completions end in an error, after they have been billed."""

    async def respond(self, request):
        text = f"Answer {len(self.requests)}"
        await self.responses_enabled.wait()
        if request.model in self.unavailable_models:
            return ErrorResponse(503)
        prompt_bytes = sum(len(message["content"].encode()) for message in request.body["messages"])
        tokens = TokenUsage(prompt_bytes, get_output_limit(request) or 10)
        if request.model in self.truncated_models:
            choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "error"}
            usage = {"prompt_tokens": tokens.input, "completion_tokens": tokens.output}
            response = json.dumps({"choices": [choice], "usage": usage})
            return RawResponse(response.encode(), headers={"content-type": "application/json"})
        return Completion(text, thinking=REASONING, tokens=tokens)


def get_output_limit(request):
    return request.body.get("max_tokens") or request.body.get("max_completion_tokens")


@asynccontextmanager
async def run_max_billing_provider():
    async with run_provider("openai-compatible") as server:
        billing_provider = MaxBillingProvider(server)
        server.respond = billing_provider.respond
        yield billing_provider
