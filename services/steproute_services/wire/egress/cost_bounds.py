"""Edits to a provider request that keep its cost within the worst case reserved for a cap or a budget."""

from collections.abc import Iterator

from steproute.common.v1.conversation_pb2 import WIRE_FORMAT_RESPONSES
from steproute_services.wire.egress.request import ProviderRequest
from steproute_services.wire.features import count_choices
from steproute_services.wire.hosted_tools import limit_hosted_calls
from steproute_services.wire.json_values import Json

PREMIUM_SERVICE_TIERS = ("priority", "fast", "ultrafast")
# Compatible servers' own names for the output limit. llama.cpp gives `n_predict` precedence over `max_tokens`.
OUTPUT_LIMIT_ALIASES = ("n_predict", "num_predict", "max_new_tokens")


def enforce_cost_bounds(request: ProviderRequest, body: Json) -> list[str]:
    """Remove or lower the fields of `body` that could exceed the worst case, and return a note for each."""
    notes = [
        f"left out {name} {body.pop(name)}, as caps and budgets are computed at standard prices"
        for name in ("service_tier", "speed")
        if body.get(name) in PREMIUM_SERVICE_TIERS
    ]
    if request.format == WIRE_FORMAT_RESPONSES and body.get("service_tier") in (None, "auto"):
        # Otherwise OpenAI uses the project's tier, which may be priority.
        body["service_tier"] = "default"
    native = request.prompt.native
    if native.features or native.fields_json:
        # A gRPC caller's `n` has not been validated.
        if body.get("n") not in (None, choice_count := count_choices(request.prompt)):
            body["n"] = choice_count
            notes.append(f"n was set to {choice_count}, to fit a cap or a budget")
        notes += _enforce_output_limit(body, request.output_limit)
        notes += limit_hosted_calls(body, request.format)
    return notes


def _enforce_output_limit(body: Json, output_limit: int) -> Iterator[str]:
    """Keep passed-through fields from generating more than `output_limit` tokens, yielding a note for each change."""
    if body.get("best_of") not in (None, 1):
        del body["best_of"]
        yield "left out best_of, as a cap or a budget covers one completion"
    for name in OUTPUT_LIMIT_ALIASES:
        value = body.get(name)
        # A negative value means no limit.
        if output_limit and value is not None and not (type(value) is int and 0 < value <= output_limit):
            body[name] = output_limit
            yield f"{name} was set to the output limit, {output_limit:,} tokens, to fit a cap or a budget"
