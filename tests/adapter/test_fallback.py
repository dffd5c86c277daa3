"""Retries, fallback, breakers, deadlines and cancellation."""

import asyncio
import itertools
import time
from email.utils import formatdate

import pytest

from steproute.common.v1 import conversation_pb2 as pb
from steproute.common.v1 import errors_pb2 as errors
from steproute_services.adapter import breakers, provider_call, retry_policy
from steproute_services.adapter.breakers import CircuitBreaker
from tests.harness.adapter import (
    WEATHER_TOOL,
    build_assistant_message,
    build_tool_call,
    build_tool_result,
    build_user_message,
    dump_request_body,
    get_text,
)
from tests.harness.polling import wait_until
from tests.providers import Completion, ErrorResponse, Hang, RawResponse, TokenUsage, run_provider

SSE = {"content-type": "text/event-stream"}
DAILY_QUOTA_DETAILS = [{"violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}]}]


@pytest.fixture(autouse=True)
def short_retry_delays(monkeypatch):
    monkeypatch.setattr(retry_policy, "INITIAL_RETRY_DELAY_SECONDS", 0.001)


@pytest.fixture
async def fallback(adapter):
    server = await adapter.serve_provider("openai-compatible")
    server.respond = lambda request: Completion("From the fallback.")
    return server


FAILING_RESPONSES = {
    "server error": ErrorResponse(500),
    "overload": ErrorResponse(529),
    "rate limit": ErrorResponse(429),
    "retired model": ErrorResponse(404),
    "gateway page": RawResponse(b"<html>\xff Bad gateway</html>", 502),
    "redirect": RawResponse(status=307, headers={"location": "/elsewhere"}),
    "empty body": RawResponse(),
    "not json": RawResponse(b"data: {oops\n\n"),
    "wrong shape": RawResponse(
        b'{"choices":7,"output":7,"content":7,"candidates":7}', headers={"content-type": "application/json"}
    ),
    "cut body": RawResponse(b'{"id":', cut=True),
    "error after the opening events": Completion("", then=ErrorResponse(500)),
    "cut after the opening events": Completion("", then="cut"),
}


@pytest.mark.parametrize("failing_response", FAILING_RESPONSES.values(), ids=FAILING_RESPONSES)
async def test_failure_before_content_falls_back_transparently(adapter, fallback, kind, streamed, failing_response):
    first = await adapter.serve_provider(kind)
    first.enqueue(failing_response)
    response = await adapter.dispatch("Hi", first, fallback, streamed=streamed, expected_output_tokens=1000)
    assert (get_text(response), response.result.target.model) == ("From the fallback.", fallback.name)
    assert [attempt.HasField("failure") for attempt in response.result.attempts] == [True, False]
    is_interrupted = (isinstance(failing_response, RawResponse) and failing_response.status == 200) or getattr(
        failing_response, "then", None
    ) == "cut"
    # 1,000 unseen output tokens, and 50 estimated or 100 reported input tokens.
    estimates = (15_150_000, 15_300_000) if is_interrupted else (0,)
    assert len(first.requests) == 1
    assert response.result.cost_nano_usd - 600_000 in estimates
    assert response.result.usage.estimated == is_interrupted


async def test_a_fallback_is_charged_after_an_interrupted_attempt_with_no_price(adapter, fallback, streamed):
    unpriced = await adapter.serve_provider("openai-compatible", prices=None)
    unpriced.enqueue(RawResponse(b'{"id":', cut=True))
    result = (await adapter.dispatch("Hi", unpriced, fallback, streamed=streamed)).result
    assert (result.cost_nano_usd, result.usage.estimated) == (600_000, True)
    assert "whose price is unknown" in result.notes[-1]


async def test_an_empty_completion_is_estimated_after_an_interrupted_fallback(adapter, fallback, streamed):
    first = await adapter.serve_provider("openai-compatible")
    first.enqueue(Completion("", tokens=TokenUsage(100, 0)))
    fallback.enqueue(RawResponse(b'{"id":', cut=True))
    result = (await adapter.dispatch("Hi", first, fallback, streamed=streamed, expected_output_tokens=1000)).result
    assert not result.HasField("failure")
    assert (result.cost_nano_usd, result.usage.estimated) == (300_000 + 15_150_000, True)


async def test_oversized_response_is_aborted(adapter, fallback, kind, streamed, monkeypatch):
    monkeypatch.setattr(provider_call, "MAX_RESPONSE_BYTES", 1 << 20)
    first = await adapter.serve_provider(kind)
    first.enqueue(RawResponse(itertools.repeat(b"x" * 65_536), headers=SSE))
    response = await adapter.dispatch("Hi", first, fallback, streamed=streamed)
    assert "exceeded 1 MB" in response.result.attempts[0].failure.message
    assert get_text(response) == "From the fallback."
    await wait_until(lambda: first.requests[0].abandoned)


async def test_a_chain_that_fails_before_content_sends_only_the_failure(adapter, kind):
    chain = [await adapter.serve_provider(kind), await adapter.serve_provider(kind)]
    for server in chain:
        server.respond = lambda request: Completion("", then=ErrorResponse(500, "On fire."))
    async with adapter.open_stream("Hi", *chain) as events:
        (only_event,) = [event async for event in events]
    assert (only_event.HasField("opened"), list(only_event.deltas)) == (False, [])
    assert (only_event.result.failure.reason, only_event.result.cost_nano_usd) == (
        errors.ERROR_REASON_PROVIDER_FAILED,
        0,
    )
    assert all(
        f"{server.name}: the provider answered 500: On fire" in only_event.result.failure.message for server in chain
    )


@pytest.mark.parametrize("ending", [ErrorResponse(500), "cut", "closed"], ids=["error", "cut", "closed"])
async def test_a_failure_after_content_is_an_error_and_is_billed(adapter, fallback, kind, ending):
    first = await adapter.serve_provider(kind)
    first.enqueue(Completion("Sixteen letters.", then=ending))
    response = await adapter.dispatch("Hi", first, fallback, streamed=True)
    assert (get_text(response), response.answer.finish_reason) == ("Sixteen letters.", pb.FINISH_REASON_UNSPECIFIED)
    assert (response.result.failure.reason, fallback.requests) == (errors.ERROR_REASON_PROVIDER_FAILED, [])
    usage = response.result.usage
    assert (usage.estimated, usage.output_tokens) == (True, 4)
    assert usage.input_tokens == (100 if kind in ("anthropic", "gemini") else 50)
    assert response.result.cost_nano_usd == usage.input_tokens * 3_000 + 4 * 15_000


@pytest.mark.parametrize("inside_a_stream", [False, True])
async def test_invalid_request_is_not_retried_and_opens_no_breaker(adapter, fallback, kind, inside_a_stream):
    first = await adapter.serve_provider(kind)
    invalid_request = ErrorResponse(400, "That is not an image.")
    first.respond = lambda request: Completion("", then=invalid_request) if inside_a_stream else invalid_request
    for _ in range(breakers.FAILURES_TO_OPEN + 1):
        failure = (await adapter.dispatch("Hi", first, fallback, streamed=True)).result.failure
        assert (failure.reason, "That is not an image" in failure.message) == (
            errors.ERROR_REASON_PROVIDER_REJECTED,
            True,
        )
    assert (len(first.requests), fallback.requests) == (breakers.FAILURES_TO_OPEN + 1, [])


@pytest.mark.parametrize(
    ("kind", "scripted_response"),
    [
        ("openai", ErrorResponse(429, code="insufficient_quota")),
        ("openai", ErrorResponse(429, code="project_spend_limit_exceeded")),
        ("openai", Completion("", then=ErrorResponse(429, code="insufficient_quota"))),
        ("openai-compatible", ErrorResponse(402)),
        ("anthropic", ErrorResponse(400, "Your credit balance is too low to access the Anthropic API.")),
        ("anthropic", ErrorResponse(400, "You have reached your specified API usage limits.")),
        ("anthropic", ErrorResponse(429, code="enforced_spend_limit_reached")),
        ("anthropic", ErrorResponse(401)),
        ("gemini", ErrorResponse(400, code="API_KEY_INVALID")),
    ],
)
async def test_unusable_credential_starts_a_cooldown_for_all_its_models(adapter, fallback, kind, scripted_response):
    first = await adapter.serve_provider(kind)
    sibling = adapter.add_model("sibling", first.name, "another-model")
    first.enqueue(scripted_response)
    assert get_text(await adapter.dispatch("Hi", first, fallback, streamed=True)) == "From the fallback."
    attempts = (await adapter.dispatch("Hi", first, sibling, fallback)).result.attempts
    assert ([attempt.skipped for attempt in attempts], len(first.requests)) == ([True, True, False], 1)
    # With no fallback the cooldown is ignored, and the success closes the breaker.
    assert not (await adapter.dispatch("Hi", first)).result.HasField("failure")
    assert (await adapter.dispatch("Hi", first, fallback)).result.target.model == first.name


async def test_daily_quota_starts_one_models_cooldown_without_a_retry(adapter, fallback):
    first = await adapter.serve_provider("gemini")
    sibling = adapter.add_model("sibling", first.name, "gemini-helium")
    first.enqueue(ErrorResponse(429, details=DAILY_QUOTA_DETAILS))
    assert len((await adapter.dispatch("Hi", first)).result.attempts) == 1
    assert (await adapter.dispatch("Hi", first, sibling, fallback)).result.target.model == sibling
    assert len(first.requests) == 2


@pytest.mark.parametrize(
    ("kind", "scripted_response"),
    [
        ("openai", ErrorResponse(400, code="context_length_exceeded")),
        ("openai-compatible", ErrorResponse(400, "This model's maximum context length is 4096 tokens.")),
        ("anthropic", ErrorResponse(400, "prompt is too long: 250000 tokens > 200000 maximum")),
        ("gemini", ErrorResponse(400, "The input token count exceeds the maximum number of tokens allowed.")),
    ],
)
async def test_a_prompt_that_is_too_long_tries_the_next_model(adapter, fallback, kind, scripted_response):
    first = await adapter.serve_provider(kind)
    first.enqueue(scripted_response, scripted_response)
    assert get_text(await adapter.dispatch("Hi", first, fallback)) == "From the fallback."
    assert (await adapter.dispatch("Hi", first)).result.failure.reason == errors.ERROR_REASON_CONTEXT_TOO_LONG


async def test_the_last_model_is_retried_twice(adapter, kind, streamed):
    server = await adapter.serve_provider(kind)
    server.enqueue(ErrorResponse(503), ErrorResponse(429, headers={"retry-after-ms": "20"}), Completion("At last."))
    assert get_text(await adapter.dispatch("Hi", server, streamed=streamed)) == "At last."
    server.enqueue(
        ErrorResponse(503),
        ErrorResponse(503),
        ErrorResponse(503),
        ErrorResponse(503, headers={"x-should-retry": "false"}),
    )
    assert [len((await adapter.dispatch("Hi", server, streamed=streamed)).result.attempts) for _ in range(2)] == [3, 1]


@pytest.mark.parametrize(
    "build_rate_limit",
    [
        lambda: ErrorResponse(429, headers={"retry-after": "30"}),
        lambda: ErrorResponse(429, headers={"retry-after-ms": "30000", "retry-after": "1"}),
        lambda: ErrorResponse(429, headers={"retry-after": formatdate(time.time() + 30, usegmt=True)}),
        lambda: ErrorResponse(429, details=[{"retryDelay": "29.5s"}]),
    ],
    ids=["seconds", "milliseconds", "date", "body"],
)
async def test_retry_after_is_honoured_and_passed_on(adapter, build_rate_limit):
    server = await adapter.serve_provider("gemini")
    server.enqueue(build_rate_limit())
    for _ in range(2):
        failure = (await adapter.dispatch("Hi", server)).result.failure
        assert failure.reason == errors.ERROR_REASON_PROVIDER_RATE_LIMITED
        assert 15_000 < failure.retry_after_ms <= 30_000
    assert len(server.requests) == 1


@pytest.mark.parametrize("delays", list(itertools.permutations([1, 30, 5])))
def test_longest_cooldown_applies_in_any_order(delays):
    breaker = CircuitBreaker()
    for seconds in delays:
        breaker.record_retry_after(100, seconds)
        breaker.start_cooldown(100, seconds)
    assert (breaker.is_open(129.9), breaker.is_open(130)) == (True, False)
    breaker.record_success()
    assert breaker.retry_after_until == 130


def test_cooldown_doubles_only_after_half_open_failure():
    breaker = CircuitBreaker()
    for _ in range(50):
        breaker.record_failure(0)
    assert breaker.cooldown_until == 5
    breaker.admit_call(5)
    breaker.record_failure(6)
    assert breaker.cooldown_until == 16


async def test_stream_past_max_deltas_fails(adapter, monkeypatch):
    monkeypatch.setattr("steproute_services.adapter.attempt.MAX_DELTAS", 1_000)
    server = await adapter.serve_provider("openai-compatible")
    server.enqueue(
        RawResponse(itertools.repeat(b'data: {"choices":[{"delta":{"reasoning":"again "}}]}\n\n' * 100), headers=SSE)
    )
    assert "exceeded 1,000 deltas" in (await adapter.dispatch("Hi", server, streamed=True)).result.failure.message
    await wait_until(lambda: server.requests[0].abandoned)


async def test_breaker_opens_then_admits_one_half_open_call(adapter, fallback, monkeypatch):
    first = await adapter.serve_provider("openai-compatible")
    first.respond = lambda request: ErrorResponse(500)
    for _ in range(breakers.FAILURES_TO_OPEN + 3):
        await adapter.dispatch("Hi", first, fallback)
    assert len(first.requests) == breakers.FAILURES_TO_OPEN
    await adapter.dispatch("Hi", first, fallback, workspace="other")
    assert len(first.requests) == breakers.FAILURES_TO_OPEN + 1

    monkeypatch.setattr("steproute_services.adapter.dispatch.monotonic", lambda: time.monotonic() + 6)
    first.respond = lambda request: Completion(delay=0.05)
    responses = await asyncio.gather(*[adapter.dispatch("Hi", first, fallback) for _ in range(4)])
    assert [response.result.target.model for response in responses].count(first.name) == 1
    assert (await adapter.dispatch("Hi", first, fallback)).result.target.model == first.name


@pytest.mark.parametrize("hanging_response", [Hang(), Completion("", then=Hang())], ids=["no headers", "no content"])
async def test_attempt_timeout_leaves_time_for_the_fallback(adapter, fallback, streamed, hanging_response):
    first = await adapter.serve_provider("openai")
    await adapter.dispatch("Warm up", first, fallback, streamed=streamed)
    first.enqueue(hanging_response)
    assert (
        get_text(await adapter.dispatch("Hi", first, fallback, streamed=streamed, time_left_ms=1_000))
        == "From the fallback."
    )
    await wait_until(lambda: first.requests[-1].abandoned)


async def test_deadline_cancels_the_provider_call_and_bills_an_estimate(adapter, streamed):
    server = await adapter.serve_provider("openai-compatible")
    await adapter.dispatch("Warm up", server, streamed=streamed)
    server.enqueue(Completion("Some.", then=Hang()))
    result = (await adapter.dispatch("Hi", server, streamed=streamed, time_left_ms=300)).result
    assert (result.failure.reason, result.usage.estimated) == (errors.ERROR_REASON_DEADLINE_EXCEEDED, True)
    assert result.cost_nano_usd == 50 * 3_000 + (2 * 15_000 if streamed else 0)
    await wait_until(lambda: server.requests[-1].abandoned)


async def test_cancelling_reaches_the_provider(adapter, kind, streamed):
    server = await adapter.serve_provider(kind)
    server.enqueue(Hang())
    task = asyncio.create_task(adapter.dispatch("Hi", server, streamed=streamed))
    await wait_until(lambda: server.requests)
    task.cancel()
    await wait_until(lambda: server.requests[0].abandoned)


async def test_content_streams_immediately_and_disconnect_cancels_the_provider_call(adapter, kind):
    server = await adapter.serve_provider(kind)
    server.enqueue(Completion("Early.", then=Hang()))
    async with adapter.open_stream("Hi", server) as events:
        first = await anext(events)
    assert (first.deltas[0].part.text, first.opened.target.model) == ("Early.", server.name)
    await wait_until(lambda: server.requests[0].abandoned)


async def test_each_attempt_is_encoded_from_the_unmodified_prompt(adapter, kind):
    first, second, alone = (
        await adapter.serve_provider("anthropic"),
        await adapter.serve_provider(kind),
        await adapter.serve_provider(kind),
    )
    picture = pb.Message(role=pb.ROLE_USER, parts=[{"text": "Look."}, {"image": {"url": "https://example.com/a.png"}}])
    messages = [
        picture,
        build_assistant_message(build_tool_call("a:1")),
        build_tool_result("a:1"),
        build_user_message("And?"),
    ]
    request = adapter.build_request(pb.Prompt(messages=messages, tools=[WEATHER_TOOL], json_output={}), first, second)
    before = request.SerializeToString()
    first.enqueue(ErrorResponse(500))
    await adapter.node.peers.adapter.Dispatch(request)
    await adapter.dispatch(request.prompt, alone)
    assert (dump_request_body(second), request.SerializeToString()) == (dump_request_body(alone), before)


@pytest.mark.parametrize(("single_charge", "cost"), [(False, 930_000), (True, 330_000)])
async def test_a_billed_failure_counts_and_ends_a_capped_call(adapter, fallback, single_charge, cost):
    first = await adapter.serve_provider("gemini")
    first.enqueue(Completion("", finish="MALFORMED_FUNCTION_CALL", tokens=TokenUsage(100, 2)))
    result = (await adapter.dispatch("Hi", first, fallback, single_charge=single_charge)).result
    assert (result.cost_nano_usd, result.HasField("failure")) == (cost, single_charge)


async def test_empty_completion_after_a_tool_result_is_valid(adapter, kind, streamed):
    server = await adapter.serve_provider(kind)
    server.enqueue(Completion(""))
    prompt = pb.Prompt(
        messages=[build_user_message("Hi"), build_assistant_message(build_tool_call("a")), build_tool_result("a")],
        tools=[WEATHER_TOOL],
    )
    response = await adapter.dispatch(prompt, server, streamed=streamed)
    assert response.answer == pb.Answer(finish_reason=pb.FINISH_REASON_STOP)


@pytest.mark.parametrize(
    ("second_response", "expected_text", "expected_index", "expected_cost"),
    [
        (Completion("Violation."), "Violation.", 1, 1_200_000),
        (Completion(""), "", 1, 1_200_000),
        (ErrorResponse(503), "", 0, 600_000),
    ],
    ids=["content", "empty", "error"],
)
async def test_an_empty_completion_gets_one_fallback(
    adapter, kind, streamed, second_response, expected_text, expected_index, expected_cost
):
    chain = [await adapter.serve_provider(kind) for _ in range(3)]
    chain[0].enqueue(Completion(""))
    chain[1].enqueue(second_response)
    response = await adapter.dispatch("Reply with nothing if there is no violation.", *chain, streamed=streamed)
    assert (get_text(response), response.answer.finish_reason) == (expected_text, pb.FINISH_REASON_STOP)
    assert [len(server.requests) for server in chain] == [1, 1, 0]
    result = response.result
    assert (result.target.model, result.cost_nano_usd) == (chain[expected_index].name, expected_cost)
    assert [index for index, attempt in enumerate(result.attempts) if not attempt.HasField("failure")] == [
        expected_index
    ]
    assert not result.HasField("failure")


@pytest.mark.parametrize("ending", [b"", b"data: {oops\n\n"], ids=["cut", "malformed"])
async def test_a_capped_stream_with_only_interim_usage_is_charged_its_output_limit(adapter, ending):
    server = await adapter.serve_provider("gemini")
    interim = b'data: {"usageMetadata":{"promptTokenCount":100,"thoughtsTokenCount":5}}\n\n'
    server.enqueue(RawResponse([interim, ending], headers=SSE, cut=True))
    prompt = pb.Prompt(messages=[build_user_message("Hi")], max_output_tokens=2000)
    result = (await adapter.dispatch(prompt, server, streamed=True, single_charge=True)).result
    assert (result.usage.estimated, result.cost_nano_usd) == (True, 100 * 3_000 + 2000 * 15_000)


async def test_a_failed_connection_costs_nothing(adapter, streamed):
    async with run_provider("openai-compatible") as stopped:
        adapter.connect_provider("stopped", "openai-compatible", stopped.url, "key")
    model = adapter.add_model("stopped", "stopped", "house-8b", max_output_tokens=2000)
    result = (await adapter.dispatch("Hi", model, streamed=streamed, single_charge=True)).result
    assert (result.HasField("failure"), result.cost_nano_usd) == (True, 0)


async def test_an_empty_completion_with_no_fallback_is_the_response(adapter, kind, streamed):
    server = await adapter.serve_provider(kind)
    server.enqueue(Completion(""))
    response = await adapter.dispatch("Hi", server, streamed=streamed)
    assert (response.answer, len(server.requests)) == (pb.Answer(finish_reason=pb.FINISH_REASON_STOP), 1)
