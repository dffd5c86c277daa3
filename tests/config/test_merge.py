"""The three-way merge of a file into the current configuration."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steproute_services.config.loader import from_document, to_document
from steproute_services.config.merge import merge_configs

RESTRICTION = {"name": "private", "allow_providers": ["local"]}
BUDGET = {"name": "monthly", "limit_usd": "10"}


def merge_workspaces(base, current, file, **options):
    """Return the merged workspace as a document, and the conflicts."""
    configs = (from_document({"workspaces": [{"name": "acme", **side}]}) for side in (base, current, file))
    result = merge_configs(*configs, **options)
    workspace = to_document(result.config.workspaces[0])
    del workspace["name"]
    return workspace, result.conflicts


def make_policies(names):
    return {"policies": [{"name": name} for name in names]}


@pytest.mark.parametrize(
    ("base", "current", "file", "expected"),
    [
        ({}, {"budgets": [BUDGET]}, {"focus": "cost"}, {"budgets": [BUDGET], "focus": "cost"}),
        ({"budgets": [BUDGET]}, {}, {"budgets": [BUDGET], "focus": "cost"}, {"focus": "cost"}),
        ({"budgets": [BUDGET]}, {"budgets": [BUDGET], "focus": "cost"}, {}, {"focus": "cost"}),
        ({"store_text": True}, {"store_text": False}, {"store_text": True}, {"store_text": False}),
        ({"focus": "quality"}, {"focus": "cost"}, {"focus": "cost"}, {"focus": "cost"}),
        (
            {"budgets": [BUDGET]},
            {"budgets": [BUDGET | {"period": "day"}]},
            {"budgets": [BUDGET | {"limit_usd": "5"}]},
            {"budgets": [BUDGET | {"period": "day", "limit_usd": "5"}]},
        ),
        (
            {},
            {"quality_gate": {"enabled": False}},
            {"quality_gate": {"audit_rate": 0.5}},
            {"quality_gate": {"enabled": False, "audit_rate": 0.5}},
        ),
        (
            {"policies": [{"name": "a", "cache": {}}]},
            {"policies": [{"name": "a"}]},
            {"policies": [{"name": "a", "cache": {}, "prefer": "cost"}]},
            {"policies": [{"name": "a", "prefer": "cost"}]},
        ),
    ],
    ids=["created", "deleted", "dropped", "setting", "same edit", "other field", "nested setting", "cache off"],
)
def test_independent_changes_are_combined(base, current, file, expected):
    assert merge_workspaces(base, current, file) == (expected, [])


@pytest.mark.parametrize(
    ("base", "current", "file", "expected"),
    [
        ({}, {"focus": "cost"}, {"focus": "quality"}, 'focus was set to "cost" elsewhere'),
        (
            {"budgets": [BUDGET]},
            {"budgets": [BUDGET | {"limit_usd": "5"}]},
            {},
            "budgets[monthly] was edited elsewhere",
        ),
        (
            {"budgets": [BUDGET]},
            {},
            {"budgets": [BUDGET | {"limit_usd": "5"}]},
            "budgets[monthly] was removed elsewhere",
        ),
        (
            {},
            {"policies": [RESTRICTION]},
            {"policies": [{"name": "private", "prefer": "cost"}]},
            "policies[private] was created elsewhere",
        ),
        ({}, {"weights": {"cost": 1}}, {"weights": {"quality": 1}}, 'weights was set to {"cost":1.0} elsewhere'),
        (*map(make_policies, ("abc", "bac", "acb")), 'policies was reordered elsewhere to ["b","a","c"]'),
    ],
)
def test_a_conflict_is_named_and_overwrite_resolves_it_for_the_file(base, current, file, expected):
    assert merge_workspaces(base, current, file)[1] == [f"workspaces[acme].{expected}"]
    assert merge_workspaces(base, current, file, overwrite=True) == (file, [])


@pytest.mark.parametrize(
    ("base", "current", "file", "expected"),
    [
        ("ab", "ba", "ab", "ba"),
        ("ab", "ba", "abc", "bac"),
        ("ab", "xab", "ba", "xba"),
        ("ab", "xab", "yab", "xyab"),
        ("ab", "abx", "aby", "abxy"),
        ("abc", "axbc", "bc", "xbc"),
        ("ab", "axb", "yazb", "yaxzb"),
    ],
)
def test_policy_order_keeps_both_sides_precedence(base, current, file, expected):
    assert merge_workspaces(*map(make_policies, (base, current, file))) == (make_policies(expected), [])


POLICY_LISTS = st.lists(
    st.fixed_dictionaries({"name": st.sampled_from("abcd"), "max_cost_usd": st.sampled_from("12")}),
    unique_by=lambda policy: policy["name"],
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(POLICY_LISTS, POLICY_LISTS, POLICY_LISTS)
def test_a_merge_loses_neither_sides_change_and_is_idempotent(base, current, file):
    merged, conflicts = merge_workspaces(*({"policies": side} for side in (base, current, file)))
    sides = [{policy["name"]: policy for policy in side} for side in (base, current, file, merged.get("policies", []))]

    for name in "abcd":
        in_base, in_current, in_file, in_merged = (side.get(name) for side in sides)
        if in_base != in_current != in_file != in_base:
            assert any(f"policies[{name}]" in conflict for conflict in conflicts)
        else:
            assert in_merged == (in_current if in_file == in_base else in_file)
    if not conflicts:
        assert merge_workspaces({"policies": file}, merged, {"policies": file}) == (merged, [])
