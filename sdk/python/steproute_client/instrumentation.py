"""Encodes the current scope as HTTP headers, and adds them to the `openai` and `anthropic` clients' requests."""

import inspect
import sys
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from steproute_client.scopes import Position, current

# In the order of `Position`.
_HEADER_NAMES = tuple(
    f"x-steproute-{name}"
    for name in (
        "run-id",
        "agent",
        "user",
        "step-id",
        "step-parent",
        "step-kind",
        "step-mode",
        "step-min-score",
        "step-reviews",
        "step-compare",
    )
)
_ENCODED_PREFIX = "UTF-8''"  # RFC 8187


def headers() -> dict[str, str]:
    """Returns the current scope as `x-steproute-*` headers, for any HTTP client."""
    return _encode_headers(current())


def instrument[T](client: T) -> T:
    """Makes an `openai` or `anthropic` client, sync or async, send the current scope with each call. Returns it.

    Copies made by `with_options` do so too, but only to the host of the client's current `base_url`.
    A LangChain chat model gets `integrations.langchain.instrument`.
    """
    if (models := sys.modules.get("langchain_core.language_models")) and isinstance(client, models.BaseChatModel):
        from steproute_client.integrations import langchain

        langchain.instrument(client)
    else:
        add_header_hook(client)
    return client


def add_header_hook(client: Any, get_position: Callable[[], Position] | None = None) -> Any:
    """Makes `client` send the result of `get_position`, by default the current scope. Returns its httpx client."""
    http_client: Any = getattr(client, "_client", None)
    if not hasattr(http_client, "event_hooks"):
        raise TypeError(f"{type(client).__name__} is not an openai or anthropic client. Send it `headers()` instead.")
    hook_type = _AsyncHeaderHook if inspect.iscoroutinefunction(http_client.send) else _HeaderHook
    hooks, host = http_client.event_hooks["request"], client.base_url.netloc
    hook = next((hook for hook in hooks if isinstance(hook, _HeaderHook) and hook.host == host), None)
    if hook is None:
        hooks.append(hook := hook_type(host))
    hook.get_position = get_position or hook.get_position
    return http_client


class _HeaderHook:
    def __init__(self, host: bytes) -> None:
        self.host = host
        self.get_position: Callable[[], Position] = current

    def __call__(self, request: Any) -> Any:
        if request.url.netloc == self.host and (scope_headers := _encode_headers(self.get_position())):
            raw_headers = request.headers.raw
            existing_names = {name.lower() for name, _ in raw_headers}
            new_headers = [
                (key, value.encode())
                for name, value in scope_headers.items()
                if (key := name.encode()) not in existing_names
            ]
            # Setting them one by one would search the list each time, at twice the cost.
            request.headers = type(request.headers)(raw_headers + new_headers)


class _AsyncHeaderHook(_HeaderHook):
    async def __call__(self, request: Any) -> None:
        super().__call__(request)


def _encode_headers(position: Position) -> dict[str, str]:
    return {
        name: _encode_header_value(",".join(value) if isinstance(value, tuple) else str(value))
        for name, value in zip(_HEADER_NAMES, position, strict=True)
        if value
    }


def _encode_header_value(text: str) -> str:
    if text.isascii() and text.isprintable() and text == text.strip() and not text.startswith(_ENCODED_PREFIX):
        return text
    return _ENCODED_PREFIX + quote(text, safe="", errors="replace")
