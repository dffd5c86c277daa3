"""The cost of an attempt whose final usage is unknown, and the fallbacks that a cost limit still covers."""

from collections.abc import Iterable, Iterator

from steproute.adapter.v1.adapter_pb2 import DispatchRequest
from steproute.common.v1.conversation_pb2 import Part, Usage
from steproute.common.v1.routing_pb2 import Target
from steproute_services.common.conversation import estimate_token_count
from steproute_services.common.snapshot import WorkspaceView
from steproute_services.routing import cost_limits
from steproute_services.wire.features import count_choices
from steproute_services.wire.hosted_tools import count_max_hosted_calls


def estimate_usage(
    view: WorkspaceView,
    request: DispatchRequest,
    target: Target,
    usage: Usage,
    *,
    received_bytes: int,
    has_unseen_output: bool,
) -> int:
    """Fill in `usage` in place with estimates, and return the minimum charge for the attempt in nano-dollars.

    Under a cap or a budget the result is an upper bound on the provider's bill. Otherwise it is a best estimate.
    """
    output_limit = cost_limits.get_output_bound(view.get_model(target), target, request.prompt.max_output_tokens)
    # `received_bytes` covers only the first choice.
    choice_count = count_choices(request.prompt)
    if request.single_charge:
        output_tokens = (output_limit or 0) if has_unseen_output or choice_count > 1 else received_bytes
    else:
        output_tokens = estimate_token_count(received_bytes) + (
            request.expected_output_tokens if has_unseen_output else 0
        )
    if output_limit is not None:
        output_tokens = min(output_tokens, output_limit)
    usage.estimated = True
    usage.output_tokens = max(usage.output_tokens, output_tokens * choice_count)
    # The input count at the start of a stream omits what hosted tools add.
    if usage.input_tokens and not count_max_hosted_calls(request.prompt):
        return 0
    usage.input_tokens = usage.input_tokens or request.input_tokens
    tokens_per_choice = -(-usage.output_tokens // choice_count) or 1
    return compute_max_cost(view, request, target, tokens_per_choice) if request.single_charge else 0


def count_output_bytes(parts: Iterable[Part]) -> int:
    texts = (part.text or part.refusal or part.reasoning.text or part.tool_call.arguments_json for part in parts)
    return sum(len(text.encode()) for text in texts)


def compute_max_cost(view: WorkspaceView, request: DispatchRequest, target: Target, output_limit: int = 0) -> int:
    """Return the maximum cost of one attempt on `target` in nano-dollars; 0 if it is unknown."""
    input_bound, max_output_tokens, long_lived_cache, hosted_calls, choice_count = get_size_bounds(request)
    output_limit = output_limit or max_output_tokens
    return (
        cost_limits.compute_worst_case_cost(
            view, [target], input_bound, output_limit, long_lived_cache, hosted_calls, choice_count
        )
        or 0
    )


def select_affordable_fallbacks(
    view: WorkspaceView, request: DispatchRequest, chain: Iterable[Target], spent_nano_usd: int
) -> Iterator[Target]:
    """Yield the targets that the unspent part of `request.max_cost_nano_usd` covers, lowering output limits to fit."""
    remaining_nano_usd = request.max_cost_nano_usd - spent_nano_usd
    for target in chain:
        for limited_target in cost_limits.fit_chain_to_cost(
            view, [target], remaining_nano_usd, *get_size_bounds(request)
        ):
            if limited_target == target or limited_target.max_output_tokens >= cost_limits.MIN_USEFUL_OUTPUT_TOKENS:
                yield limited_target


def get_size_bounds(request: DispatchRequest) -> tuple[int, int, bool, int, int]:
    """Return the arguments of the `cost_limits` functions from `input_bound` to `choice_count`."""
    prompt = request.prompt
    if request.input_token_bound:
        input_bound, long_lived_cache = request.input_token_bound, request.long_lived_cache
    else:
        input_bound, long_lived_cache = (
            cost_limits.compute_input_token_bound(prompt),
            cost_limits.requests_long_lived_cache(prompt),
        )
    return (
        input_bound,
        prompt.max_output_tokens,
        long_lived_cache,
        count_max_hosted_calls(prompt),
        count_choices(prompt),
    )
