"""Team, key and agent names in policies and budgets."""

import pytest

from steproute_services.common.errors import SteprouteError
from steproute_services.config.loader import from_document
from steproute_services.config.references import check_references

KEYS = [
    {"name": "app", "team": "support", "agent": "triage-bot"},
    {"name": "worker-1", "team": "team-a"},
    {"name": "ci", "team": "café"},
]


def make_workspaces(kind, name):
    """One workspace that has `name` in a policy, and one that has it in a budget."""
    for rules in (
        {"policies": [{"name": "rule", "when": {kind: name}}]},
        {"budgets": [{"name": "rule", "scope": kind, "subject": name}]},
    ):
        workspace = {"name": "acme", "keys": KEYS, "agents": [{"name": "crawler"}], **rules}
        yield from_document({"workspaces": [workspace]}).workspaces[0]


@pytest.mark.parametrize(
    ("kind", "name", "expected"),
    [
        ("team", "suport", "support"),
        ("team", "Support", "support"),
        ("team", "supprot", "support"),
        ("team", "SUPPORTS", "support"),
        ("team", "cafe\u0301", "café"),
        ("key", "ap", "app"),
        ("key", "App", "app"),
        ("key", "CI", "ci"),
        ("key", "wroker-1", "worker-1"),
        ("agent", "triage_bot", "triage-bot"),
        ("agent", "crawlar", "crawler"),
    ],
)
def test_a_near_miss_is_rejected_unless_it_is_already_stored(kind, name, expected):
    for workspace in make_workspaces(kind, name):
        with pytest.raises(SteprouteError, match=f"did you mean '{expected}'"):
            check_references(workspace)
        (warning,) = check_references(workspace, previous=workspace)
        assert f"did you mean '{expected}'" in warning


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("team", "billing"),
        ("team", "team-b"),
        ("team", "support-eu"),
        ("key", "worker-2"),
        ("key", "cd"),
        ("agent", "app"),
    ],
)
def test_another_unknown_name_is_a_warning(kind, name):
    for workspace in make_workspaces(kind, name):
        (warning,) = check_references(workspace)
        assert f"there is no {kind} '{name}'" in warning


@pytest.mark.parametrize(("kind", "name"), [("team", "support"), ("key", "ci"), ("agent", "triage-bot")])
def test_a_known_name_has_no_warning(kind, name):
    assert [check_references(workspace) for workspace in make_workspaces(kind, name)] == [[], []]
