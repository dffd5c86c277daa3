"""Gets a call's labels, and accounts for what the classifier model costs."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from steproute.classifier.v1.classifier_pb2 import ClassifyRequest, ClassifyResponse, Quote, Sample
from steproute.common.v1.errors_pb2 import ERROR_REASON_BUDGET_EXCEEDED, ERROR_REASON_RATE_LIMITED
from steproute.common.v1.labels_pb2 import Labels
from steproute.events.v1.events_pb2 import CALL_STATUS_STARTED, Event
from steproute.policy.v1.policy_pb2 import ReserveRequest, ThrottleRequest
from steproute_services.classification.labelling import label_by_rules
from steproute_services.common.deployments import list_deployment_names
from steproute_services.common.errors import SteprouteError, is_outcome_unknown
from steproute_services.events.log import EventLog
from steproute_services.mesh.peers import Peers
from steproute_services.router.call import Call
from steproute_services.router.decision_cache import CallerPolicy
from steproute_services.routing.budget_scope import get_classification_id

# How long the classifier service may take, beyond its model's own timeout, before the router's rules answer.
CLASSIFIER_GRACE_SECONDS = 1.0


class CostForecast(NamedTuple):
    """A call's cost limits under the rule-based labels, in nano-dollars."""

    cap: int | None
    min_reservation: int | None
    """The minimum that a budget must reserve to admit the call. None if no budget would admit it."""


class ClassifierClient:
    def __init__(self, peers: Peers, log: EventLog) -> None:
        self._peers = peers
        self._log = log

    async def get_labels(
        self,
        call: Call,
        sample: Sample,
        caller_policy: CallerPolicy,
        providers: frozenset[str],
        forecast_cost: Callable[[Labels], Awaitable[CostForecast]],
    ) -> Labels:
        """Return the call's labels, falling back to the rule-based ones if the classifier is unavailable.

        `providers` are the classifier model's that may be called; with none, only the label cache and the rules apply.
        """
        view = call.view
        if not view.config.classifier.model:
            # The service would run this same function, and the RPC costs more than the work.
            return await _label_in_batch(sample) if call.is_concurrent else label_by_rules(sample)
        request = ClassifyRequest(workspace=view.name, config_version=view.version, sample=sample)
        if providers:
            model = view.config.classifier.model
            request.model, request.call_id, request.time_left_ms = model, call.id, call.remaining_ms
            if view.deployments:
                request.deployments.extend(list_deployment_names(view.models[model], providers))
            request.quote_only = True
        try:
            lookup = await self._classify(call, request, CLASSIFIER_GRACE_SECONDS)
        except SteprouteError:
            return label_by_rules(sample)
        if not (
            lookup.HasField("quote")
            and await self._admit_classification(call, caller_policy, lookup.quote, await forecast_cost(lookup.labels))
        ):
            return lookup.labels

        # The worst-case cost stays in the record until a response replaces it, so a disconnect or crash loses no cost.
        call.record.overhead_nano_usd = lookup.quote.worst_case_nano_usd
        start_event = Event()
        start_event.CopyFrom(call.event)
        start_event.call.status = CALL_STATUS_STARTED
        await self._log.append(start_event)
        request.quote_only, request.time_left_ms = False, call.remaining_ms
        try:
            response = await self._classify(call, request, _get_timeout_seconds(call))
        except SteprouteError as error:
            if not is_outcome_unknown(error):
                call.record.overhead_nano_usd = 0
            return lookup.labels
        call.record.overhead_nano_usd = response.overhead.cost_nano_usd
        return response.labels

    async def _classify(self, call: Call, request: ClassifyRequest, timeout: float) -> ClassifyResponse:
        return await self._peers.classifier.Classify(request, timeout=min(timeout, call.remaining_seconds * 0.75))

    async def _admit_classification(
        self, call: Call, caller_policy: CallerPolicy, quote: Quote, forecast: CostForecast
    ) -> bool:
        """Return whether the cap and the budgets cover `quote`, and reserve it. Raise if the key is rate limited."""
        is_priced = quote.HasField("worst_case_nano_usd")
        if forecast.cap is not None and not (is_priced and quote.worst_case_nano_usd <= forecast.cap):
            return False
        if not caller_policy.has_budget:
            await enforce_rate_limit(self._peers, call, caller_policy)
            return True
        if not is_priced or forecast.min_reservation is None:
            return False
        # The completion's share is reserved too, so that a call that pays for its labels is then served.
        request = ReserveRequest(
            subject=caller_policy.subject,
            call_id=get_classification_id(call.id),
            run_id=call.routing.run_id,
            time_left_ms=int(_get_timeout_seconds(call) * 1000),
            rate_limit_counted=not call.rate_limit_pending,
            worst_case_nano_usd=quote.worst_case_nano_usd + forecast.min_reservation,
            expiry_cost_nano_usd=quote.worst_case_nano_usd,
        )
        # Set first: if the response is lost, the record must still release the reservation.
        call.record.classification_reserved = True
        try:
            await self._peers.policy.Reserve(request)
        except SteprouteError as error:
            if error.reason in (ERROR_REASON_BUDGET_EXCEEDED, ERROR_REASON_RATE_LIMITED):
                call.record.classification_reserved = False
            if error.reason == ERROR_REASON_BUDGET_EXCEEDED:
                return False
            raise
        call.rate_limit_pending = False
        return True


async def enforce_rate_limit(peers: Peers, call: Call, caller_policy: CallerPolicy) -> None:
    """Count `call` against its key's rate limit unless already counted; raise `rate_limited` if over it."""
    if call.rate_limit_pending:
        await peers.policy.Throttle(ThrottleRequest(subject=caller_policy.subject, call_id=call.id))
        call.rate_limit_pending = False


def _get_timeout_seconds(call: Call) -> float:
    return CLASSIFIER_GRACE_SECONDS + call.view.config.classifier.timeout_ms / 1000


async def _label_in_batch(sample: Sample) -> Labels:
    """Label `sample` by rules between two yields, so that concurrent calls are labelled with a hot CPU cache."""
    await asyncio.sleep(0)
    labels = label_by_rules(sample)
    await asyncio.sleep(0)
    return labels
