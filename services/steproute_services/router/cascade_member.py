"""The dispatch of one member of a cascade."""

import time
from collections.abc import Hashable

from steproute.adapter.v1.adapter_pb2 import DispatchRequest, DispatchResponse
from steproute.common.v1.conversation_pb2 import Answer
from steproute.common.v1.errors_pb2 import ERROR_REASON_CANCELLED, Failure
from steproute.common.v1.routing_pb2 import CascadeMember, Dispatched
from steproute_services.common.deployments import get_deployment_name
from steproute_services.common.pricing import compute_cost
from steproute_services.router.call import Call
from steproute_services.routing.attempt_costs import compute_max_cost, estimate_usage
from steproute_services.routing.cascade_agreement import compute_agreement_key

CANCELLED = Failure(reason=ERROR_REASON_CANCELLED, message="cancelled before the provider responded")


class MemberDispatch:
    """A member's request and result. Until a response or an error arrives, `result` is that of a cancelled attempt."""

    def __init__(self, call: Call, member: CascadeMember, template: DispatchRequest, predicted_tokens: int) -> None:
        self._call, self._start_time = call, time.monotonic()
        self.target = member.target
        self.request = request = DispatchRequest()
        request.CopyFrom(template)
        del request.chain[:]
        request.chain.append(member.target)
        request.thinking, request.is_cascade_member = member.thinking, True
        request.expected_output_tokens = call.prompt.max_output_tokens or predicted_tokens
        if request.single_charge:
            request.max_cost_nano_usd = compute_max_cost(call.view, request, member.target)
        self.answer = Answer()
        self.agreement_key: Hashable | None = None
        self.duration_ms = 0
        self.record_failure(CANCELLED, may_be_billed=True)

    def add_restored_tokens(self, restored_tokens: int) -> int:
        """Raise the input token bound to cover `restored_tokens`, and return the increase in the maximum cost."""
        request, previous_cost = self.request, self.request.max_cost_nano_usd
        request.input_token_bound += restored_tokens - request.restored_tokens
        request.restored_tokens = restored_tokens
        request.max_cost_nano_usd = compute_max_cost(self._call.view, request, self.target)
        return request.max_cost_nano_usd - previous_cost

    def record_response(self, response: DispatchResponse) -> None:
        self.answer, self.result, self.duration_ms = response.answer, response.result, self._get_elapsed_ms()
        self.agreement_key = compute_agreement_key(self.request.prompt, response.answer, self._call.step.compare)

    def record_failure(self, failure: Failure, *, may_be_billed: bool) -> None:
        """Record an attempt that the adapter did not report, with an estimated cost if `may_be_billed`."""
        view, target = self._call.view, self.target
        model = view.get_model(target)
        self.result = result = Dispatched(failure=failure, cost_nano_usd=0)
        self.duration_ms = self._get_elapsed_ms()
        result.attempts.add(
            model=target.model,
            # Only the adapter knows which of several deployments it selected.
            provider="" if len(target.deployments) > 1 else model.provider,
            deployment=get_deployment_name(target),
            failure=failure,
            duration_ms=self.duration_ms,
            skipped=not may_be_billed,
        )
        if may_be_billed:
            min_cost = estimate_usage(
                view, self.request, target, result.usage, received_bytes=0, has_unseen_output=True
            )
            result.cost_nano_usd = max(compute_cost(model.prices, result.usage), min_cost)

    def _get_elapsed_ms(self) -> int:
        return round((time.monotonic() - self._start_time) * 1000)
