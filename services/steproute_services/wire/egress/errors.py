"""Classification of provider errors. The status alone cannot tell an invalid request from a revoked credential."""

import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from enum import Enum, auto

import orjson

from steproute_services.wire.json_values import dump_json

MAX_ERROR_CHARACTERS = 16_000
MAX_RETRY_AFTER_SECONDS = 3600.0
# Errors with these statuses describe the account or the server, and do not quote the prompt or the completion.
CONTENT_FREE_STATUSES = frozenset({402, 404, 408, 429, 502, 503, 504, 529})


class ErrorCause(Enum):
    REJECTED = auto()
    """The request itself is invalid."""
    UNSUPPORTED = auto()
    CONTEXT_TOO_LONG = auto()
    STALE_STATE = auto()
    """The model cannot use the reasoning state that it was sent."""
    THINKING_REJECTED = auto()
    RATE_LIMITED = auto()
    BAD_CREDENTIAL = auto()
    NO_CREDIT = auto()
    MODEL_INACCESSIBLE = auto()
    """Retired, unknown or forbidden. A single request can also cause it, for example by naming a missing file."""
    DAILY_QUOTA = auto()
    UNAVAILABLE = auto()
    BAD_RESPONSE = auto()
    ATTEMPT_TIMEOUT = auto()
    """No content arrived within the attempt's share of the deadline."""
    DEADLINE = auto()


class ProviderError(Exception):
    """The failure of one attempt. The message may quote the provider, so it may contain the credential."""

    def __init__(
        self, cause: ErrorCause, message: str, retry_after_seconds: float = 0.0, *, provider_detail: str = ""
    ) -> None:
        super().__init__(message + provider_detail)
        self.summary = message
        self.provider_detail = provider_detail
        """The text after `summary`, which may quote the prompt or the completion."""
        self.cause = cause
        self.retry_after_seconds = retry_after_seconds
        self.is_retryable = True
        self.is_in_band = False
        """Whether the provider reported this error in a 200 response."""
        self.free_output_tokens = 0
        """For a context overflow: the output tokens that fit beside the prompt, if the provider's message says."""


CONTEXT_OVERFLOW_PATTERNS = (
    r"context[_ ](length|window)[_ ]exceeded",  # OpenAI, Cerebras, Z.ai
    r"(prompt|input) (is |was )?too long",  # Anthropic, Bedrock, Fireworks, Ollama
    r"input token count|number of tokens allowed",  # Gemini
    r"maximum (context|prompt|model) length",  # DeepSeek, Mistral, OpenRouter, vLLM, xAI
    r"exceed_context_size_error",  # llama.cpp
    r"(exceed\w*|(greater|longer|larger) than)[^.]{0,40} context (length|limit|size|window)",  # LM Studio, SGLang
    r"context (length|size|window) (has been |was |is )?exceed|context (overflow|length of only)",  # MiniMax, LM Studio
    r"reduce the length of the (messages|prompt|input)",  # Groq
    r"`inputs` (tokens \+ `max_new_tokens` must be|must have less than)",  # Together, Text Generation Inference
    r"exceed\w* (the )?model token limit",  # Moonshot
    r"prompt token count of \d+ exceeds",  # GitHub Copilot
    r"prompt exceeds max length",  # Z.ai
    r"range of input length should be",  # Alibaba
    r"too many (input )?tokens(?! per|, please wait)",  # Bedrock, Cohere
    r"(input|prompt) (length|tokens?)[^.]{0,40} exceed\w*[^.]{0,30} (max|limit)",  # NVIDIA, OpenAI
)
# Overflow messages that give the window and the input tokens, or the total and the output limit.
TOKEN_COUNT_PATTERNS = (
    # DeepSeek, OpenRouter and earlier vLLM
    r"context length is (?P<window>\d{1,9}) tokens.{0,40} requested (about )?(?P<total>\d{1,9}) tokens"
    r".{0,120} (?P<output>\d{1,9}) in the (completion|output)",
    r"context length is (?P<window>\d{1,9}) tokens and your request has (?P<input>\d{1,9}) input",  # later vLLM
    r"context limit: (?P<input>\d{1,9}) \+ \d+ > (?P<window>\d{1,9})",  # Anthropic
    r"must be <= (?P<window>\d{1,9})\. Given: (?P<input>\d{1,9}) `inputs`",  # Together, Text Generation Inference
)
# Each cause, with the statuses and the pattern in the error body that identify it. The first match applies.
CAUSE_PATTERNS = [
    (
        # The model's output was invalid. This comes first, as the error quotes that output.
        ErrorCause.BAD_RESPONSE,
        {400, 422, 500},
        r'"code":"(tool_use_failed|json_validate_failed|output_parse_failed)"',
    ),
    (ErrorCause.BAD_CREDENTIAL, {400}, r'"API_KEY_INVALID"|"API key (not valid|expired)'),
    (
        ErrorCause.NO_CREDIT,
        {400, 403, 429, 500},
        r'"(insufficient_quota|credit_balance_exhausted|\w+_(spend|usage)_limit_(exceeded|reached))"'
        r'|"(Your )?credit balance is too low|"You have reached your specified',
    ),
    (ErrorCause.DAILY_QUOTA, {429}, r'"quotaId":"[^"]*PerDay'),
    (
        ErrorCause.MODEL_INACCESSIBLE,
        {400},
        r'"(model_not_found|FAILED_PRECONDITION)"|zero.data.retention|data retention',
    ),
    (
        ErrorCause.CONTEXT_TOO_LONG,
        {400, 422, 500},
        "(?i)" + "|".join(CONTEXT_OVERFLOW_PATTERNS),
    ),
    (
        # A compatible server that reads no documents.
        ErrorCause.UNSUPPORTED,
        {400, 422, 500, 501},
        r"(?i)(unknown|unsupported) (part|content|variant)[^\"]{0,24}(file\b|\[\]\.type)|input tag .file. found"
        r"|(not support|unsupported)[^\"]{0,24}\b(pdf|document|file input|file content)",
    ),
    (
        # DeepSeek, at an address that does not identify it.
        ErrorCause.UNSUPPORTED,
        {400},
        r"response_format type is unavailable|does not support this tool_choice",
    ),
    (
        ErrorCause.STALE_STATE,
        {400},
        r"encrypted.content|bound to a different conversation|block_binding|thought.?signature"
        r"|signature.{0,20}thinking|thinking.{0,80}(signature|cannot be modified)|required .reasoning. item",
    ),
    (
        # A compatible server that rejects an earlier turn's reasoning field.
        ErrorCause.STALE_STATE,
        {400, 422},
        r"reasoning(_content)?' is unsupported|extra_forbidden.{0,80}assistant.{0,4}reasoning",
    ),
    (
        ErrorCause.THINKING_REJECTED,
        {400, 422},
        r"reasoning[_.]effort|does not support thinking|thinking.?(level|budget)",
    ),
]
# For errors inside a 200 response, which have a type or code and no status.
STATUS_BY_ERROR_CODE = {
    "authentication_error": 401,
    "invalid_api_key": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "model_not_found": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}
# The other codes and types that blame the request: an invalid field or image, or a usage policy.
REQUEST_ERROR_CODES = re.compile(
    r"invalid_\w+|unsupported_\w+|image_(too|file|parse)_\w+|empty_image_file|failed_to_download_image"
    r"|\w+_policy(_violation)?|content_filter|data_residency_mismatch"
)
CAUSE_BY_STATUS = {
    401: ErrorCause.BAD_CREDENTIAL,
    402: ErrorCause.NO_CREDIT,
    403: ErrorCause.MODEL_INACCESSIBLE,
    404: ErrorCause.MODEL_INACCESSIBLE,
    405: ErrorCause.MODEL_INACCESSIBLE,
    408: ErrorCause.UNAVAILABLE,
    409: ErrorCause.UNAVAILABLE,
    410: ErrorCause.MODEL_INACCESSIBLE,
    413: ErrorCause.CONTEXT_TOO_LONG,
    429: ErrorCause.RATE_LIMITED,
}


def parse_error_response(status: int, headers: Mapping[str, str], body: bytes) -> ProviderError:
    """Return the error for an HTTP response whose `status` is not 200, with its retry headers applied."""
    try:
        # orjson reads deeper than it writes.
        dump_json(payload := orjson.loads(body))
    except orjson.JSONDecodeError, orjson.JSONEncodeError:
        payload = body.decode(errors="replace")
    if isinstance(payload, list) and payload:
        payload = payload[0]
    if isinstance(payload, dict):
        payload = payload.get("error") or payload
    error = _classify_error(status, payload)
    error.retry_after_seconds = _parse_retry_after(headers) or error.retry_after_seconds
    error.is_retryable = headers.get("x-should-retry") != "false"
    return error


def parse_in_band_error(payload: object) -> ProviderError:
    """Return the error for a `payload` that the provider sent in the body or the stream of a 200 response."""
    fields = payload if isinstance(payload, dict) else {}
    status = _infer_status(str(fields.get("code"))) or _infer_status(str(fields.get("type")))
    error = _classify_error(status or 500, payload)
    error.is_in_band = True
    return error


def _infer_status(code: str) -> int | None:
    if re.fullmatch(r"[45]\d\d", code):
        return int(code)
    return STATUS_BY_ERROR_CODE.get(code) or (400 if REQUEST_ERROR_CODES.fullmatch(code[:100]) else None)


def _classify_error(status: int, payload: object) -> ProviderError:
    payload_json = dump_json(payload)[:MAX_ERROR_CHARACTERS]
    default_cause = CAUSE_BY_STATUS.get(status, ErrorCause.REJECTED if 400 <= status < 500 else ErrorCause.UNAVAILABLE)
    cause = next(
        (
            candidate
            for candidate, statuses, pattern in CAUSE_PATTERNS
            if status in statuses and re.search(pattern, payload_json)
        ),
        default_cause,
    )
    if cause is ErrorCause.BAD_CREDENTIAL:
        # The body is dropped, as providers quote the start and end of an invalid key.
        return ProviderError(cause, f"the provider rejected the credential ({status})")
    provider_message = payload.get("message") if isinstance(payload, dict) else payload
    delay = re.search(r'"retryDelay":"(\d{1,9}(\.\d+)?)s"', payload_json)
    retry_after_seconds = min(float(delay[1]), MAX_RETRY_AFTER_SECONDS) if delay else 0.0
    summary, detail = (
        f"the provider answered {status}",
        f": {provider_message if isinstance(provider_message, str) else dump_json(payload)}",
    )
    if status in CONTENT_FREE_STATUSES:
        return ProviderError(cause, summary + detail, retry_after_seconds)
    error = ProviderError(cause, summary, retry_after_seconds, provider_detail=detail)
    if cause is ErrorCause.CONTEXT_TOO_LONG:
        error.free_output_tokens = _parse_free_output_tokens(payload_json)
    return error


def _parse_free_output_tokens(message: str) -> int:
    for pattern in TOKEN_COUNT_PATTERNS:
        if match := re.search(pattern, message):
            counts = {name: int(count) for name, count in match.groupdict().items()}
            input_tokens = counts["input"] if "input" in counts else counts["total"] - counts["output"]
            return max(counts["window"] - input_tokens, 0)
    return 0


def _parse_retry_after(headers: Mapping[str, str]) -> float:
    """Return the delay in seconds that `retry-after-ms` or `retry-after` requests; 0 if neither is valid."""
    retry_after = headers.get("retry-after", "")
    parsers: tuple[Callable[[], float], ...] = (
        lambda: float(headers.get("retry-after-ms", "")) / 1000,
        lambda: float(retry_after),
        lambda: parsedate_to_datetime(retry_after).timestamp() - time.time(),
    )
    for parse in parsers:
        with suppress(ValueError, OverflowError):
            if (seconds := parse()) > 0:
                return min(seconds, MAX_RETRY_AFTER_SECONDS)
    return 0.0
