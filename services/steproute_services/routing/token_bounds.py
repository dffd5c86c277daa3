"""The input token bounds that caps and budgets use: one token per byte, or a tight bound where that matters."""

from steproute.common.v1.conversation_pb2 import Prompt
from steproute_services.common.conversation import BYTES_PER_TOKEN
from steproute_services.common.pricing import MILLION
from steproute_services.common.snapshot import WorkspaceView
from steproute_services.routing.cost_limits import (
    FRAMING_TOKENS,
    MAX_TOKENS,
    MESSAGE_FRAMING_TOKENS,
    compute_input_token_bound,
    get_max_rates,
    list_texts,
)
from steproute_services.routing.token_savings import count_saved_tokens

# More than any context window holds. Text beyond it counts one token a byte.
MAX_COUNTED_CHARS = 8 * 2**20
# The tight bound of English prose, as a percentage of its bytes.
ENGLISH_BOUND_PERCENT = 50


def round_up_token_bound(tokens: int) -> int:
    """Round `tokens` up to four significant bits, so that similar calls share a cached decision."""
    dropped_bits = max(tokens.bit_length() - 4, 0)
    return min(-(-tokens >> dropped_bits) << dropped_bits, MAX_TOKENS)


def needs_tight_bound(view: WorkspaceView, byte_bound: int, max_output_tokens: int, cap_nano_usd: int) -> bool:
    """Return whether `byte_bound` could use half of the cap on any model, or crowd out `max_output_tokens`."""
    input_rate, output_rate = view.get_derived(_get_workspace_max_rates)
    cap = cap_nano_usd * MILLION
    return byte_bound * input_rate + max(max_output_tokens * output_rate, cap // 2) > cap


def compute_tight_token_bound(prompt: Prompt) -> int:
    """Return the byte bound minus the tokens that common words and letter pairs are certain to save, rounded up."""
    saved_tokens, remaining_chars = 0, MAX_COUNTED_CHARS
    for text in list_texts(prompt):
        saved_tokens += count_saved_tokens(text[: max(remaining_chars, 0)])
        remaining_chars -= len(text)
    return round_up_token_bound(compute_input_token_bound(prompt) - saved_tokens)


def estimate_token_bound(view: WorkspaceView, estimated_tokens: int, cap_nano_usd: int) -> int:
    """Estimate the router's input token bound for a recorded call, assuming one message in English."""
    text_bytes, framing_tokens = estimated_tokens * BYTES_PER_TOKEN, FRAMING_TOKENS + MESSAGE_FRAMING_TOKENS
    byte_bound = round_up_token_bound(text_bytes + framing_tokens)
    if not needs_tight_bound(view, byte_bound, 0, cap_nano_usd):
        return byte_bound
    return round_up_token_bound(text_bytes * ENGLISH_BOUND_PERCENT // 100 + framing_tokens)


def _get_workspace_max_rates(view: WorkspaceView) -> tuple[int, int]:
    models = (*view.known_models.values(), *view.platform_models.values())
    rates = [get_max_rates(model.prices, MAX_TOKENS, long_lived_cache=True) for model in models]
    return max((rate for rate, _ in rates), default=0), max((rate for _, rate in rates), default=0)
