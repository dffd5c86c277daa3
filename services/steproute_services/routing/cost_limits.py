"""Computes a call's maximum cost, and the output limits that keep it under a cap."""

import sys
from collections.abc import Iterable, Sequence
from copy import copy

from steproute.admin.v1.config_pb2 import Model
from steproute.common.v1.conversation_pb2 import NativeBlock, Prompt
from steproute.common.v1.errors_pb2 import ERROR_REASON_BLOCKED
from steproute.common.v1.prices_pb2 import Prices
from steproute.common.v1.routing_pb2 import Target
from steproute.policy.v1.policy_pb2 import Ruling
from steproute.resolver.v1.resolver_pb2 import Decision
from steproute_services.common.conversation import BYTES_PER_TOKEN, list_all_parts
from steproute_services.common.deployments import format_model_label, get_deployment_name
from steproute_services.common.errors import SteprouteError
from steproute_services.common.pricing import MILLION, add_percent, format_exact_dollars
from steproute_services.common.snapshot import WorkspaceView
from steproute_services.common.usage import BILLED_TOOL_UNITS, INPUT_UNITS, OUTPUT_UNITS
from steproute_services.routing.normalization import count_added_bytes
from steproute_services.wire.documents import is_pdf
from steproute_services.wire.json_values import try_parse_json_object
from steproute_services.wire.openai_mappings import MIN_OUTPUT_TOKENS

MAX_TOKENS = 2**32 - 1
# What providers add to a prompt: a chat template, and instructions on the use of tools or JSON.
FRAMING_TOKENS = 32
MESSAGE_FRAMING_TOKENS = 4
INSTRUCTION_TOKENS = 1000
MAX_IMAGE_TOKENS = 8000
# Providers bill a PDF page as an image and as its text.
MAX_PAGE_TOKENS = MAX_IMAGE_TOKENS + 4000
# A file that the provider loads by id or URL may fill the context window, to which the worst case lowers this.
REFERENCED_FILE_TOKENS = 10_000_000
# Assumed for each result of a hosted tool, whose size the request does not bound.
HOSTED_RESULT_TOKENS = 10_000
# For a model whose own limits are unknown, where a cap or a budget needs one.
DEFAULT_OUTPUT_TOKENS = 8192
# A budget rejects a call if it covers fewer output tokens than this, or than this multiple of the prediction.
MIN_USEFUL_OUTPUT_TOKENS = 1024
MIN_PREDICTED_OUTPUT_MULTIPLE = 4


def compute_input_token_bound(prompt: Prompt) -> int:
    """Return an upper bound on input tokens: one per normalized byte, plus a fixed amount per image, page and file."""
    bound = prompt.ByteSize() + FRAMING_TOKENS + MESSAGE_FRAMING_TOKENS * len(prompt.messages)
    if prompt.tools or prompt.HasField("json_output"):
        bound += INSTRUCTION_TOKENS
    for part in list_all_parts(prompt.messages):
        if part.HasField("image"):
            bound += MAX_IMAGE_TOKENS - part.image.ByteSize()
        elif is_pdf(document := part.document):
            bound += (document.page_count * MAX_PAGE_TOKENS or REFERENCED_FILE_TOKENS) - len(document.base64)
        elif part.HasField("native_block"):
            bound += _get_referenced_token_bound(part.native_block)
    return bound + sum(map(count_added_bytes, list_texts(prompt)))


def _get_referenced_token_bound(block: NativeBlock) -> int:
    """Return the token bound of content that `block` references by id or URL; 0 if the content is inline."""
    match try_parse_json_object(block.json):
        case {"type": "image" | "input_image"}:
            return MAX_IMAGE_TOKENS
        case (
            {"type": "document", "source": {"type": "file" | "url"}}
            | {"type": "file", "file": {"file_id": str()}}
            | {"type": "input_file", "file_id": str()}
            | {"type": "input_file", "file_url": str()}
        ):
            return REFERENCED_FILE_TOKENS
    return 0


def list_texts(prompt: Prompt) -> list[str]:
    """Return the non-empty text of messages, tool calls, tool results and tool definitions."""
    texts = [message.text for message in prompt.messages[:]]
    for part in list_all_parts(prompt.messages):
        texts.append(part.text or part.tool_result.text or part.tool_call.arguments_json or part.document.text)
    for tool in prompt.tools[:]:
        texts += tool.description, tool.parameters_json
    return [text for text in texts if text]


def requests_long_lived_cache(prompt: Prompt) -> bool:
    return (
        prompt.cache.long_lived
        or any(tool.cache.long_lived for tool in prompt.tools)
        or any(part.cache.long_lived for part in list_all_parts(prompt.messages))
    )


def fit_chain_to_cap(
    view: WorkspaceView,
    decision: Decision,
    ruling: Ruling,
    input_bound: int,
    max_output_tokens: int,
    long_lived_cache: bool = True,
    hosted_calls: int = 0,
    choice_count: int = 1,
) -> tuple[list[Target], list[str]]:
    """Return the decision's chain limited to the cap in `ruling`, and notes on the changes. Raise if no target fits."""
    cap = ruling.max_cost_nano_usd if ruling.HasField("max_cost_nano_usd") else None
    chain = fit_chain_to_cost(
        view, decision.chain, cap, input_bound, max_output_tokens, long_lived_cache, hosted_calls, choice_count
    )
    if not chain:
        raise SteprouteError(ERROR_REASON_BLOCKED, f"This prompt could cost more than {format_cap(cap or 0)}.")
    return chain, describe_chain_changes(decision.chain, chain, "a budget" if cap is None else format_cap(cap))


def describe_chain_changes(original_chain: Sequence[Target], limited_chain: Sequence[Target], cause: str) -> list[str]:
    """Return routing notes on the targets that `limited_chain` drops or gives a lower output limit."""
    original_limits, output_limits = (
        {format_model_label(target.model, get_deployment_name(target)): target.max_output_tokens for target in chain}
        for chain in (original_chain, limited_chain)
    )
    dropped = [label for label in original_limits if label not in output_limits]
    lowered = [
        f"{output_limits[label]} tokens for {label}"
        for label, limit in original_limits.items()
        if output_limits.get(label, limit) != limit
    ]
    notes = [f"output limit lowered to {', '.join(lowered)}, to fit {cause}"] if lowered else []
    return [*notes, f"{', '.join(dropped)} left out, to fit {cause}"] if dropped else notes


def fit_chain_to_cost(
    view: WorkspaceView,
    chain: Iterable[Target],
    max_nano_usd: int | None,
    input_bound: int,
    max_output_tokens: int,
    long_lived_cache: bool,
    hosted_calls: int = 0,
    choice_count: int = 1,
) -> list[Target]:
    """Return the targets whose maximum cost fits `max_nano_usd`, lowering their output limits where necessary.

    If `max_nano_usd` is None, only give a default output limit to the targets that have none.
    """
    limited_chain = []
    for target in chain:
        model = view.get_model(target)
        output_bound = get_output_bound(model, target, max_output_tokens)
        output_limit = DEFAULT_OUTPUT_TOKENS if output_bound is None else output_bound
        if max_nano_usd is not None:
            if not model.HasField("prices"):
                continue
            affordable_tokens = compute_affordable_output_tokens(
                model, max_nano_usd, input_bound, long_lived_cache, hosted_calls, choice_count
            )
            if affordable_tokens < (MIN_OUTPUT_TOKENS if output_limit else 0):
                continue
            output_limit = min(output_limit, affordable_tokens)
        if output_limit == output_bound:
            limited_chain.append(target)
            continue
        if model.context_window and not max_output_tokens:
            # Some servers reject an output limit that, added to the prompt, exceeds the context window.
            # The allowance for a referenced file says nothing about the prompt's real size.
            input_tokens = input_bound // BYTES_PER_TOKEN if input_bound < REFERENCED_FILE_TOKENS else 0
            free_tokens = model.context_window - input_tokens
            output_limit = min(output_limit, max(free_tokens // 2, MIN_OUTPUT_TOKENS))
        limited_chain.append(limited_target := copy(target))
        limited_target.max_output_tokens = output_limit
    return limited_chain


def compute_worst_case_cost(
    view: WorkspaceView,
    chain: Sequence[Target],
    input_bound: int,
    max_output_tokens: int,
    long_lived_cache: bool = True,
    hosted_calls: int = 0,
    choice_count: int = 1,
) -> int | None:
    """Return the highest cost of any one target in nano-dollars; None if a price or an output limit is unknown."""
    max_cost = 0
    for target in chain:
        model = view.get_model(target)
        output_tokens = get_output_bound(model, target, max_output_tokens)
        if output_tokens is None or not model.HasField("prices"):
            return None
        fixed_cost, output_rate = _compute_cost_bound(model, input_bound, long_lived_cache, hosted_calls, choice_count)
        # A Responses provider is sent no output limit below its minimum.
        output_tokens = output_tokens and max(output_tokens, MIN_OUTPUT_TOKENS)
        max_cost = max(max_cost, -(-(fixed_cost + output_tokens * output_rate) // MILLION))
    return max_cost


def compute_min_output_limit(decision: Decision) -> int:
    """Return the lowest output limit that a budget may impose on a call that set none."""
    return max(MIN_USEFUL_OUTPUT_TOKENS, MIN_PREDICTED_OUTPUT_MULTIPLE * decision.predicted_output_tokens)


def compute_affordable_output_tokens(
    model: Model,
    max_nano_usd: int,
    input_bound: int,
    long_lived_cache: bool,
    hosted_calls: int = 0,
    choice_count: int = 1,
) -> int:
    """Return the most output tokens that `max_nano_usd` covers; negative if the input alone could cost more."""
    fixed_cost, output_rate = _compute_cost_bound(model, input_bound, long_lived_cache, hosted_calls, choice_count)
    remaining_cost = max_nano_usd * MILLION - fixed_cost
    if output_rate:
        return remaining_cost // output_rate
    return -1 if remaining_cost < 0 else MAX_TOKENS


def format_cap(nano_usd: int) -> str:
    return f"the cost cap of ${format_exact_dollars(nano_usd)}"


def get_output_bound(model: Model, target: Target, max_output_tokens: int) -> int | None:
    """Return the lowest of the target's, the request's and the model's output limits; None if there is none."""
    if model.embedding:
        return 0
    model_limit = model.max_output_tokens or model.context_window
    return min(filter(None, (target.max_output_tokens, max_output_tokens, model_limit)), default=None)


def _compute_cost_bound(
    model: Model, input_bound: int, long_lived_cache: bool, hosted_calls: int, choice_count: int
) -> tuple[int, int]:
    """Return the maximum cost of input and fees, and of one output token per choice, in 1e-6 nano-dollars."""
    prices, tokens = model.prices, input_bound + hosted_calls * HOSTED_RESULT_TOKENS // 2
    # After each hosted tool call the model reads the prompt again, with every result so far.
    tokens = min(tokens, model.context_window or tokens) * (hosted_calls + 1)
    input_rate, output_rate = get_max_rates(prices, tokens, long_lived_cache)
    fees = prices.request_fee_nano_usd * MILLION
    if hosted_calls:
        fees += hosted_calls * max(prices.unit_rates.get(unit, 0) for unit in BILLED_TOOL_UNITS)
    return tokens * input_rate + fees, output_rate * choice_count


def compute_max_token_rate(prices: Prices) -> int:
    """Return the highest rate of any token class at any prompt length."""
    return max(get_max_rates(prices, sys.maxsize, long_lived_cache=True))


def get_max_rates(prices: Prices, input_bound: int, long_lived_cache: bool) -> tuple[int, int]:
    """Return the highest input and output rates up to `input_bound`, with cache writes and region surcharges."""
    input_rate = output_rate = 0
    for rates in (prices.rates, *(step.rates for step in prices.long_context if input_bound > step.above_input_tokens)):
        long_write_rate = rates.long_cache_write if long_lived_cache else 0
        input_rate = max(input_rate, rates.input, rates.cache_read, rates.cache_write, long_write_rate)
        output_rate = max(output_rate, rates.output)
    for unit, rate in prices.unit_rates.items():
        if unit in INPUT_UNITS:
            input_rate = max(input_rate, rate)
        elif unit in OUTPUT_UNITS:
            output_rate = max(output_rate, rate)
    # The provider account's settings can select a region.
    surcharge = max(prices.region_surcharges.values(), default=0)
    return add_percent(input_rate, surcharge), add_percent(output_rate, surcharge)
