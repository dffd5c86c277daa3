"""A conversation in each ingress format, maintained as a user of that format's official SDK would."""

import json
from dataclasses import dataclass

import anthropic
import openai
from openai.lib.streaming.chat import ChatCompletionStreamState

from tests.wire.ingress.samples import CITY_SCHEMA, PIXEL, PIXEL_URL


@dataclass
class Turn:
    id: str
    text: str
    thinking: str
    calls: dict
    """Each tool call's arguments, by its id."""
    is_truncated: bool
    tokens: tuple
    """Total input, cache read and output token counts."""
    routing: dict


class Conversation:
    sdk = openai

    def __init__(self, gateway):
        self.client = gateway.openai
        self.history = []
        self.options = {}

    def add_user_message(self, text):
        self.history.append({"role": "user", "content": text})
        return self


class ChatConversation(Conversation):
    path = "/v1/chat/completions"

    def add_image(self):
        self.add_user_message(
            [{"type": "text", "text": "Where?"}, {"type": "image_url", "image_url": {"url": PIXEL_URL}}]
        )

    def add_tool(self):
        self.options["tools"] = [{"type": "function", "function": {"name": "weather", "parameters": CITY_SCHEMA}}]

    def enable_thinking(self):
        self.options["reasoning_effort"] = "low"

    def add_tool_results(self, results):
        self.history += [{"role": "tool", "tool_call_id": call, "content": text} for call, text in results.items()]

    async def send(self, model, streamed=False, **extra):
        request = {"model": model, "messages": self.history, **self.options, **extra}
        if streamed:
            state = ChatCompletionStreamState()
            usage = {"include_usage": True}
            async for last in await self.client.chat.completions.create(**request, stream=True, stream_options=usage):
                state.handle_chunk(last)
            response = state.current_completion_snapshot
        else:
            last = response = await self.client.chat.completions.create(**request)
        (choice,), usage = response.choices, response.usage
        self.history.append(message := choice.message)
        return Turn(
            response.id,
            message.content or "",
            message.model_extra.get("reasoning_content", ""),
            {call.id: json.loads(call.function.arguments) for call in message.tool_calls or ()},
            choice.finish_reason == "length",
            (usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens, usage.completion_tokens),
            last.routing,
        )


class MessagesConversation(Conversation):
    path = "/v1/messages"
    sdk = anthropic

    def __init__(self, gateway):
        super().__init__(gateway)
        self.client = gateway.anthropic

    def add_image(self):
        source = {"type": "base64", "media_type": "image/png", "data": PIXEL}
        self.add_user_message([{"type": "text", "text": "Where?"}, {"type": "image", "source": source}])

    def add_tool(self):
        self.options["tools"] = [{"name": "weather", "input_schema": CITY_SCHEMA}]

    def enable_thinking(self):
        self.options["thinking"] = {"type": "enabled", "budget_tokens": 2000}

    def add_tool_results(self, results):
        self.add_user_message(
            [{"type": "tool_result", "tool_use_id": call, "content": text} for call, text in results.items()]
        )

    async def send(self, model, streamed=False, **extra):
        request = {"model": model, "messages": self.history, "max_tokens": 4000, **self.options, **extra}
        if streamed:
            async with self.client.messages.stream(**request) as stream:
                (last,) = [event async for event in stream if event.type == "message_delta"]
                response = await stream.get_final_message()
        else:
            last = response = await self.client.messages.create(**request)
        self.history.append({"role": "assistant", "content": response.content})
        usage = response.usage
        return Turn(
            response.id,
            "".join(block.text for block in response.content if block.type == "text"),
            "".join(block.thinking for block in response.content if block.type == "thinking"),
            {block.id: block.input for block in response.content if block.type == "tool_use"},
            response.stop_reason == "max_tokens",
            (usage.input_tokens + usage.cache_read_input_tokens, usage.cache_read_input_tokens, usage.output_tokens),
            last.routing,
        )


class ResponsesConversation(Conversation):
    path = "/v1/responses"

    def add_image(self):
        self.add_user_message(
            [{"type": "input_text", "text": "Where?"}, {"type": "input_image", "image_url": PIXEL_URL}]
        )

    def add_tool(self):
        self.options["tools"] = [{"type": "function", "name": "weather", "parameters": CITY_SCHEMA}]

    def enable_thinking(self):
        self.options["reasoning"] = {"effort": "low", "summary": "auto"}

    def add_tool_results(self, results):
        self.history += [
            {"type": "function_call_output", "call_id": call, "output": text} for call, text in results.items()
        ]

    def record_response(self, response):
        self.history += response.output

    async def send(self, model, streamed=False, **extra):
        request = {"model": model, "input": self.history, **self.options, **extra}
        if streamed:
            async with self.client.responses.stream(**request) as stream:
                response = [event async for event in stream][-1].response
        else:
            response = await self.client.responses.create(**request)
        self.record_response(response)
        self.output, usage = response.output, response.usage
        return Turn(
            response.id,
            response.output_text,
            "".join(fragment.text for item in response.output if item.type == "reasoning" for fragment in item.summary),
            {item.call_id: json.loads(item.arguments) for item in response.output if item.type == "function_call"},
            response.status == "incomplete",
            (usage.input_tokens, usage.input_tokens_details.cached_tokens, usage.output_tokens),
            response.routing,
        )


class StoredResponsesConversation(ResponsesConversation):
    def record_response(self, response):
        self.history, self.options["previous_response_id"] = [], response.id


CONVERSATIONS = {
    "chat": ChatConversation,
    "messages": MessagesConversation,
    "responses": ResponsesConversation,
    "stored": StoredResponsesConversation,
}
