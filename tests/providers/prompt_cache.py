"""Anthropic's prompt cache, for billing: minimum length, breakpoints, lookback and TTL. A token is four bytes."""

import hashlib
import re
import time
from itertools import accumulate

import orjson

from tests.providers.script import TokenUsage

LOOKBACK_BLOCKS = 20
TTL_SECONDS = {"5m": 300, "1h": 3600}
MIN_TOKENS_BY_MODEL = {
    r"haiku-4-5|opus-4-[56]": 4096,
    r"opus-4-7": 2048,
    r"sonnet-4|sonnet-5(?!-[5-9])|opus-4": 1024,
    r"": 512,
}
BILLING_HEADER = "x-anthropic-billing-header:"


def remove_markers(value):
    """Return the JSON `value` without its `cache_control` fields, which are not part of the prompt."""
    if isinstance(value, dict):
        return {name: remove_markers(item) for name, item in value.items() if name != "cache_control"}
    return [*map(remove_markers, value)] if isinstance(value, list) else value


def to_blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def get_system_blocks(body):
    """Return the system prompt without a leading billing header, which Anthropic's API removes."""
    blocks = to_blocks(body.get("system", []))
    return blocks[1:] if blocks and blocks[0]["text"].startswith(BILLING_HEADER) else blocks


def list_blocks(body):
    """Return each block in the cache's order, with the settings whose change invalidates it."""
    settings = [body.get(name) for name in ("thinking", "tool_choice", "output_config")]
    return [
        *((block, None) for block in (*body.get("tools", ()), *get_system_blocks(body))),
        *((block, [turn["role"], settings]) for turn in body["messages"] for block in to_blocks(turn["content"])),
    ]


def list_prefixes(model, blocks):
    """Return the digest and the token count of the prefix that ends with each of `blocks`."""
    hasher, digests, sizes = hashlib.sha256(model.encode()), [], []
    for block, settings in blocks:
        content = orjson.dumps(remove_markers(block))
        hasher.update(content + orjson.dumps(settings))
        digests.append(hasher.digest())
        sizes.append(len(content) // 4)
    return digests, list(accumulate(sizes))


def get_min_tokens(model):
    return next(count for pattern, count in MIN_TOKENS_BY_MODEL.items() if re.search(pattern, model))


class PromptCache:
    def __init__(self):
        self.elapsed_seconds = 0
        """Added to the clock, so that a test need not wait for a TTL."""
        self._entries = {}

    def bill_request(self, request, output_tokens=20):
        """Read and write the cache as the markers in `request` direct, and return the resulting usage."""
        now, blocks = time.monotonic() + self.elapsed_seconds, list_blocks(request.body)
        digests, token_counts = list_prefixes(request.model, blocks)
        markers = {index: block["cache_control"] for index, (block, _) in enumerate(blocks) if "cache_control" in block}
        if "cache_control" in request.body:
            markers[len(blocks) - 1] = request.body["cache_control"]
        min_tokens, read_tokens, cached_tokens = get_min_tokens(request.model), 0, 0
        markers = {index: marker for index, marker in markers.items() if token_counts[index] >= min_tokens}
        for marker_index in markers:
            for index in range(marker_index, max(marker_index - LOOKBACK_BLOCKS, -1), -1):
                last_use_time, ttl_seconds = self._entries.get(digests[index], (now, 0))
                if now < last_use_time + ttl_seconds:
                    self._entries[digests[index]] = now, ttl_seconds
                    read_tokens = max(read_tokens, token_counts[index])
                    break
        for marker_index, marker in markers.items():
            self._entries[digests[marker_index]] = now, TTL_SECONDS[marker.get("ttl", "5m")]
            cached_tokens = token_counts[marker_index]
        return TokenUsage(token_counts[-1], output_tokens, read_tokens, cached_tokens - read_tokens)
