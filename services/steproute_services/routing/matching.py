"""Filters the models that can serve a call, and gives the cause of each exclusion."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from steproute.common.v1 import errors_pb2 as errors
from steproute.common.v1.conversation_pb2 import WIRE_FORMAT_CHAT, WIRE_FORMAT_CONVERSE
from steproute.common.v1.prices_pb2 import Rates
from steproute.resolver.v1.resolver_pb2 import ResolveRequest, ReviewedCall
from steproute_services.common.enum_codec import CAPABILITY
from steproute_services.common.errors import SteprouteError
from steproute_services.common.pricing import MILLION
from steproute_services.routing.candidates import UNLIMITED, Candidate, CandidateIndex
from steproute_services.routing.cost_limits import (
    MIN_USEFUL_OUTPUT_TOKENS,
    compute_affordable_output_tokens,
    format_cap,
)
from steproute_services.wire.openai_mappings import MIN_OUTPUT_TOKENS

MAX_NAMES_IN_ERROR = 8


class Exclusion(NamedTuple):
    cause: str
    reason: errors.ErrorReason.ValueType = errors.ERROR_REASON_NO_MATCHING_MODEL


DISABLED = Exclusion("disabled")
FAILED_GATE = Exclusion("failed the quality gate on this step")
CONTEXT_TOO_SMALL = Exclusion("the prompt and output exceed its context window", errors.ERROR_REASON_CONTEXT_TOO_LONG)
OVER_MAX_PRICE = Exclusion("more expensive than the requested model")
NOT_INDEPENDENT = Exclusion("same provider or maker as the call that this critic reviews")
UNPRICED_UNDER_CAP = Exclusion("no known price, which a cost cap needs", errors.ERROR_REASON_BLOCKED)
UNPRICED_UNDER_BUDGET = Exclusion("no known price, which a budget needs", errors.ERROR_REASON_BUDGET_EXCEEDED)
NO_PDF_URL = Exclusion("its provider cannot read a document by URL", errors.ERROR_REASON_UNSUPPORTED_FEATURE)
OUTPUT_LIMIT_TOO_HIGH = Exclusion("its context window would lower the output limit")
UNKNOWN_PDF_SUPPORT = Exclusion("not known to read PDFs")
NO_HOSTED_TOOLS = Exclusion("its provider cannot run the request's hosted tools")
# These apply only while another model matches, and are waived in this order.
WAIVABLE_EXCLUSIONS = (OUTPUT_LIMIT_TOO_HIGH, NO_HOSTED_TOOLS, UNKNOWN_PDF_SUPPORT)
INLINE_DOCUMENT_FORMATS = frozenset({WIRE_FORMAT_CHAT, WIRE_FORMAT_CONVERSE})


class Requirements(NamedTuple):
    """The constraints that the resolver may relax between matching passes."""

    capabilities: frozenset[int]
    failed_models: frozenset[str]
    """The models that failed the quality gate on this step."""
    max_price_model: Candidate | None = None
    reviewed: ReviewedCall | None = None
    """The call that a critic must not share a provider or a maker with."""
    waived: frozenset[Exclusion] = frozenset()
    """The `WAIVABLE_EXCLUSIONS` that do not apply."""


class MatchResult(NamedTuple):
    matches: list[Candidate]
    exclusions: dict[Candidate, Exclusion]


class Matcher:
    """Filters candidates for one request, narrowing the range of input tokens for which every result still holds."""

    def __init__(
        self,
        candidate_index: CandidateIndex,
        request: ResolveRequest,
        predicted_output_tokens: int,
        allowed_providers: frozenset[str],
    ) -> None:
        self._input_tokens = input_tokens = request.input_tokens
        self._predicted_output_tokens = predicted_output_tokens
        self._output_tokens = request.max_output_tokens or predicted_output_tokens
        self._budgeted = request.budgeted
        self._allowed_providers = allowed_providers
        self._outside_alias = Exclusion(f"its provider is outside {request.model}", errors.ERROR_REASON_BLOCKED)
        self._restrictions = {
            provider: Exclusion(f"the policy {policy!r} excludes its provider", errors.ERROR_REASON_BLOCKED)
            for provider, policy in request.ruling.fenced_providers.items()
        }
        self._required_format = request.native_format if request.native_features else None
        self._preferred_format = request.native_format if request.prefers_native_format else None
        self._has_pdf, self._has_pdf_url = request.has_pdf, request.has_pdf_url
        self._choice_count = request.extra_choices + 1
        self._unsupported_format = Exclusion(
            f"its provider cannot express {', '.join(request.native_features[:MAX_NAMES_IN_ERROR])}",
            errors.ERROR_REASON_UNSUPPORTED_FEATURE,
        )
        self._cap = request.ruling.max_cost_nano_usd if request.ruling.HasField("max_cost_nano_usd") else None
        self._input_token_bound = request.input_token_bound
        self._long_lived_cache = request.long_lived_cache
        self._hosted_calls = request.max_hosted_calls
        if self._cap is not None:
            self._predicted_over_cap = Exclusion(
                f"predicted to exceed {format_cap(self._cap)}", errors.ERROR_REASON_BLOCKED
            )
            self._input_over_cap = self._predicted_over_cap._replace(
                cause=f"the prompt could exceed {format_cap(self._cap)}"
            )

        thresholds = candidate_index.long_context_thresholds
        threshold_index = bisect_left(thresholds, input_tokens)
        self.min_input_tokens = max(
            (1 << input_tokens.bit_length()) // 2, thresholds[threshold_index - 1] + 1 if threshold_index else 0
        )
        self.max_input_tokens = min(
            (1 << input_tokens.bit_length()) - 1,
            thresholds[threshold_index] if threshold_index < len(thresholds) else UNLIMITED,
        )
        self._min_total_token_bound = self._input_token_bound + MIN_OUTPUT_TOKENS * self._choice_count
        max_total_tokens = max(
            self._min_total_token_bound, self.max_input_tokens + predicted_output_tokens * self._choice_count
        )
        self._max_safe_rate = UNLIMITED if self._cap is None else self._cap * MILLION // max_total_tokens

    @property
    def midpoint_input_tokens(self) -> int:
        """The middle of the valid input range. Scoring at this length makes cached and fresh decisions agree."""
        return (self.min_input_tokens + self.max_input_tokens) // 2

    def match(
        self, candidates: Iterable[Candidate], requirements: Requirements, *, is_explicit: bool = False
    ) -> MatchResult:
        """Partition `candidates` into matches and exclusions.

        `is_explicit` is for a pinned, forced or settled model: it skips the quality gate and relaxes the window check.
        """
        matches, exclusions = [], {}
        capabilities, failed_models = requirements.capabilities, requirements.failed_models
        allowed_providers = self._allowed_providers
        has_fast_path = not (
            self._required_format
            or self._preferred_format
            or self._has_pdf
            or requirements.reviewed
            or requirements.max_price_model
        )
        sufficient_window = self.max_input_tokens + self._output_tokens
        for candidate in candidates:
            # Fast path: most models meet these stricter conditions, and skip the search for an exclusion.
            if (
                has_fast_path
                and candidate.enabled
                and candidate.is_priced
                and candidate.context_window >= sufficient_window
                and candidate.max_token_rate <= self._max_safe_rate
                and candidate.provider_id in allowed_providers
                and candidate.name not in failed_models
                and capabilities <= candidate.capabilities
            ):
                matches.append(candidate)
            elif exclusion := self._find_exclusion(candidate, requirements, is_explicit) or (
                not is_explicit and self._find_waivable_exclusion(candidate, requirements.waived)
            ):
                exclusions[candidate] = exclusion
            else:
                matches.append(candidate)
        return MatchResult(matches, exclusions)

    def _find_exclusion(self, candidate: Candidate, requirements: Requirements, is_explicit: bool) -> Exclusion | None:
        capabilities, failed_models, max_price_model, reviewed, _ = requirements
        if not candidate.enabled:
            return DISABLED
        if candidate.provider_id not in self._allowed_providers:
            return self._restrictions.get(candidate.provider, self._outside_alias)
        if not capabilities <= candidate.capabilities:
            return _MISSING_CAPABILITY[min(capabilities - candidate.capabilities)]
        if self._required_format and self._required_format not in candidate.formats:
            return self._unsupported_format
        if self._has_pdf_url and INLINE_DOCUMENT_FORMATS.issuperset(candidate.formats):
            return NO_PDF_URL
        if not is_explicit and candidate.name in failed_models:
            return FAILED_GATE
        if reviewed and (candidate.provider == reviewed.provider or candidate.maker == reviewed.maker):
            return NOT_INDEPENDENT
        if max_price_model and is_more_expensive(candidate, max_price_model):
            return OVER_MAX_PRICE
        if is_explicit:
            # The length is an estimate, so a small excess is left for the provider to reject.
            input_capacity = UNLIMITED if candidate.embedding else candidate.context_window * 4 // 3
        else:
            # The adapter lowers a higher output limit to what the window holds.
            useful_tokens = max(self._predicted_output_tokens, MIN_USEFUL_OUTPUT_TOKENS)
            input_capacity = candidate.context_window - min(
                self._output_tokens, candidate.max_output_tokens, useful_tokens
            )
        if input_capacity < self.max_input_tokens and not self._check_input_fits(input_capacity):
            return CONTEXT_TOO_SMALL
        if self._cap is not None:
            return self._find_cap_exclusion(candidate, self._cap) if candidate.is_priced else UNPRICED_UNDER_CAP
        return UNPRICED_UNDER_BUDGET if self._budgeted and not candidate.is_priced else None

    def _find_waivable_exclusion(self, candidate: Candidate, waived: frozenset[Exclusion]) -> Exclusion | None:
        if self._has_pdf and not candidate.is_known_pdf_reader and UNKNOWN_PDF_SUPPORT not in waived:
            return UNKNOWN_PDF_SUPPORT
        if self._preferred_format and self._preferred_format not in candidate.formats and NO_HOSTED_TOOLS not in waived:
            return NO_HOSTED_TOOLS
        input_capacity = candidate.context_window - min(self._output_tokens, candidate.max_output_tokens)
        if OUTPUT_LIMIT_TOO_HIGH in waived or self._check_input_fits(input_capacity):
            return None
        return OUTPUT_LIMIT_TOO_HIGH

    def _find_cap_exclusion(self, candidate: Candidate, cap: int) -> Exclusion | None:
        input_rate, output_rate = candidate.get_rates(self._input_tokens)
        output_rate *= self._choice_count
        input_budget = cap * MILLION - min(self._predicted_output_tokens, candidate.max_output_tokens) * output_rate
        if input_budget < 0 or (input_rate and not self._check_input_fits(input_budget // input_rate)):
            return self._predicted_over_cap
        has_fees = self._hosted_calls or candidate.model.prices.request_fee_nano_usd
        if not has_fees and self._min_total_token_bound * candidate.max_token_rate <= cap * MILLION:
            return None
        affordable_tokens = compute_affordable_output_tokens(
            candidate.model,
            cap,
            self._input_token_bound,
            self._long_lived_cache,
            self._hosted_calls,
            self._choice_count,
        )
        return None if affordable_tokens >= (0 if candidate.embedding else MIN_OUTPUT_TOKENS) else self._input_over_cap

    def _check_input_fits(self, token_limit: int) -> bool:
        """Return whether the input is within `token_limit`, and narrow the valid input range to that side of it."""
        if self._input_tokens > token_limit:
            self.min_input_tokens = max(self.min_input_tokens, token_limit + 1)
            return False
        self.max_input_tokens = min(self.max_input_tokens, token_limit)
        return True


_MISSING_CAPABILITY: dict[int, Exclusion] = {
    value: Exclusion(f"lacks {name}") for name, value in CAPABILITY.values.items()
}


def build_no_match_error(
    summary: str, exclusions: Mapping[Candidate, Exclusion], *, is_explicit: bool = False
) -> SteprouteError:
    """Return an error that lists the cause of each exclusion after `summary`."""
    names_by_exclusion = defaultdict(list)
    for candidate, exclusion in exclusions.items():
        names_by_exclusion[exclusion].append(candidate.name)
    causes = [f"{_format_names(names)}: {exclusion.cause}" for exclusion, names in names_by_exclusion.items()]
    reasons = {exclusion.reason for exclusion in names_by_exclusion if exclusion is not DISABLED}
    reason = reasons.pop() if len(reasons) == 1 else errors.ERROR_REASON_NO_MATCHING_MODEL
    if reason == errors.ERROR_REASON_BLOCKED and not is_explicit:
        reason = errors.ERROR_REASON_NO_MATCHING_MODEL
    return SteprouteError(reason, f"{summary} {'; '.join(causes[:MAX_NAMES_IN_ERROR]) or 'There is no model'}.")


def exceeds_rates(rates: Rates, max_rates: Rates) -> bool:
    """Return whether the input rate or the output rate is higher than that of `max_rates`."""
    return rates.input > max_rates.input or rates.output > max_rates.output


def is_more_expensive(candidate: Candidate, max_price_model: Candidate) -> bool:
    """Return whether `candidate` costs more than `max_price_model`; compare tiers if the latter has no price."""
    if not max_price_model.is_priced:
        return candidate.tier > max_price_model.tier
    return not candidate.is_priced or exceeds_rates(candidate.base_rates, max_price_model.base_rates)


def _format_names(names: list[str]) -> str:
    omitted_count = len(names) - MAX_NAMES_IN_ERROR
    return ", ".join(names[:MAX_NAMES_IN_ERROR]) + (f" and {omitted_count} more" if omitted_count > 0 else "")
