"""Sending one prompt to the models of its fallback chain, with retries and timeouts."""

import asyncio
from copy import copy
from time import monotonic
from typing import NamedTuple

import httpx

from steproute.adapter.v1.adapter_pb2 import Continuation, DispatchRequest, DispatchStreamResponse
from steproute.common.v1.conversation_pb2 import Message
from steproute.common.v1.errors_pb2 import ERROR_REASON_PROVIDER_FAILED, ERROR_REASON_UNSUPPORTED_FEATURE, Failure
from steproute.common.v1.routing_pb2 import Attempt as AttemptRecord
from steproute.common.v1.routing_pb2 import Dispatched, Target
from steproute_services.adapter import billing, retry_policy
from steproute_services.adapter.attempt import ProviderAttempt, build_provider_request
from steproute_services.adapter.chain import FallbackChain
from steproute_services.adapter.endpoints import Endpoint, EndpointRegistry
from steproute_services.adapter.prompt_cache import CachePlan, PromptCache
from steproute_services.adapter.reasoning import ReasoningStore, count_added_bytes, has_reasoning_state, strip_reasoning
from steproute_services.common.deployments import get_deployment_name
from steproute_services.common.enum_codec import THINKING
from steproute_services.common.errors import SteprouteError, build_invalid_request_error
from steproute_services.common.snapshot import WorkspaceView
from steproute_services.common.timeout import Timeout
from steproute_services.routing.cost_limits import MIN_USEFUL_OUTPUT_TOKENS, describe_chain_changes
from steproute_services.wire.egress.errors import ErrorCause, ProviderError

DEFAULT_TIMEOUT_SECONDS = 600.0
EMPTY_COMPLETION = Failure(reason=ERROR_REASON_PROVIDER_FAILED, message="the provider's completion was empty")


class DispatchResources(NamedTuple):
    transport: httpx.AsyncBaseTransport
    endpoints: EndpointRegistry
    reasoning_store: ReasoningStore
    prompt_cache: PromptCache


class _InputBoundExceededError(Exception):
    """Stored reasoning adds `args[0]` bytes to the prompt, which `max_cost_nano_usd` does not cover."""


class Dispatch:
    """Call `run_chain`, then for its attempt `read_chunk` to the end and `finish_attempt`. Always call `close`."""

    def __init__(
        self,
        resources: DispatchResources,
        view: WorkspaceView,
        request: DispatchRequest,
        result: Dispatched,
        *,
        is_streamed: bool,
    ) -> None:
        if not (request.chain and request.prompt.messages):
            raise build_invalid_request_error("A dispatch requires a non-empty chain and prompt.messages.")
        self._resources = resources
        self._view = view
        self._request = request
        self._chain = FallbackChain(resources.endpoints, view, request)
        self._prompt = request.prompt
        self._is_streamed = is_streamed
        self._result = result
        self._deadline = monotonic() + (request.time_left_ms / 1000 or DEFAULT_TIMEOUT_SECONDS)
        self._attempt: ProviderAttempt | None = None
        self._deferred_error: ProviderError | None = None
        self._cache_plan: CachePlan | None = None
        self._index = 0
        self._target: Target
        self._endpoint: Endpoint
        self._attempt_record: AttemptRecord
        self._attempt_start_time = 0.0
        self._can_continue = False
        self._restored_tokens = self._free_output_tokens = 0
        self._empty_result: Dispatched | None = None
        """The result after an empty completion, which is returned unless one fallback produces content."""
        result.cost_nano_usd = self._initial_cost = 0
        if request.HasField("previous_result"):
            previous = request.previous_result
            result.CopyFrom(previous)
            result.ClearField("failure")
            self._initial_cost = previous.cost_nano_usd
            self._empty_result = previous if previous.HasField("target") else None

    async def run_chain(self) -> ProviderAttempt | None:
        """Try each target in order, and return the first attempt that produces content.

        Return None if there is none: the result then has a failure or an empty completion, or a continuation is due.
        """
        result = self._result
        for index, target in enumerate(self._chain.targets):
            self._index, self._target, self._endpoint = index, target, self._chain.get_endpoint(target)
            try:
                attempt = await self._try_model(index)
            except _InputBoundExceededError as exceeded:
                self._restored_tokens = exceeded.args[0]
                return None
            except ProviderError as error:
                cause = error.cause
                if cause in retry_policy.FINAL_CAUSES or (self._empty_result and not self._attempt_record.skipped):
                    break
            else:
                if self._empty_result:
                    next(record for record in result.attempts if not record.HasField("failure")).failure.CopyFrom(
                        EMPTY_COMPLETION
                    )
                    return attempt
                if not (self._is_unsent_and_empty(attempt) and self._chain.has_fallback(index, monotonic())):
                    return attempt
                await self.finish_attempt(attempt)
                await attempt.call.close()
                self._empty_result = copy(result)
            if self._request.single_charge and (
                self._is_single_charge_used() or not self._chain.has_other_deployment(index)
            ):
                self._can_continue = self._request.HasField("max_cost_nano_usd")
                break
        if empty_result := self._empty_result:
            billing.replace_usage(result, empty_result.usage)
            result.rates.CopyFrom(empty_result.rates)
            result.upstream_model = empty_result.upstream_model
        else:
            result.failure.CopyFrom(retry_policy.build_chain_failure(result.attempts, cause))
        return None

    def write_continuation(self, continuation: Continuation) -> None:
        """Fill `continuation` if the router should dispatch again. Call it after `run_chain` returned None."""
        if self._restored_tokens:
            chain = self._chain.targets[self._index :]
            continuation.MergeFrom(Continuation(chain=chain, restored_tokens=self._restored_tokens))
        elif self._can_continue:
            fallbacks = self._chain.targets[self._index + 1 :]
            affordable = [*self._chain.select_affordable_fallbacks(self._index, self._result.cost_nano_usd)]
            self._result.notes.extend(
                describe_chain_changes(fallbacks, affordable, "the cap or budget after a billed attempt")
            )
            if affordable:
                continuation.chain.extend(affordable)

    async def read_chunk(self, attempt: ProviderAttempt) -> None:
        """Decode the next chunk of a started stream. It is too late to fall back, so a failure goes in the result."""
        try:
            if self._deferred_error:
                raise self._deferred_error
            try:
                with Timeout(self._deadline - monotonic()):
                    await attempt.read_chunk()
            except TimeoutError:
                raise ProviderError(ErrorCause.DEADLINE, "the call's deadline expired during the stream") from None
        except ProviderError as error:
            self._record_failure(error, attempt)
            self._result.failure.CopyFrom(retry_policy.build_chain_failure(self._result.attempts[-1:], error.cause))

    def write_opening_event(self, attempt: ProviderAttempt, event: DispatchStreamResponse) -> None:
        """Fill `event` with the attempts, usage and cost so far, which the router records if the call is abandoned."""
        event.previous_cost_nano_usd = self._result.cost_nano_usd
        event.has_hidden_output = billing.has_hidden_output(attempt.decoder)
        opened = event.opened
        opened.CopyFrom(self._result)
        billing.discard_implausible_usage(attempt.decoder)
        billing.charge_usage(opened, self._view, self._target, attempt.decoder)
        opened.notes.extend(attempt.state.notes)

    async def finish_attempt(self, attempt: ProviderAttempt) -> None:
        """Record a successful attempt: reset its breakers, bill it and save its reasoning state."""
        endpoint, decoder = self._endpoint, attempt.decoder
        endpoint.model_breaker.record_success()
        endpoint.credential_breaker.record_success()
        self._attempt_record.duration_ms = self._get_elapsed_ms()
        billing.bill_attempt(self._result, self._view, self._request, self._target, decoder)
        self._chain.record_usage(decoder.usage)
        if self._cache_plan:
            self._resources.prompt_cache.record_completion(self._request, self._cache_plan)
        if decoder.has_reasoning:
            await self._resources.reasoning_store.save_turn(self._request, endpoint, decoder)

    async def close(self) -> None:
        if self._attempt:
            await self._attempt.call.close()

    async def _try_model(self, index: int) -> ProviderAttempt:
        """Call the target at `index`, and retry without reasoning state, a thinking budget or a limit that it rejects.

        A transient error is retried only if no fallback is available.
        """
        endpoint, request = self._endpoint, self._request
        messages = await self._resources.reasoning_store.restore_messages(request, endpoint)
        if request.HasField("max_cost_nano_usd"):
            restored_bytes = count_added_bytes(self._prompt.messages[:], messages)
            if restored_bytes > request.restored_tokens:
                raise _InputBoundExceededError(restored_bytes)
        self._cache_plan = await self._resources.prompt_cache.create_plan(request, endpoint)
        await self._await_admission(index)
        thinking_budget = requested_budget = THINKING.names.get(request.thinking)
        thinking_key = retry_policy.build_thinking_key(request, requested_budget) if requested_budget else None
        if thinking_key in endpoint.rejected_thinking_keys:
            thinking_budget = None
        retry_count, was_state_stripped, self._free_output_tokens = 0, False, 0
        while True:
            try:
                attempt = await self._run_attempt(messages, thinking_budget, index)
                break
            except ProviderError as error:
                if self._is_single_charge_used():
                    raise
                if error.cause is ErrorCause.STALE_STATE and has_reasoning_state(messages):
                    messages, was_state_stripped = strip_reasoning(messages), True
                elif error.cause is ErrorCause.THINKING_REJECTED and thinking_budget:
                    thinking_budget = None
                elif self._can_lower_output_limit(error):
                    self._free_output_tokens = error.free_output_tokens
                else:
                    delay = retry_policy.compute_retry_delay(error, retry_count, self._deadline - monotonic())
                    if delay is None or self._empty_result or self._chain.has_fallback(index, monotonic()):
                        raise
                    retry_count += 1
                    await asyncio.sleep(delay)
                    if self._chain.compute_capacity_delay(self._target, monotonic()):
                        raise
        if was_state_stripped:
            attempt.state.add_note("earlier reasoning was left out, as the provider rejected it")
        if requested_budget and not thinking_budget:
            endpoint.rejected_thinking_keys.add(thinking_key)
            attempt.state.add_note(
                f"the provider rejected thinking budget {requested_budget}, so the model's default applied"
            )
        return attempt

    async def _await_admission(self, index: int) -> None:
        """Raise `ProviderError` if the target at `index` must be skipped, and otherwise wait out its `Retry-After`."""
        endpoint, now = self._endpoint, monotonic()
        if not endpoint.is_available(now):
            has_fallback = self._chain.has_fallback(index, now)
            if error := retry_policy.get_skip_error(endpoint, has_fallback, now, self._deadline - now):
                raise self._record_skip(error)
            if (delay := endpoint.model_breaker.retry_after_until - now) > 0:
                await asyncio.sleep(delay)
                now += delay
        if delay := self._chain.compute_capacity_delay(self._target, now):
            message = f"at its requests_per_minute or tokens_per_minute for {delay:.1f} s"
            raise self._record_skip(ProviderError(ErrorCause.RATE_LIMITED, message, delay))
        endpoint.model_breaker.admit_call(now)
        endpoint.credential_breaker.admit_call(now)

    def _record_skip(self, error: ProviderError) -> ProviderError:
        self._add_attempt_record().MergeFrom(
            AttemptRecord(skipped=True, failure=retry_policy.build_attempt_failure(self._endpoint, error))
        )
        return error

    async def _run_attempt(self, messages: list[Message], thinking_budget: str | None, index: int) -> ProviderAttempt:
        """Send one request and wait for its first content. A failure is recorded, billed and raised."""
        record = self._add_attempt_record()
        attempt = self._attempt = self._create_attempt(messages, thinking_budget)
        self._chain.record_request(self._target, self._attempt_start_time)
        timeout_seconds, cause = self._deadline - monotonic(), ErrorCause.DEADLINE
        if self._request.is_cascade_member:
            timeout_seconds = retry_policy.compute_member_timeout(attempt.state, timeout_seconds)
        elif self._chain.has_fallback_after_timeout(index, self._result.cost_nano_usd, monotonic()):
            timeout_seconds, cause = (
                retry_policy.compute_attempt_timeout(attempt.state, timeout_seconds),
                ErrorCause.ATTEMPT_TIMEOUT,
            )
        try:
            try:
                with Timeout(timeout_seconds):
                    await attempt.send_request()
            except TimeoutError:
                if self._request.is_cascade_member:
                    self._endpoint.model_breaker.record_failure(monotonic())
                raise ProviderError(cause, f"no response within {timeout_seconds:.1f} s") from None
        except ProviderError as error:
            if not (self._is_streamed and attempt.decoder.has_visible_content):
                self._record_failure(error, attempt)
                await attempt.call.close()
                raise
            # Content and error arrived in one chunk. Defer the error, so that chunking does not change the outcome.
            self._deferred_error = error
        record.http_status = attempt.call.status
        record.first_token_ms = self._get_elapsed_ms()
        self._result.target.CopyFrom(self._target)
        return attempt

    def _create_attempt(self, messages: list[Message], thinking_budget: str | None) -> ProviderAttempt:
        try:
            provider_request = build_provider_request(
                self._request, self._target, self._endpoint, messages, thinking_budget, is_streamed=self._is_streamed
            )
            if self._free_output_tokens:
                provider_request = provider_request._replace(free_output_tokens=self._free_output_tokens)
            provider_request = self._resources.prompt_cache.prepare_request(
                self._request, self._endpoint, provider_request, self._cache_plan
            )
            return ProviderAttempt(self._resources.transport, self._endpoint, provider_request)
        except SteprouteError as error:
            self._attempt_record.skipped = True
            self._attempt_record.failure.CopyFrom(error.failure)
            is_unsupported = error.reason == ERROR_REASON_UNSUPPORTED_FEATURE
            raise ProviderError(ErrorCause.UNSUPPORTED if is_unsupported else ErrorCause.REJECTED, str(error)) from None

    def _can_lower_output_limit(self, error: ProviderError) -> bool:
        """Return whether `error` is the model's first overflow, and a useful lower output limit would avoid it."""
        output_limit = self._attempt.state.request.output_limit if self._attempt else 0
        return not self._free_output_tokens and MIN_USEFUL_OUTPUT_TOKENS <= error.free_output_tokens < output_limit

    def _is_single_charge_used(self) -> bool:
        return self._request.single_charge and self._result.cost_nano_usd > self._initial_cost

    def _is_unsent_and_empty(self, attempt: ProviderAttempt) -> bool:
        return attempt.decoder.is_unexpectedly_empty and not (self._is_streamed and attempt.decoder.has_visible_content)

    def _add_attempt_record(self) -> AttemptRecord:
        self._attempt_start_time = monotonic()
        self._attempt_record = self._result.attempts.add(
            model=self._target.model, provider=self._endpoint.connection.name
        )
        if self._view.deployments:
            self._attempt_record.deployment = get_deployment_name(self._target)
        return self._attempt_record

    def _record_failure(self, error: ProviderError, attempt: ProviderAttempt) -> None:
        record, decoder = self._attempt_record, attempt.decoder
        record.failure.CopyFrom(retry_policy.build_attempt_failure(self._endpoint, error))
        record.http_status, record.duration_ms = attempt.call.status, self._get_elapsed_ms()
        retry_policy.update_breakers(self._endpoint, error, monotonic())
        if (
            decoder.is_usage_final
            or decoder.has_visible_content
            or decoder.has_reasoning
            or attempt.call.may_be_billed(error)
        ):
            # Gemini reports usage with every chunk, so a stream's counts are final only at its end.
            is_truncated = self._is_streamed and (decoder.has_visible_content or retry_policy.is_interruption(error))
            billing.bill_attempt(
                self._result, self._view, self._request, self._target, decoder, is_truncated=is_truncated
            )
        self._chain.record_usage(decoder.usage)

    def _get_elapsed_ms(self) -> int:
        return round((monotonic() - self._attempt_start_time) * 1000)
