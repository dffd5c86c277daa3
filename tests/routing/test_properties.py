"""What must hold for every decision, whatever the call."""

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from steproute.common.v1 import labels_pb2 as pb
from steproute.common.v1.conversation_pb2 import ROLE_USER, Image, Message, Part, Prompt, ToolResult, Usage
from steproute.common.v1.prices_pb2 import Rates
from steproute.common.v1.routing_pb2 import Target
from steproute.discovery.v1.discovery_pb2 import Guidance
from steproute.policy.v1.policy_pb2 import Ruling
from steproute.resolver.v1.resolver_pb2 import Continuity, Decision, ResolveRequest, ReviewedCall
from steproute_services.common.errors import SteprouteError
from steproute_services.common.pricing import NANO, compute_cost
from steproute_services.routing.cost_limits import compute_input_token_bound, compute_worst_case_cost, fit_chain_to_cap
from steproute_services.routing.resolve import resolve_call
from tests.cases import build_view

VIEW = build_view(
    {"north-mid": {"usd_per_mtok": {"input": 2, "output": 8, "cache_write": 2.5, "long_cache_write": 4}}},
    aliases={"mixed": {"standard": ["south-mid", "house"]}},
    step_downgrade=True,
)
VIEW.models["north-small"].prices.long_context.add(above_input_tokens=50_000, rates=Rates(input=NANO, output=3 * NANO))

names = st.sampled_from(sorted(VIEW.models))
targets = st.builds(Target, model=names)
lengths = st.sampled_from([0, 100, 7_500, 50_000, 199_000]).flatmap(lambda near: st.integers(near, near + 1500))
requests = st.builds(
    ResolveRequest,
    model=st.sampled_from(["auto", "cap:balanced", "cap:mixed"]) | names,
    fallbacks=st.lists(names, max_size=2),
    max_price_model=st.just("") | names,
    discover=st.booleans(),
    labels=st.builds(
        pb.Labels,
        tier=st.integers(1, 3),
        step_class=st.integers(0, 6),
        capabilities=st.lists(st.integers(1, 4), max_size=1),
        suggested_capabilities=st.lists(st.integers(1, 4), max_size=1),
    ),
    ruling=st.builds(
        Ruling,
        force_model=st.just("") | st.just("north-mid"),
        fenced_providers=st.dictionaries(st.sampled_from(sorted(VIEW.providers)), st.just("restriction"), max_size=1),
        max_cost_nano_usd=st.none() | st.sampled_from([NANO // 100, NANO // 10, NANO]),
    ),
    guidance=st.builds(Guidance, settled=st.none() | targets, failed_models=st.lists(names, max_size=2)),
    strategy=st.integers(0, 4),
    input_tokens=lengths,
    max_output_tokens=st.sampled_from([0, 5, 4000]),
    continuity=st.builds(Continuity, target=targets, open_tool_loop=st.booleans(), cached_tokens=lengths),
    reviewed=st.none() | st.just(ReviewedCall(provider="north", maker="north")),
)


def resolve_or_discard(request):
    try:
        return resolve_call(VIEW, request)
    except SteprouteError:
        assume(False)


@settings(max_examples=200)
@given(requests)
def test_every_entry_of_a_chain_meets_the_constraints(request):
    chain = [VIEW.get_model(target) for target in resolve_or_discard(request).decision.chain]

    assert len({model.name for model in chain}) == len(chain) > 0
    for model in chain:
        assert model.provider not in request.ruling.fenced_providers
        assert set(request.labels.capabilities) <= set(model.capabilities)


@settings(max_examples=200)
@given(requests)
def test_a_configured_alias_reaches_only_its_providers(request):
    request.model = "cap:mixed"
    decision = resolve_or_discard(request).decision

    expected = {"onprem", "south"} - set(request.ruling.fenced_providers)
    assert set(decision.allowed_providers) == expected
    assert {VIEW.get_model(target).provider for target in decision.chain} <= expected


@settings(max_examples=200)
@given(requests)
def test_decision_is_constant_over_its_input_token_range(request):
    response = resolve_or_discard(request)

    assert response.min_input_tokens <= request.input_tokens <= response.max_input_tokens
    for request.input_tokens in (response.min_input_tokens, response.max_input_tokens):
        assert resolve_call(VIEW, request).decision.chain == response.decision.chain


@settings(max_examples=200)
@given(requests, st.integers(NANO // 1000, NANO), st.data())
def test_no_usage_within_the_limits_costs_more_than_the_cap(request, cap, data):
    request.ruling.max_cost_nano_usd = cap
    request.input_token_bound = bound = 2 * request.input_tokens
    request.long_lived_cache = True
    decision = resolve_or_discard(request).decision
    chain, _ = fit_chain_to_cap(VIEW, decision, request.ruling, bound, request.max_output_tokens)

    max_cost = compute_worst_case_cost(VIEW, chain, bound, request.max_output_tokens)
    assert chain[0].model == decision.chain[0].model
    assert max_cost <= cap
    for target in chain:
        model = VIEW.get_model(target)
        tokens = min(bound, model.context_window)
        cache_write_tokens = data.draw(st.sampled_from([0, tokens]))
        limit = target.max_output_tokens or request.max_output_tokens or model.max_output_tokens or model.context_window
        usage = Usage(
            input_tokens=tokens,
            cache_write_tokens=cache_write_tokens,
            long_cache_write_tokens=cache_write_tokens,
            output_tokens=limit,
        )
        assert compute_cost(model.prices, usage) <= max_cost


def test_the_worst_case_is_priced_at_the_long_context_rate():
    assert compute_worst_case_cost(VIEW, [Target(model="north-small")], 50_000, 1000) == 5_500_000
    assert compute_worst_case_cost(VIEW, [Target(model="north-small")], 100_000, 1000) == 103_000_000


def test_model_without_limits_gets_default_output_limit():
    view = build_view({"house": {"context_window": None}})
    decision = Decision(chain=[Target(model="house")])

    chain, notes = fit_chain_to_cap(view, decision, Ruling(), 100, 0)

    assert compute_worst_case_cost(view, decision.chain, 100, 0) is None
    assert compute_worst_case_cost(view, chain, 100, 0) == 100 * 50 + 8192 * 100
    assert notes == ["output limit lowered to 8192 tokens for house, to fit a budget"]


def test_lowered_output_limit_fits_context_window_with_prompt():
    ruling = Ruling(max_cost_nano_usd=1_100_000)

    chain, _ = fit_chain_to_cap(VIEW, Decision(chain=[Target(model="house")]), ruling, 16_000, 0)

    assert 0 < chain[0].max_output_tokens <= 8000 - 16_000 // 4


@given(st.text(min_size=1))
def test_the_input_bound_allows_a_token_for_every_byte(text):
    assert compute_input_token_bound(Prompt(messages=[Message(role=ROLE_USER, text=text)])) > len(text.encode())


@pytest.mark.parametrize("image", [Image(url="https://example.com/a.png"), Image(base64="A" * 1_000_000)])
def test_an_image_counts_the_same_whatever_its_encoding(image):
    for part in (Part(image=image), Part(tool_result=ToolResult(parts=[Part(image=image)]))):
        assert 8000 < compute_input_token_bound(Prompt(messages=[Message(role=ROLE_USER, parts=[part])])) < 8100
