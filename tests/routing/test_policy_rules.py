import pytest
from hypothesis import given
from hypothesis import strategies as st

from steproute.admin.v1.config_pb2 import Conditions, Platform, Policy, Provider, Workspace
from steproute.admin.v1.document_pb2 import ConditionsConfig, PolicyConfig
from steproute.common.v1 import labels_pb2 as pb
from steproute.policy.v1.policy_pb2 import PreviewRequest, Subject
from steproute_services.common.errors import SteprouteError
from steproute_services.common.snapshot import WorkspaceView
from steproute_services.policy.preview import preview_policies
from steproute_services.routing.budget_scope import match_budgets
from steproute_services.routing.policy_rules import evaluate_policies, find_classifier_providers, has_budget
from tests.cases import build_view

letters = st.lists(st.sampled_from("ab"), max_size=1)
numbers = st.lists(st.integers(1, 2), max_size=2)
policies = st.builds(
    Policy,
    when=st.builds(
        Conditions, task_type=numbers, capability=numbers, agent=letters, complexity_max=st.sampled_from([0, 2])
    ),
    allow_providers=letters,
    deny_providers=letters,
    max_cost_nano_usd=st.none() | st.integers(0, 9),
)
labels = st.builds(pb.Labels, task_type=st.integers(1, 2), complexity=st.integers(1, 5), capabilities=numbers)


@given(st.lists(policies, max_size=12), labels)
def test_policy_index_matches_linear_scan(policies, labels):
    for index, policy in enumerate(policies):
        policy.name = str(index)
    config = Workspace(providers=[Provider(name="a")], policies=policies)
    view = WorkspaceView(config, Platform(providers=[Provider(name="b")]), 1)
    matching = [
        policy
        for policy in policies
        if labels.task_type in (policy.when.task_type or [labels.task_type])
        and "a" in (policy.when.agent or "a")
        and labels.complexity <= (policy.when.complexity_max or 5)
        and (not policy.when.capability or set(policy.when.capability) & set(labels.capabilities))
    ]

    ruling = evaluate_policies(view, Subject(agent="a"), labels)

    assert list(ruling.policies) == [policy.name for policy in matching]
    assert set(ruling.fenced_providers) == {
        provider
        for provider in "ab"
        for policy in matching
        if provider in policy.deny_providers or provider not in (policy.allow_providers or provider)
    }
    caps = [policy.max_cost_nano_usd for policy in matching if policy.HasField("max_cost_nano_usd")]
    assert (ruling.max_cost_nano_usd if ruling.HasField("max_cost_nano_usd") else None) == min(caps, default=None)


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ({"when": {"task_type": "code"}, "deny_providers": ["north"]}, False),
        ({"when": {"team": "support"}, "allow_providers": ["onprem"]}, False),
        ({"when": {"team": "data"}, "allow_providers": ["onprem"]}, True),
        ({"deny_providers": ["south"]}, True),
        ({"when": {"key": "app"}, "block": True}, False),
        ({"when": {"task_type": "code"}, "block": True}, True),
    ],
)
def test_classifier_model_is_skipped_if_any_policy_could_restrict_its_provider(policy, expected):
    view = build_view(classifier={"model": "north-small"}, policies=[{"name": "rule", **policy}])

    assert bool(find_classifier_providers(view, view.config.keys[0], "default")) is expected


@pytest.mark.parametrize(
    ("conditions", "expected"), [({}, False), ({"agent": "crawler"}, True), ({"task_type": "code"}, True)]
)
def test_classifier_model_is_skipped_if_every_call_is_forced(conditions, expected):
    policy = {"name": "rule", "when": conditions, "force_model": "north-small"}
    view = build_view(classifier={"model": "north-small"}, policies=[policy])

    assert bool(find_classifier_providers(view, view.config.keys[0], "default")) is expected


@pytest.mark.parametrize(
    ("budget", "expected"),
    [
        ({"scope": "run"}, True),
        ({"scope": "team", "subject": "support"}, True),
        ({"scope": "team", "subject": "data"}, False),
        ({"scope": "agent", "subject": "crawler"}, False),
    ],
)
def test_only_calls_under_a_budget_reserve(budget, expected):
    view = build_view(budgets=[{"name": "limit", "limit_usd": 1, **budget}])

    assert has_budget(view, view.config.keys[0], "default") is expected


@pytest.mark.parametrize("agent", ["HR-Bot", " hr-bot", "\uff48r-bot"])
def test_another_spelling_of_an_agent_has_its_policies_and_shares_its_budget(agent):
    view = build_view(
        policies=[{"name": "rule", "when": {"agent": "hr-bot"}, "deny_providers": ["north"]}],
        budgets=[{"name": "limit", "limit_usd": 1, "scope": "agent", "subject": "hr-bot"}],
        classifier={"model": "north-small"},
    )
    subject = Subject(key="app", agent=agent)

    assert set(evaluate_policies(view, subject, pb.Labels()).fenced_providers) == {"north"}
    assert not find_classifier_providers(view, view.config.keys[0], agent)
    assert [name for _, name in match_budgets(view.config.budgets, subject, "")] == ["hr-bot"]


class TestPreview:
    view = build_view(
        policies=[
            {"name": "cheap-summaries", "when": {"task_type": "summarization"}, "prefer": "cost"},
            {"name": "no-batch", "when": {"team": "data"}, "block": True},
        ]
    )

    def test_preview_returns_labels_policies_and_weights(self):
        response = preview_policies(self.view, PreviewRequest(text="Summarize this report."))

        assert (response.labels.task_type, response.labels.complexity) == (pb.TASK_TYPE_SUMMARIZATION, 1)
        assert response.allowed
        assert response.ruling.policies == ["cheap-summaries"]
        assert response.weights == pb.Weights(cost=0.7, latency=0.1, quality=0.2)

    def test_key_implies_its_team(self):
        assert not preview_policies(self.view, PreviewRequest(text="Hello", key="batch")).allowed

    def test_draft_replaces_policy_of_same_name_or_is_appended(self):
        drafts = [PolicyConfig(name="new", prefer="latency"), PolicyConfig(name="cheap-summaries", prefer="quality")]

        response = preview_policies(self.view, PreviewRequest(text="Hello", drafts=drafts))

        assert response.ruling.policies == ["cheap-summaries", "new"]
        assert response.weights.quality == 0.8
        assert preview_policies(self.view, PreviewRequest(text="Hello", key="batch", drafts_only=True)).allowed

    def test_invalid_draft_is_rejected_with_its_field_path(self):
        draft = PolicyConfig(name="odd", when=ConditionsConfig(complexity_min=4, complexity_max=2))

        with pytest.raises(SteprouteError, match=r"drafts\[odd\].when.complexity_min"):
            preview_policies(self.view, PreviewRequest(text="Hello", drafts=[draft]))
