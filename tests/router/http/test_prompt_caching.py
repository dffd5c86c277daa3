"""Automatic prompt caching, and the removal of per-request nonces, through the HTTP endpoints."""

import uuid

import pytest

from tests.harness.prompt_cache import enable_cache_billing, start_caching_mesh
from tests.providers import Completion, ErrorResponse, FunctionCall, TokenUsage

MODELS = [
    ("gpt", "openai", "gpt-6-luna"),
    ("compatible", "openai-compatible", "house-8b"),
    ("gemini", "gemini", "gemini-4-carbon"),
    ("other-maker", "anthropic", "deepseek-v4"),
]
HEADER = "x-anthropic-billing-header: cc_version=2.1.177.01c; cc_entrypoint=cli; cch={};"
TOOLS = [{"type": "function", "function": {"name": "search", "parameters": {"type": "object"}}}]


@pytest.fixture
async def mesh(tmp_path):
    policies = [{"name": "repeats", "when": {"agent": "cached"}, "cache": {"ttl_seconds": 60}}]
    async with start_caching_mesh(tmp_path, MODELS, policies=policies) as mesh:
        yield mesh


def generate_text():
    return f"Policy {uuid.uuid4().hex}. " + "Follow the rule. " * 600


def build_messages(system, turn_count, question="Question"):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    for turn in range(1, turn_count):
        messages += [{"role": "assistant", "content": f"Answer {turn}"}, {"role": "user", "content": "Go on. " * 50}]
    return messages


async def post_json(mesh, path, **body):
    response = await mesh.http.post(f"/v1/{path}", json={"model": "claude"} | body)
    assert response.status_code == 200, response.text
    return response.json()


async def send_chat(mesh, messages, **fields):
    """Return the tokens that the call read from the cache, those that it wrote, and the other input tokens."""
    usage = (await post_json(mesh, "chat/completions", messages=messages, **fields))["usage"]
    details = usage["prompt_tokens_details"]
    read_tokens, write_tokens = details["cached_tokens"], details["cache_write_tokens"]
    return read_tokens, write_tokens, usage["prompt_tokens"] - read_tokens - write_tokens


async def test_markers_follow_the_prefixes_that_recur(mesh):
    system = generate_text()
    first, second, third = [await send_chat(mesh, build_messages(system, count)) for count in (1, 2, 3)]
    assert first[:2] == (0, 0)
    assert second == (0, sum(second), 0)
    assert third == (sum(second), sum(third) - sum(second), 0)

    # Another conversation reads the system prompt, and does not write its own question.
    read_tokens, write_tokens, _ = await send_chat(mesh, build_messages(system, 1, generate_text()))
    assert (read_tokens > 2500, write_tokens) == (True, 0)

    # A turn with more blocks than the provider's lookback still reads the previous turn.
    calls = [{"id": f"c{index}", "function": {"name": "search", "arguments": "{}"}} for index in range(15)]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "Found."} for call in calls]
    messages = [*build_messages(system, 3), {"role": "assistant", "tool_calls": calls}, *results]
    assert (await send_chat(mesh, messages))[0] == sum(third)

    # A document with a new question each time.
    document = {"type": "text", "text": generate_text()}
    prompts = [[{"role": "user", "content": [document, {"type": "text", "text": f"Why {n}?"}]}] for n in range(3)]
    usages = [await send_chat(mesh, messages) for messages in prompts]
    assert usages[2][0] == usages[1][1] > 2500

    # The tools, before a system prompt that changes.
    tools = [{"type": "function", "function": {"name": "search", "description": generate_text()}}]
    usages = [await send_chat(mesh, build_messages(generate_text(), 2), tools=tools) for _ in range(3)]
    assert usages[2][:2] == (usages[1][1], 0)
    assert 2500 < usages[2][0] < 2700


async def test_no_write_premium_without_evidence_of_reuse(mesh):
    server = mesh.servers["claude"]
    for turn_count in (1, 1, 2, 3, 4):  # single calls, and a conversation whose system prompt changes
        assert (await send_chat(mesh, build_messages(generate_text(), turn_count)))[:2] == (0, 0)

    messages = build_messages(generate_text(), 1)
    server.enqueue(ErrorResponse(400))
    assert (await mesh.http.post("/v1/chat/completions", json={"model": "claude", "messages": messages})).is_error
    assert (await send_chat(mesh, messages))[:2] == (0, 0)

    for _ in range(5):  # conversations that always end at their second turn
        question = generate_text()
        usages = [await send_chat(mesh, build_messages("Be brief.", count, question)) for count in (1, 2)]
    assert [usage[:2] for usage in usages] == [(0, 0), (0, 0)]

    marked = [{"type": "text", "text": generate_text(), "cache_control": {"type": "ephemeral"}}]
    for turn_count in (1, 2, 3):
        await send_chat(mesh, build_messages(marked, turn_count))
        assert server.requests[-1].content.count(b"cache_control") == 1


async def test_restored_reasoning_and_markers_keep_the_prefix_despite_a_nonce(mesh):
    server, system = mesh.servers["claude"], generate_text()
    enable_cache_billing(server)
    server.respond = lambda request: Completion(
        "", [FunctionCall("search")], "Plan.", tokens=server.prompt_cache.bill_request(request)
    )
    messages, completions = [{"role": "user", "content": "Find it."}], []
    for nonce in ("abcde", "fedcb", "aaaaa", "bbbbb"):
        system_message = {"role": "system", "content": f"{HEADER.format(nonce)}\n{system}"}
        completion = await post_json(mesh, "chat/completions", messages=[system_message, *messages], tools=TOOLS)
        completions.append(completion)
        calls = completion["choices"][0]["message"]["tool_calls"]
        result = {"role": "tool", "tool_call_id": calls[0]["id"], "content": "Nothing."}
        messages += [{"role": "assistant", "tool_calls": calls}, result]
    assert server.requests[-1].content.count(b'"signature"') == 3
    assert server.requests[-1].body["system"][0]["text"] == HEADER.format("bbbbb")
    assert len({completion["routing"]["run_id"] for completion in completions}) == 1
    usages = [completion["usage"] for completion in completions]
    assert usages[3]["prompt_tokens_details"]["cached_tokens"] == usages[2]["prompt_tokens"]


async def test_billing_header_reaches_no_other_provider_and_no_cache_key(mesh):
    for model, _, _ in MODELS:
        for nonce in ("36ee5", "0aaa9"):
            header = HEADER.format(nonce)
            blocks = [{"type": "text", "text": text} for text in (header, "Be brief.")]
            for system in (blocks, f"{header}\n\nBe brief.", f"{header}Be brief."):
                messages = [{"role": "user", "content": "Hi"}]
                await post_json(mesh, "messages", model=model, system=system, messages=messages, max_tokens=99)
        bodies = [request.content for request in mesh.servers[model].requests]
        assert bodies[:3] == bodies[3:]
        assert all(b"Be brief." in body and b"billing" not in body for body in bodies)

    fields = {"input": "Hi", "steproute": {"agent": "cached"}}
    responses = [await post_json(mesh, "responses", instructions=HEADER.format(n), **fields) for n in ("a", "b")]
    assert [bool(response["routing"].get("cached")) for response in responses] == [False, True]


async def test_billing_header_cannot_carry_unreserved_input(mesh):
    system = f"{HEADER.format('a' * 100_000)}\nBe brief."
    await post_json(mesh, "messages", system=system, messages=[{"role": "user", "content": "Hi"}], max_tokens=99)
    assert [block["text"] for block in mesh.servers["claude"].requests[-1].body["system"]] == [
        system[:256],
        "Be brief.",
    ]


async def test_receipt_assumes_a_cache_hit_only_for_an_unchanged_prefix(tmp_path):
    async with start_caching_mesh(tmp_path, MODELS[1:2], baseline="claude", flagship="claude") as mesh:
        mesh.servers["compatible"].respond = lambda request: Completion(tokens=TokenUsage(3000, 10))
        for last_date, is_hit in (("2027-01-08", True), ("2027-01-09", False)):
            system = generate_text()
            for turn_count in (1, 2):
                usage = await send_chat(mesh, build_messages(f"2027-01-08 {system}", turn_count, system))
            mesh.servers["claude"].enqueue(ErrorResponse(503))
            messages = build_messages(f"{last_date} {system}", 3, system)
            fields = {"messages": messages, "steproute": {"fallbacks": ["compatible"]}}
            routing = (await post_json(mesh, "chat/completions", **fields))["routing"]
            assert (routing["model"], usage[1] > 3000) == ("compatible", True)
            assert routing["receipt"]["baseline_cost_usd"] == pytest.approx((3000 * (0.3 if is_hit else 3) + 150) / 1e6)


async def test_receipt_gives_the_baseline_the_cache_hits_that_the_serving_model_lacks(tmp_path):
    policies = [{"name": "forced", "force_model": "compatible"}]
    async with start_caching_mesh(tmp_path, MODELS[1:2], baseline="claude", policies=policies) as mesh:
        mesh.servers["compatible"].respond = lambda request: Completion("Answer 1", tokens=TokenUsage(3000, 10))
        system, baseline_costs = generate_text(), []
        for turn_count in (1, 2):
            response = await post_json(mesh, "chat/completions", messages=build_messages(system, turn_count))
            baseline_costs.append(response["routing"]["receipt"]["baseline_cost_usd"])
        assert baseline_costs == pytest.approx([(3000 * 3 + 150) / 1e6, (3000 * 0.3 + 150) / 1e6])


async def test_affinity_key_is_stable_opaque_and_only_for_providers_that_accept_it(mesh):
    system = generate_text()
    for turn_count in (1, 2):
        for model in ("gpt", "compatible"):
            await post_json(mesh, "chat/completions", model=model, messages=build_messages(system, turn_count))
    await post_json(mesh, "chat/completions", model="gpt", messages=build_messages(system, 1), tools=TOOLS)
    await post_json(mesh, "responses", model="gpt", input=system, prompt_cache_key="mine")
    first, second, with_tools, own = [request.body["prompt_cache_key"] for request in mesh.servers["gpt"].requests]
    assert first == second != with_tools
    assert (len(bytes.fromhex(first)), own) == (16, "mine")
    assert not any(b"cache" in request.content for request in mesh.servers["compatible"].requests)
